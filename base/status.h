#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define RETURN_IF_ERROR(expression)                                         \
  do {                                                                      \
    if (absl::Status sherwood_status = (expression); !sherwood_status.ok()) \
      return sherwood_status;                                               \
  } while (false)

#define SHERWOOD_PASTE(a, b) a##b
#define SHERWOOD_RESULT(line) SHERWOOD_PASTE(result_, line)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define ASSIGN_OR_RETURN(target, ...)             \
  auto SHERWOOD_RESULT(__LINE__) = (__VA_ARGS__); \
  if (!SHERWOOD_RESULT(__LINE__).ok())            \
    return SHERWOOD_RESULT(__LINE__).status();    \
  target = *std::move(SHERWOOD_RESULT(__LINE__))
// NOLINTEND(bugprone-macro-parentheses)

namespace sherwood {

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// Returns the same failure, with its message after "context: ".
inline absl::Status Within(absl::string_view context,
                           const absl::Status& status) {
  return status.ok()
             ? status
             : absl::Status(status.code(),
                            absl::StrCat(context, ": ", status.message()));
}

}  // namespace sherwood
