#pragma once

#include <algorithm>
#include <cmath>
#include <string_view>
#include <utility>

#include "base/invariant.h"
#include "cli/formats/source.h"
#include "tests/support/scratch_files.h"

namespace sherwood::formats {

inline const ScratchFiles fuzzed_files;

// One input stands for two files, with a line of "--" between them.
inline std::pair<std::string_view, std::string_view> TwoFiles(
    std::string_view input) {
  constexpr std::string_view kDivider = "\n--\n";
  const size_t at = input.find(kDivider);
  if (at == std::string_view::npos) return {input, input};
  return {input.substr(0, at), input.substr(at + kDivider.size())};
}

// What must hold of any input: it is refused as invalid, or else it loads as
// the finite rows that the check promised.
inline void RefuseOrLoad(const SourceOptions& options) {
  const absl::StatusOr<Source> source = Source::Open(options);
  const absl::StatusOr<Contents> contents =
      source.ok() ? source->Check() : source.status();
  if (absl::IsInvalidArgument(contents.status())) return;
  SHERWOOD_INVARIANT(contents.ok());
  uint64_t loaded = 0;
  const absl::Status status =
      source->Load(*contents, [&](auto keys, auto rows) {
        SHERWOOD_INVARIANT(rows.size() == keys.size() * contents->dim);
        loaded += keys.size();
        SHERWOOD_INVARIANT(std::ranges::all_of(
            rows, [](float value) { return std::isfinite(value); }));
        return absl::OkStatus();
      });
  SHERWOOD_INVARIANT(status.ok() && loaded == contents->rows);
}

}  // namespace sherwood::formats
