#include "os/machine.h"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <vector>

#include "absl/strings/str_split.h"

namespace sherwood {
namespace {

using std::filesystem::path;

// What the two versions of control groups call things. Version 2 has no name
// for its hierarchy. Use counts anonymous pages alone, since the kernel would
// give up its cache. Past memory.high, the kernel slows a process to a crawl.
struct MemoryFiles {
  const char* controller;
  const char* limit;
  const char* use;
};
constexpr MemoryFiles kMemoryFiles[] = {
    {"", "memory.max", "anon"},
    {"", "memory.high", "anon"},
    {"memory", "memory.limit_in_bytes", "total_rss"}};

// Returns the number after a word in a file or, given no word, at its start.
std::optional<size_t> NumberAfter(const std::string& word, const path& path) {
  std::ifstream file(path);
  for (std::string read; read != word && file >> read;) {
  }
  int64_t number = 0;
  return file >> number && number >= 0 ? std::optional<size_t>(number)
                                       : std::nullopt;
}

// Returns the folders of the process's group and of those above it. A container
// may see its own group at the top, under no name.
std::vector<path> GroupsOf(const std::string& root,
                           const std::string& controller) {
  std::vector<path> folders;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // The hierarchy's number, its controllers and the group's path.
    const std::vector<std::string> fields =
        absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() < 3 ||
        ("," + fields[1] + ",").find("," + controller + ",") ==
            std::string::npos)
      continue;
    const path top = path(root + "/sys/fs/cgroup") / controller;
    for (path group = path(fields[2]).relative_path(); !group.empty();
         group = group.parent_path())
      folders.push_back(top / group);
    folders.push_back(top);
  }
  return folders;
}

size_t MemoryBytes(const std::string& root, bool less_use) {
  const auto kibibytes = NumberAfter(less_use ? "MemAvailable:" : "MemTotal:",
                                     root + "/proc/meminfo");
  size_t least = kibibytes ? *kibibytes << 10 : SIZE_MAX;
  for (const MemoryFiles& files : kMemoryFiles) {
    for (const path& group : GroupsOf(root, files.controller)) {
      const std::optional<size_t> limit = NumberAfter("", group / files.limit);
      if (!limit) continue;
      const size_t use =
          less_use ? NumberAfter(files.use, group / "memory.stat").value_or(0)
                   : 0;
      least = std::min(least, *limit - std::min(*limit, use));
    }
  }
  return least;
}

}  // namespace

size_t FreeMemoryBytes(const std::string& root) {
  return MemoryBytes(root, /*less_use=*/true);
}

size_t TotalMemoryBytes(const std::string& root) {
  return MemoryBytes(root, /*less_use=*/false);
}

unsigned UsableCores(const std::string& root) {
  cpu_set_t set;
  size_t cores =
      sched_getaffinity(0, sizeof(set), &set) == 0 ? CPU_COUNT(&set) : 1;
  const auto keep_to = [&](size_t quota, size_t period) {
    if (quota > 0 && period > 0)
      cores = std::min(cores, (quota + period - 1) / period);
  };
  for (const path& group : GroupsOf(root, "")) {
    size_t quota = 0, period = 0;  // A quota of "max" leaves both.
    std::ifstream(group / "cpu.max") >> quota >> period;
    keep_to(quota, period);
  }
  for (const path& group : GroupsOf(root, "cpu"))
    keep_to(NumberAfter("", group / "cpu.cfs_quota_us").value_or(0),
            NumberAfter("", group / "cpu.cfs_period_us").value_or(0));
  return static_cast<unsigned>(cores);
}

void AllowManyOpenFiles() {
  if (rlimit files = {}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
}

}  // namespace sherwood
