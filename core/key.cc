#include "sherwood/key.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace sherwood {

Key KeyOf(std::string_view text) {
  return XXH3_64bits(text.data(), text.size());
}

}  // namespace sherwood
