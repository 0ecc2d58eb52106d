#pragma once

#include "base/status.h"
#include "cli/formats/source.h"
#include "tests/support/scratch_files.h"
#include "tests/support/status_matchers.h"
#include "tests/support/vectors.h"

namespace sherwood::formats {

struct Loaded {
  Format format;
  Keys keys;
  Floats rows;

  bool operator==(const Loaded&) const = default;
};

inline void PrintTo(const Loaded& loaded, std::ostream* out) {
  *out << ToString(loaded.format) << " " << testing::PrintToString(loaded.keys)
       << " " << testing::PrintToString(loaded.rows);
}

inline absl::StatusOr<Contents> CheckSource(const SourceOptions& options) {
  ASSIGN_OR_RETURN(const Source source, Source::Open(options));
  return source.Check();
}

inline Loaded LoadSource(const SourceOptions& options) {
  const Source source = Must(Source::Open(options));
  Loaded loaded = {source.format()};
  Must(source.Load(Must(source.Check()), [&](auto keys, auto rows) {
    loaded.keys.insert(loaded.keys.end(), keys.begin(), keys.end());
    loaded.rows.insert(loaded.rows.end(), rows.begin(), rows.end());
    return absl::OkStatus();
  }));
  return loaded;
}

// It is the checking pass that must find the fault.
inline testing::AssertionResult IsRefused(const SourceOptions& options,
                                          const std::string& text) {
  return Fails(CheckSource(options), absl::StatusCode::kInvalidArgument, text);
}

class FormatTest : public testing::Test {
 protected:
  ScratchFiles files_;
};

}  // namespace sherwood::formats
