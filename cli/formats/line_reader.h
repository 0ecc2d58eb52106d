#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "cli/formats/input_file.h"

namespace sherwood::formats {

// Room for the widest row with Adam's state, at over 300 bytes a number.
inline constexpr size_t kMaxLineBytes = 4 << 20;

// Gives `visit` each line that is not blank, without its LF, CRLF or CR and
// without a byte order mark. It stops at the first failure, its own or
// `visit`'s, and puts the file's name and the line's number before the message.
absl::Status ForEachLine(
    const std::string& path, const InputFile::Meter& meter,
    absl::FunctionRef<absl::Status(absl::string_view)> visit);

// Up to `count` of those lines, ending before any that cannot be read.
std::vector<std::string> FirstLines(const std::string& path, size_t count);

}  // namespace sherwood::formats
