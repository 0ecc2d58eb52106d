#include "client/calls/pooled_pull.h"

#include <algorithm>

#include "core/bags.h"
#include "proto/wire.h"

namespace sherwood::internal {
namespace {

// A piece that is not yet full has room for one more bag of up to this size.
constexpr size_t kMostBagKeys = 1 << 19;
constexpr size_t kMostBagValues = kMaxPooledValues / 2;

bool IsFull(const PooledPull::Piece& piece) {
  return piece.keys.size() * kBytesPerKey + piece.sum_values * sizeof(float) >=
             kPieceBytes ||
         piece.row_values >= kMaxPooledValues / 16 ||
         piece.parts.size() == kMaxTables;
}

}  // namespace

bool PooledPull::Takes(const PullBatch& batch) {
  const Bags& bags = batch.options.bags;
  const auto most = static_cast<int64_t>(
      std::min(kMostBagKeys, kMostBagValues / batch.table.dim()));
  const auto is_too_long = [&](int64_t begin, int64_t end) {
    return end - begin > most;
  };
  return bags.pooling != Pooling::kNone &&
         std::ranges::adjacent_find(bags.offsets, is_too_long) ==
             bags.offsets.end();
}

void PooledPull::Add(const PullBatch& batch, size_t table) {
  batches_.push_back({table,
                      batch.table.dim(),
                      {batch.keys.begin(), batch.keys.end()},
                      batch.rows,
                      batch.options});
  has_weights_ |= !batch.options.bags.weights.empty();
  reports_found_ |= !batch.options.found.empty();
}

const std::vector<std::shared_ptr<PooledPull::Piece>>& PooledPull::Cut(
    const SlotMap& map) {
  pieces_.clear();
  if (batches_.empty()) return pieces_;
  std::vector<Piece*> last(map.shards);
  for (size_t i = 0; i < batches_.size(); ++i) {
    const Batch& batch = batches_[i];
    const auto& [bags, found] = batch.options;
    ForEachKey(bags, batch.keys.size(), [&](size_t bag, size_t key, float) {
      const uint32_t shard = map.owners[SlotOf(batch.keys[key], map.slots())];
      Piece& piece = Begin(i, &batch.rows[bag * batch.dim], shard, last[shard]);
      ++piece.parts.back().key_count;
      ++piece.sizes.back();
      piece.row_values += batch.dim;
      piece.keys.push_back(batch.keys[key]);
      if (has_weights_)
        piece.weights.push_back(bags.weights.empty() ? 1 : bags.weights[key]);
      if (reports_found_)
        piece.found.push_back(found.empty() ? nullptr : &found[key]);
    });
  }
  std::ranges::sort(pieces_, {}, &Piece::shard);
  return pieces_;
}

PooledPull::Piece& PooledPull::Begin(size_t batch, float* output,
                                     uint32_t shard, Piece*& last) {
  if (last != nullptr && last->outputs.back() == output &&
      last->parts.back().batch == batch)
    return *last;
  if (last == nullptr || IsFull(*last))
    last = pieces_.emplace_back(std::make_shared<Piece>(Piece{shard})).get();
  if (last->parts.empty() || last->parts.back().batch != batch)
    last->parts.push_back({batch});
  ++last->parts.back().bag_count;
  last->outputs.push_back(output);
  last->sizes.push_back(0);
  last->sum_values += batches_[batch].dim;
  return *last;
}

Rope PooledPull::Request(const std::shared_ptr<Piece>& piece,
                         std::span<const Record> records,
                         v1::PullPooledRequest request) const {
  using Message = v1::PullPooledRequest;
  request.set_report_found(reports_found_);
  for (const auto& [batch, key_count, bag_count] : piece->parts) {
    v1::TablePart& part = *request.add_tables();
    part.set_table_id(records[batches_[batch].table]->id);
    part.set_key_count(key_count);
    request.add_bag_counts(bag_count);
  }
  Rope keys, sizes, weights;
  keys.Append(std::span(piece->keys), piece);
  sizes.Append(std::span(piece->sizes), piece);
  weights.Append(std::span(piece->weights), piece);
  return Encode(request, {{Message::kKeysFieldNumber, keys},
                          {Message::kBagSizesFieldNumber, sizes},
                          {Message::kWeightsFieldNumber, weights}});
}

absl::Status PooledPull::Receive(Piece& piece, const Rope& found,
                                 const Rope& rows) {
  if (rows.size() != piece.sum_values * sizeof(float) ||
      found.size() != piece.found.size())
    return WrongReplySize();
  piece.sums = rows.ToArray<float>();
  piece.flags = found.ToArray<uint8_t>();
  return absl::OkStatus();
}

void PooledPull::Fill() {
  for (const Batch& batch : batches_) std::ranges::fill(batch.rows, 0);
  for (const std::shared_ptr<Piece>& piece : std::exchange(pieces_, {})) {
    const float* sum = piece->sums.data();
    auto output = piece->outputs.begin();
    for (const Piece::Part& part : piece->parts) {
      const uint32_t dim = batches_[part.batch].dim;
      for (uint32_t bag = 0; bag < part.bag_count; ++bag, sum += dim)
        AddScaled(sum, 1, dim, *output++);
    }
    for (size_t key = 0; key < piece->found.size(); ++key) {
      if (bool* flag = piece->found[key]) *flag = piece->flags[key] != 0;
    }
  }
  for (const auto& [table, dim, keys, rows, options] : batches_) {
    for (size_t bag = 0; bag < BagCount(options.bags, keys.size()); ++bag)
      FinishBag(options.bags, bag, dim, &rows[bag * dim]);
  }
}

}  // namespace sherwood::internal
