#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "core/key_range.h"
#include "storage/checkpoint/checkpoint_directory.h"

namespace sherwood {

// Reads a checkpoint, with the bases that it builds on. A local file that it
// has read stays open, and so outlasts an overwrite or a deletion. For one
// thread at a time.
class Checkpoint {
 public:
  // Which of a table's rows to read.
  struct Selection {
    std::string table;
    KeyRange keys = KeyRange::All();
    // The id of a base that the reader has already, or 0.
    uint64_t since = 0;
    // Reading fails with OUT_OF_RANGE if it would keep more in memory.
    size_t most_keys = SIZE_MAX;
  };

  // The keys that a reader must erase from the rows that it had before.
  struct Stale {
    bool Has(Key key) const { return range.Has(key) && !seen.contains(key); }

    KeyRange range;  // Where the checkpoint had every row, not just changes.
    absl::flat_hash_set<Key> seen;
  };

  // Hears of bytes that have been read, and can stop the reading by failing.
  using OnRead = absl::FunctionRef<absl::Status(uint64_t bytes)>;

  static absl::StatusOr<Checkpoint> Open(const CheckpointDirectory& directory,
                                         const std::string& name);
  // This overload also fails if another checkpoint has taken the name.
  static absl::StatusOr<Checkpoint> Open(const CheckpointDirectory& directory,
                                         const CheckpointRef& ref);

  const CheckpointRef& ref() const { return ref_; }
  const Manifest& manifest() const { return manifests_.at(ref_.id); }
  // Fails with NOT_FOUND if the checkpoint has no such table.
  absl::StatusOr<const Manifest::Table*> Find(const std::string& table) const;

  const CheckpointDirectory& directory() const { return directory_; }

  // Whether Read would find only changes to `since` for some of the keys.
  absl::StatusOr<bool> BuildsOnSince(const Selection& selection);
  // Opens the parts that Read would, to fail early if one is missing or cut.
  absl::Status OpenParts(std::span<const Selection> selections);

  // About how many bytes Read would read for the selections.
  absl::StatusOr<uint64_t> FileBytes(std::span<const Selection> selections);

  // PartBytes returns the size of the parts that hold the selections, and
  // Verify checks every byte of those parts.
  absl::StatusOr<uint64_t> PartBytes(std::span<const Selection> selections);
  absl::Status Verify(std::span<const Selection> selections, OnRead on_read);
  absl::Status VerifyAttachment(OnRead on_read) const;

  // Visits each selected key once, with its last row, waiting or erased. It
  // reads the newest increment first, and keeps the keys of increments in
  // memory; with `stale`, all keys. It skips the frames of other tables and
  // slots.
  absl::Status Read(const Selection& selection, VisitChunk visit,
                    Stale* stale = nullptr);

  // Calls read(part) for parts that make up the selection. A part that has more
  // than `most_keys` fails with OUT_OF_RANGE, and is then read as two halves.
  static absl::Status InParts(
      const Selection& selection,
      absl::FunctionRef<absl::Status(const Selection&)> read);

 private:
  // One checkpoint's share of a selection.
  struct Layer {
    CheckpointRef ref;
    const Manifest* manifest;
    uint32_t tag;
    KeyRange wanted;  // The keys that no newer layer has in full.
    KeyRange whole;
    std::set<uint32_t> parts;
  };
  using Parts = std::map<std::pair<uint64_t, uint32_t>, CheckpointRef>;

  Checkpoint(CheckpointDirectory directory, std::string name, Manifest manifest)
      : directory_(std::move(directory)), ref_{std::move(name), manifest.id} {
    manifests_[ref_.id] = std::move(manifest);
  }

  absl::StatusOr<std::vector<Layer>> LayersOf(const Selection& selection);
  absl::StatusOr<const Manifest*> Base(const CheckpointRef& base);
  absl::StatusOr<Parts> PartsOf(std::span<const Selection> selections);
  absl::Status ReadPart(const Layer& layer, uint32_t part, VisitChunk visit);
  absl::Status KeepOpen(const CheckpointRef& ref, uint32_t part);
  absl::StatusOr<RowsReader> OpenPart(const CheckpointRef& ref,
                                      uint32_t part) const;

  CheckpointDirectory directory_;
  CheckpointRef ref_;
  std::map<uint64_t, Manifest> manifests_;  // By id.
  // By id and part.
  std::map<std::pair<uint64_t, uint32_t>, RowsReader> parts_;
};

}  // namespace sherwood
