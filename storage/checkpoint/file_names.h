// The names of the files in a checkpoint's folder.

#pragma once

#include <algorithm>
#include <charconv>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "storage/file/new_file.h"

namespace sherwood::file_names {

inline constexpr const char* kManifest = "manifest";
inline constexpr std::string_view kPartPrefix = "sherwood-part-";

// All of a save's files but its manifest start with this prefix, and come and
// go together.
inline std::string Prefix(uint64_t id) {
  return absl::StrCat(std::string(kPartPrefix), absl::Hex(id, absl::kZeroPad16),
                      "-");
}
inline std::string FoldedPrefix(uint64_t id, uint64_t fold_id) {
  return absl::StrCat(Prefix(id), "folded-",
                      absl::Hex(fold_id, absl::kZeroPad16), "-");
}

inline std::string Note(uint64_t id) { return Prefix(id) + "begun"; }
inline std::string Attached(uint64_t id, uint64_t piece) {
  return absl::StrCat(Prefix(id), "attached-", piece);
}
inline std::string Part(uint64_t id, uint32_t number, uint64_t fold_id) {
  return absl::StrCat(fold_id != 0 ? FoldedPrefix(id, fold_id) : Prefix(id),
                      number);
}

// Returns the id of the save that the file belongs to, or 0.
inline uint64_t IdOf(const std::string& file) {
  uint64_t id = 0;
  if (file.starts_with(kPartPrefix))
    std::from_chars(&file[kPartPrefix.size()], file.data() + file.size(), id,
                    16);
  return id;
}

inline bool IsOfAnotherSave(const std::string& file, uint64_t id) {
  return file.starts_with(kPartPrefix) && IdOf(file) != id;
}

inline bool IsOurs(const std::string& file) {
  return file == kManifest || file.starts_with(kPartPrefix) ||
         (file.starts_with(kManifest) && file.ends_with(kUnfinishedSuffix));
}

inline bool HasManifest(const std::vector<std::string>& files) {
  return std::ranges::count(files, kManifest) > 0;
}

}  // namespace sherwood::file_names
