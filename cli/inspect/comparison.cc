#include "cli/inspect/comparison.h"

#include "absl/strings/str_split.h"
#include "cli/inspect/leaders.h"
#include "cli/saved_row.h"
#include "core/settings.h"

namespace sherwood::inspect {
namespace {

// What a key takes in the index of rows, and in a reader of increments.
constexpr size_t kBytesPerComparedKey = 64;

// Compares the two versions of each row that both checkpoints have.
class RowComparer {
 public:
  RowComparer(const TableConfig& before, const TableConfig& after, size_t top)
      : before_(before),
        after_(after),
        has_same_optimizer_(before.optimizer.index() ==
                            after.optimizer.index()),
        old_(before.dim),
        new_(after.dim),
        moved_most_(top) {}

  void Add(Key key, const std::byte* before, const std::byte* after,
           Comparison& comparison) {
    before_.GetWeights(before, old_.data());
    after_.GetWeights(after, new_.data());
    if (old_ == new_) {
      ++comparison.unchanged;
      if (!HasSameState(before, after)) ++comparison.other_state;
      return;
    }
    ++comparison.changed;
    if (old_.size() != new_.size()) return;
    double squares = 0;
    for (size_t i = 0; i < old_.size(); ++i) {
      const double step = double{new_[i]} - old_[i];
      squares += step * step;
    }
    const double distance = std::sqrt(squares);
    if (!std::isfinite(distance)) return;
    distances_.Add(distance);
    if (moved_most_.Wants({key, distance}))
      moved_most_.Add({key, distance, NormOf(old_), NormOf(new_)});
  }

  void Finish(Comparison& comparison) {
    comparison.distances = distances_.ToSpread();
    comparison.moved_most = moved_most_.Take();
  }

 private:
  bool HasSameState(const std::byte* before, const std::byte* after) const {
    return has_same_optimizer_ &&
           cli::SavedMetadata(before).count ==
               cli::SavedMetadata(after).count &&
           std::equal(before + before_.state_offset(), before + before_.bytes(),
                      after + after_.state_offset());
  }

  const RowFormat before_, after_;
  const bool has_same_optimizer_;
  std::vector<float> old_, new_;
  Tally distances_{Unit::kLength};
  Leaders<MovedRow> moved_most_;
};

}  // namespace

absl::StatusOr<Comparison> Compare(Checkpoint& before, Checkpoint& after,
                                   const std::string& table, size_t top,
                                   size_t memory_bytes,
                                   OnProgress on_progress) {
  const Manifest::Table* old_table = before.Find(table).value_or(nullptr);
  const Manifest::Table* new_table = after.Find(table).value_or(nullptr);
  const uint64_t old_rows = old_table != nullptr ? old_table->usage.rows : 0;
  const uint64_t new_rows = new_table != nullptr ? new_table->usage.rows : 0;
  Comparison comparison = {table, old_table != nullptr, new_table != nullptr};
  if (old_table == nullptr || new_table == nullptr) {
    comparison.added = new_rows;
    comparison.removed = old_rows;
    return comparison;
  }
  comparison.settings =
      absl::StrSplit(Differences(new_table->config, old_table->config), "; ",
                     absl::SkipEmpty());

  RowComparer comparer(old_table->config, new_table->config, top);
  const size_t row_bytes = RowBytes(old_table->config);
  uint64_t done = 0;
  const auto count_row = [&] {
    if (++done % 4096 == 0) on_progress(done, old_rows + new_rows);
  };
  absl::flat_hash_map<Key, size_t> offsets;
  std::vector<std::byte> rows;
  const auto keep = [&](Key key, const std::byte* row) {
    count_row();
    offsets[key] = rows.size();
    rows.insert(rows.end(), row, row + row_bytes);
    ++comparison.removed;  // Until it is found again.
  };
  const auto match = [&](Key key, const std::byte* row) {
    count_row();
    if (const auto old = offsets.find(key); old == offsets.end()) {
      ++comparison.added;
    } else {
      --comparison.removed;
      comparer.Add(key, &rows[old->second], row, comparison);
    }
  };
  const uint64_t all_bytes =
      old_rows * row_bytes +
      std::max(old_rows, new_rows) * kBytesPerComparedKey;
  rows.reserve(std::min<uint64_t>(old_rows * row_bytes, memory_bytes));
  RETURN_IF_ERROR(InRanges(all_bytes, memory_bytes, [&](const KeyRange& keys) {
    offsets.clear();
    rows.clear();
    RETURN_IF_ERROR(ForEachSavedRow(before, {table, keys}, keep));
    return ForEachSavedRow(after, {table, keys}, match);
  }));
  comparer.Finish(comparison);
  return comparison;
}

}  // namespace sherwood::inspect
