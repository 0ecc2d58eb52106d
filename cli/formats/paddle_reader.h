// PaddlePaddle's text checkpoints. Up to 2.2 they are blocks, each with a meta
// file. From 2.3 they are parts, which do not describe themselves.

#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/formats/row_sink.h"

namespace sherwood::formats {

// The update rule, which decides how much state lies among a part's weights.
enum class PaddleRule : uint8_t {
  kNaive,
  kAdagrad,
  kStdAdagrad,
  kAdam,
  kSharedAdam
};

// In the order of the enum.
inline constexpr std::array<const char*, 5> kPaddleRuleNames = {
    "naive", "adagrad", "std_adagrad", "adam", "shared_adam"};

// Whether `path` is named as a block or a part is.
bool HasPaddleName(const std::string& path);

// The blocks or parts in a folder, in order of name, or else `path` itself.
absl::StatusOr<std::vector<std::string>> ListPaddleFiles(
    const std::string& path);

// Reads a block or a part, as its name says. Only parts take a rule.
absl::Status ReadPaddle(const std::string& path, std::optional<PaddleRule> rule,
                        RowSink& sink);

}  // namespace sherwood::formats
