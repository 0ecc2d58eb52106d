#include "server/memory/code_pages.h"

#include <sys/mman.h>

#include <fstream>
#include <sstream>
#include <string>

namespace sherwood {

void ReleaseCodePages() {
  std::ifstream mappings("/proc/self/smaps");
  std::string heading;  // As in "7f00-7f80 r-xp 0 fe:00 12 /lib/libc.so.6".
  for (std::string line; std::getline(mappings, line);) {
    if (line.find('-') < line.find(' ')) heading = line;
    // An emulator such as QEMU gives 0 for every size, so this skips them all.
    if (line.starts_with("Rss:") && line.ends_with(" 0 kB")) heading.clear();
    // A page that the loader or a debugger has changed is not in the file.
    if (!line.starts_with("Anonymous:") || !line.ends_with(" 0 kB")) continue;
    void* start = nullptr;
    void* end = nullptr;
    char dash = 0;
    std::string access;
    std::istringstream(heading) >> start >> dash >> end >> access;
    if (heading.find('/') != std::string::npos &&
        (access == "r-xp" || access == "r--p"))
      madvise(start, static_cast<char*>(end) - static_cast<char*>(start),
              MADV_DONTNEED);
  }
}

}  // namespace sherwood
