#include "cli/export/changes.h"

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "base/status.h"

namespace sherwood::cli {
namespace {

// With more keys than this in memory, the files are read once for each part of
// the keys.
constexpr size_t kMostKeysToCompare = 14'000'000;

// The changes to some of a table's keys. Call the methods in order.
class Changes {
 public:
  Changes(const Manifest::Table& table, const KeyRange& keys)
      : row_bytes_(RowFormat(table.config).bytes()),
        whole_(keys & KeyRange::Of(
                          static_cast<uint32_t>(table.whole.size()),
                          [&](uint32_t slot) { return table.whole[slot]; })) {}

  // Takes the increment's chunks.
  void Note(const RowsChunk& chunk) {
    if (chunk.rows.empty()) return;
    for (size_t i = 0; i < chunk.keys.size(); ++i) {
      const Key key = chunk.keys[i];
      if (chunk.key_state == kWaiting) {
        if (!whole_.Has(key)) waiting_.insert(key);
      } else if (whole_.Has(key)) {
        changed_[key] = Digest(RowAt(chunk, i));
      }
    }
  }

  size_t noted_keys() const { return changed_.size() + waiting_.size(); }
  KeyRange NeededFromBase() const {
    return waiting_.empty() ? whole_ : KeyRange::All();
  }

  // Takes the base's chunks, and visits the keys that have lost their rows.
  absl::Status Compare(const RowsChunk& chunk, VisitChunk visit) {
    if (chunk.rows.empty() || chunk.key_state != kRows) return absl::OkStatus();
    batch_.Clear();
    for (size_t i = 0; i < chunk.keys.size(); ++i) {
      const Key key = chunk.keys[i];
      if (const auto now = changed_.find(key); now != changed_.end()) {
        if (now->second == Digest(RowAt(chunk, i))) changed_.erase(now);
      } else if (whole_.Has(key) || waiting_.contains(key)) {
        batch_.keys.push_back(key);
      }
    }
    return visit({0, batch_.keys, {}, 0});
  }

  // Takes the increment's chunks again, and visits what has changed in them.
  absl::Status Filter(const RowsChunk& chunk, VisitChunk visit) {
    if (chunk.key_state != kRows) return absl::OkStatus();
    batch_.Clear();
    for (size_t i = 0; i < chunk.keys.size(); ++i) {
      const Key key = chunk.keys[i];
      if (whole_.Has(key) && !changed_.contains(key)) continue;
      if (chunk.rows.empty()) {
        batch_.keys.push_back(key);
      } else {
        batch_.Add(key, RowAt(chunk, i));
      }
    }
    return visit({0, batch_.keys, batch_.rows, 0});
  }

 private:
  Bytes RowAt(const RowsChunk& chunk, size_t index) const {
    return chunk.rows.subspan(index * row_bytes_, row_bytes_);
  }
  static uint64_t Digest(Bytes row) {
    return KeyOf({reinterpret_cast<const char*>(row.data()), row.size()});
  }

  const size_t row_bytes_;
  const KeyRange whole_;
  // The digests of the rows in `whole_`, until the base shows one to be old.
  absl::flat_hash_map<Key, uint64_t> changed_;
  absl::flat_hash_set<Key> waiting_;  // Outside `whole_`.
  RowBatch batch_;
};

}  // namespace

absl::Status ReadChanges(Checkpoint& increment, Checkpoint& base,
                         const Manifest::Table& table, VisitChunk visit,
                         const OnProgress& on_progress) {
  const std::string& name = table.config.name;
  uint64_t done = 0, total = 0;
  const auto read = [&](Checkpoint& checkpoint,
                        const Checkpoint::Selection& selection,
                        VisitChunk take) -> absl::Status {
    ASSIGN_OR_RETURN(const uint64_t bytes,
                     checkpoint.FileBytes({&selection, 1}));
    total += bytes;
    return checkpoint.Read(selection, [&](const RowsChunk& chunk) {
      on_progress(done += chunk.file_bytes, total);
      return take(chunk);
    });
  };
  // Only the first reading can have too many keys, and it visits nothing.
  const auto read_part =
      [&](const Checkpoint::Selection& part) -> absl::Status {
    Changes changes(table, part.keys);
    RETURN_IF_ERROR(read(increment, part, [&](const RowsChunk& chunk) {
      changes.Note(chunk);
      return changes.noted_keys() > part.most_keys
                 ? absl::OutOfRangeError("there are too many keys to keep")
                 : absl::OkStatus();
    }));
    RETURN_IF_ERROR(read(
        base, {name, part.keys & changes.NeededFromBase()},
        [&](const RowsChunk& chunk) { return changes.Compare(chunk, visit); }));
    return read(
        increment, {name, part.keys, part.since},
        [&](const RowsChunk& chunk) { return changes.Filter(chunk, visit); });
  };
  return Checkpoint::InParts(
      {.table = name, .since = base.ref().id, .most_keys = kMostKeysToCompare},
      read_part);
}

}  // namespace sherwood::cli
