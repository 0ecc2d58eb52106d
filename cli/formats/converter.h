#pragma once

#include <sys/types.h>

#include <cstdio>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/formats/format.h"

namespace sherwood::formats {

// The process that reads or writes a format through one of Python's libraries.
// The package's _stream.py and _formats describe its messages.
//
// It runs in the Python that SHERWOOD_PYTHON names, as the package's `sherwood`
// command arranges, and ends with this object or with this thread.
class Converter {
 public:
  // Returns once it has loaded the format's library.
  static absl::StatusOr<std::unique_ptr<Converter>> Start(
      Format format, const std::vector<std::string>& arguments);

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
