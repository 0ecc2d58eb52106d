#pragma once

#include <string>
#include <string_view>

#include "absl/strings/escaping.h"

namespace sherwood {

// Escapes control characters, so that text from a peer or a file can neither
// end a line nor command a terminal. The rest of UTF-8 stays as it is.
inline std::string Printable(std::string_view text) {
  std::string printable;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    const bool is_c1 =  // U+0080 to U+009F.
        byte == 0xc2 && i + 1 < text.size() && (text[i + 1] & 0xe0) == 0x80;
    if (is_c1) {
      printable += absl::CHexEscape({&text[i++], 2});
    } else if (byte < ' ' || byte == 0x7f) {
      printable += absl::CHexEscape({&text[i], 1});
    } else {
      printable += text[i];
    }
  }
  return printable;
}

}  // namespace sherwood
