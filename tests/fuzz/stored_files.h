// The format fixture on a disk in memory, for a fuzzer to replace files in.

#pragma once

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>

#include "tests/support/memory_file_system.h"

namespace sherwood {

// The input takes the place of each file with the same header, which has the
// file's kind. So the fixture's own files are the seeds. Returns whether
// there was any such file.
inline bool PutFixture(MemoryFileSystem& files, const uint8_t* data,
                       size_t size) {
  static const auto fixture = [] {
    std::map<std::string, std::string> all;
    for (const auto& entry :
         std::filesystem::recursive_directory_iterator(SHERWOOD_FIXTURE)) {
      if (!entry.is_regular_file()) continue;
      std::ifstream file(entry.path(), std::ios::binary);
      all["/" / entry.path().lexically_relative(SHERWOOD_FIXTURE)].assign(
          std::istreambuf_iterator<char>(file), {});
    }
    return all;
  }();
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  bool has_replaced = false;
  for (const auto& [path, text] : fixture) {
    MakeDirectories(files, ParentOf(path)).IgnoreError();
    const bool replaced = input.substr(0, 12) == text.substr(0, 12) &&
                          path.find("/base/") == std::string::npos;
    has_replaced |= replaced;
    files.Set(path, std::as_bytes(
                        std::span(replaced ? input : std::string_view(text))));
  }
  return has_replaced;
}

}  // namespace sherwood
