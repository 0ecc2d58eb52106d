#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "core/key_range.h"
#include "core/limits.h"
#include "core/table_record.h"
#include "storage/file/frames.h"
#include "storage/table/stored_table.h"

namespace sherwood {

inline constexpr FileKind kManifestKind = "mani";
inline constexpr FileKind kPartKind = "part";
inline constexpr FileKind kAttachedKind = "atta";
inline constexpr FileKind kBegunKind = "begu";
inline constexpr FileKind kPinKind = "pinn";

// What a checkpoint holds. Each part ends in a *summary*, which is a manifest
// of only that server's rows and slots, so any server can merge them and
// publish.
struct Manifest {
  struct Table {
    TableConfig config;
    // The slots that are not `whole` hold only changes since this base.
    CheckpointRef base;
    TableUsage usage;               // The table's size in memory.
    std::vector<bool> whole;        // Whether each slot has all its rows here.
    std::vector<TableTime> clocks;  // The table's time, by part.
    // TableRecord explains these two fields.
    SettingSet altered = 0;
    bool keeps_rows_whole = false;
  };

  std::vector<std::byte> Encode() const;
  // `path` is used only in error messages.
  static absl::StatusOr<Manifest> Decode(const VersionedBytes& stored,
                                         const std::string& path);

  uint32_t slots() const { return static_cast<uint32_t>(owners.size()); }
  uint64_t bytes() const {
    return std::reduce(part_bytes.begin(), part_bytes.end(), attached_bytes);
  }
  uint64_t attached_pieces() const {
    return (attached_bytes + kAttachedPieceBytes - 1) / kAttachedPieceBytes;
  }
  bool is_increment() const {
    return std::ranges::any_of(
        tables, [](const Table& table) { return table.base.id != 0; });
  }
  KeyRange KeysOfPart(uint32_t number) const {
    return KeyRange::Of(slots(),
                        [&](uint32_t slot) { return owners[slot] == number; });
  }
  std::optional<uint32_t> TagOf(const std::string& table) const;
  std::vector<size_t> RowBytesByTag() const;

  uint64_t id = 0;
  uint64_t time_us = 0;
  uint32_t part = 0;  // In a summary, the part that it describes.
  std::map<std::string, std::string> metadata;
  std::vector<uint32_t> owners;      // The part that has each slot.
  std::vector<uint64_t> part_bytes;  // Zeros in a summary.
  std::vector<Table> tables;         // In order of name.
  uint64_t replaces = 0;  // The id of the checkpoint that had its name, if any.
  uint64_t attached_bytes = 0;
  uint64_t fold_id = 0;  // The fold that gave it new parts, or 0.
  // The tables that the cluster had, and that the save did not take.
  std::vector<std::string> left_out;
};

}  // namespace sherwood
