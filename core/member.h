#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "core/limits.h"
#include "core/settings.h"

namespace sherwood {

// Says which worker of which synchronous group a request is from. Each request
// carries it, so that a server can take up a group that it has never heard of,
// as after a restart.
struct Member {
  absl::Status Check() const {
    RETURN_IF_ERROR(CheckName(group, "group"));
    if (size < 1 || size > kMaxGroupSize)
      return Invalid("a group has from 1 to ", kMaxGroupSize, " workers, not ",
                     size);
    return worker < size ? absl::OkStatus()
                         : Invalid("workers count from 0, so a group of ", size,
                                   " has no worker ", worker);
  }

  absl::Status CheckAgreesWith(const Member& other) const {
    if (size == other.size && sums == other.sums) return absl::OkStatus();
    const auto describe = [](const Member& m) {
      return absl::StrCat("worker ", m.worker, " has the ",
                          m.sums ? "sum" : "mean", " of ", m.size);
    };
    return Invalid("the workers of group '", group,
                   "' disagree: ", describe(*this), ", and ", describe(other));
  }

  std::string group;
  uint64_t generation = 0;  // 0 while it joins.
  uint32_t size = 0;
  uint32_t worker = 0;
  bool sums = false;  // A step takes the sum, and not the mean.
};

// Lists workers for a message, as in "workers 1, 3".
inline std::string NameWorkers(const std::vector<uint32_t>& workers) {
  const size_t named = std::min<size_t>(workers.size(), 32);
  return absl::StrCat(
      workers.size() == 1 ? "worker " : "workers ",
      absl::StrJoin(workers.data(), workers.data() + named, ", "),
      named < workers.size()
          ? absl::StrCat(" and ", workers.size() - named, " more")
          : "");
}

}  // namespace sherwood
