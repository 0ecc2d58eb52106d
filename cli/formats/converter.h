// The formats that Python's libraries read and write, and the process that runs
// them. sherwood/_stream.py, in the Python package, describes its messages.

#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace sherwood::formats {

enum class PythonFormat : uint8_t { kParquet, kSafetensors, kTorch };

// In the order of the enum. The Python package has an extra of each name.
inline constexpr std::array<const char*, 3> kPythonFormatNames = {
    "parquet", "safetensors", "torch"};

inline const char* ToString(PythonFormat format) {
  return kPythonFormatNames[static_cast<size_t>(format)];
}

// What a file's name says, leaving aside ".gz".
std::optional<PythonFormat> PythonFormatOfName(const std::string& path);

// It runs in the Python that SHERWOOD_PYTHON names, as the package's `sherwood`
// command arranges, and ends with this object or with this thread.
class Converter {
 public:
  // Returns once it has loaded the format's library.
  static absl::StatusOr<std::unique_ptr<Converter>> Start(
      PythonFormat format, const std::vector<std::string>& arguments);

  Converter(pid_t pid, std::FILE* socket) : pid_(pid), socket_(socket) {}
  Converter(const Converter&) = delete;
  ~Converter();

  // These fail with the converter's own error, if it has reported one.
  absl::Status Send(absl::string_view bytes);
  // Takes a line that starts with `word`, and gives the rest of it.
  absl::StatusOr<std::string> Expect(absl::string_view word);
  absl::Status Receive(std::span<std::byte> bytes);

 private:
  const pid_t pid_;
  std::FILE* const socket_;
};

}  // namespace sherwood::formats
