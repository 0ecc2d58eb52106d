#include "sherwood/frozen_table.h"

#include <algorithm>
#include <vector>

#include "base/status.h"
#include "core/bags.h"
#include "frozen/finder.h"

namespace sherwood {

struct FrozenTable::State : frozen::TableFile {};

absl::StatusOr<FrozenTable> FrozenTable::Open(const std::string& path) {
  ASSIGN_OR_RETURN(frozen::TableFile file, frozen::TableFile::Open(path));
  return FrozenTable(std::make_shared<const State>(State{std::move(file)}));
}

const std::string& FrozenTable::name() const { return state_->name; }
uint32_t FrozenTable::dim() const { return state_->geometry.codec.dim(); }
Precision FrozenTable::precision() const {
  return state_->geometry.codec.precision();
}
uint64_t FrozenTable::rows() const { return state_->rows; }

absl::Status FrozenTable::Lookup(std::span<const Key> keys,
                                 std::span<float> rows,
                                 const LookupOptions& options) const {
  const WeightCodec codec = state_->geometry.codec;
  const std::span<bool> found = options.found;
  RETURN_IF_ERROR(CheckBags(options.bags, keys.size(), rows.size(), dim()));
  if (!found.empty() && found.size() != keys.size())
    return Invalid("there are ", found.size(), " found flags for ", keys.size(),
                   " keys");
  RETURN_IF_ERROR(state_->CheckNotOverwritten());
  frozen::Finder finder(*state_, keys);
  const auto read = [&](size_t key, float* weights) {
    const std::byte* row = finder.Find(key);
    if (!found.empty()) found[key] = row != nullptr;
    if (row != nullptr) return codec.Decode(row, weights);
    std::fill_n(weights, codec.dim(), 0);
  };
  if (options.bags.pooling == Pooling::kNone) {
    for (size_t key = 0; key < keys.size(); ++key)
      read(key, &rows[key * codec.dim()]);
  } else {
    std::vector<float> weights(dim());
    const auto row_of = [&](size_t key) {
      read(key, weights.data());
      return weights.data();
    };
    Pool(options.bags, keys.size(), row_of, dim(), rows);
  }
  RETURN_IF_ERROR(state_->CheckNotOverwritten());
  return finder.status();
}

absl::StatusOr<size_t> FrozenTable::Read(Cursor& cursor, std::span<Key> keys,
                                         std::span<float> rows) const {
  RETURN_IF_ERROR(CheckBags({}, keys.size(), rows.size(), dim()));
  RETURN_IF_ERROR(state_->CheckNotOverwritten());
  const frozen::Geometry& geometry = state_->geometry;
  size_t count = 0;
  uint64_t slot = cursor.slot_;
  for (; slot < geometry.slots && count < keys.size(); ++slot) {
    const uint64_t offset = geometry.RecordOffset(slot);
    state_->mapping.ReadAhead(offset, geometry.record_bytes);
    if (!state_->pages.AreSound(offset, geometry.record_bytes))
      return state_->DamageNear(offset);
    const auto key = frozen::Load<Key>(state_->At(offset));
    const frozen::Partition& home =
        state_->partitions[geometry.PartitionOf(geometry.HashOf(key))];
    if (slot - home.first_slot >= home.slots) continue;  // The slot is empty.
    geometry.codec.Decode(state_->At(offset + sizeof(Key)),
                          &rows[count * dim()]);
    keys[count++] = key;
  }
  RETURN_IF_ERROR(state_->CheckNotOverwritten());
  cursor.slot_ = slot;
  return count;
}

absl::Status FrozenTable::Verify(
    const std::function<bool(uint64_t, uint64_t)>& progress) const {
  constexpr uint64_t kBytesPerReport = 64 << 20;
  RETURN_IF_ERROR(state_->CheckNotOverwritten());
  const uint64_t total = state_->geometry.checksums_offset;
  for (uint64_t offset = 0; offset < total; offset += frozen::kPageBytes) {
    if (progress && offset % kBytesPerReport == 0 && !progress(offset, total))
      return absl::CancelledError("the check was cancelled");
    state_->mapping.ReadAhead(offset, frozen::kPageBytes);
    if (!state_->pages.AreSound(offset, 1)) return state_->DamageNear(offset);
  }
  return state_->CheckNotOverwritten();
}

}  // namespace sherwood
