#include "core/free_memory.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <vector>

#include "absl/strings/str_split.h"

namespace sherwood {
namespace {

// What one version of control groups calls things. Use counts anonymous pages
// alone, since the kernel would give up its cache.
struct GroupFiles {
  const char* controller;
  const char* limit;
  const char* use;
};
constexpr GroupFiles kGroupFiles[] = {
    {"", "memory.max", "anon"},
    {"memory", "memory.limit_in_bytes", "total_rss"}};

// The number after a word or, given none, at the start.
std::optional<size_t> NumberAfter(const std::string& word,
                                  const std::filesystem::path& path) {
  std::ifstream file(path);
  for (std::string read; read != word && file >> read;) {
  }
  size_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

// A container may see its own group at the top, under no name.
size_t FreeInGroup(const std::filesystem::path& top,
                   std::filesystem::path group, const GroupFiles& files,
                   bool less_use) {
  size_t least = SIZE_MAX;
  for (;; group = group.parent_path()) {
    if (const auto limit = NumberAfter("", top / group / files.limit)) {
      const size_t use =
          less_use
              ? NumberAfter(files.use, top / group / "memory.stat").value_or(0)
              : 0;
      least = std::min(least, *limit - std::min(*limit, use));
    }
    if (group.empty()) return least;
  }
}

size_t MemoryBytes(const std::string& root, bool less_use) {
  const auto kibibytes = NumberAfter(less_use ? "MemAvailable:" : "MemTotal:",
                                     root + "/proc/meminfo");
  size_t least = kibibytes ? *kibibytes << 10 : SIZE_MAX;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // The hierarchy's number, its controller and the group's path.
    const std::vector<std::string> fields =
        absl::StrSplit(line, absl::MaxSplits(':', 2));
    for (const GroupFiles& files : kGroupFiles) {
      if (fields.size() < 3 || fields[1] != files.controller) continue;
      least = std::min(
          least, FreeInGroup(root + "/sys/fs/cgroup/" + files.controller,
                             std::filesystem::path(fields[2]).relative_path(),
                             files, less_use));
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

}  // namespace sherwood
