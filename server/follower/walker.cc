#include "server/follower/walker.h"

#include <algorithm>
#include <numeric>

#include "base/status.h"
#include "proto/feed_codec.h"
#include "proto/wire.h"

namespace sherwood {

const v1::WalkRequest* Walker::Plan(std::span<const uint32_t> slots) {
  request_.Clear();
  request_.set_slots(mirror_.slots());
  if (partial_ && std::ranges::binary_search(slots, partial_->slot)) {
    const Mirror::Table* table = mirror_.Find(partial_->table_id);
    if (table != nullptr && PlanFor(*table, {&partial_->slot, 1})) {
      request_.set_after_key(partial_->last_key);
      request_.set_process(partial_->process);
      return &request_;
    }
  }
  partial_.reset();
  for (const auto& [id, table] : mirror_.tables()) {
    if (PlanFor(table, slots)) return &request_;
  }
  return nullptr;
}

bool Walker::PlanFor(const Mirror::Table& table,
                     std::span<const uint32_t> slots) {
  if (table.unfinished == 0 || table.is_gone) return false;
  request_.set_table_id(table.record.id);
  for (const uint32_t slot : slots) {
    if (table.cells[slot] != Mirror::kUnwalked || !mirror_.slot(slot).is_open)
      continue;
    request_.add_wanted_slots(slot);
    if (request_.wanted_slots_size() == kMostSlotsInAFeedCall) break;
  }
  return !request_.wanted_slots().empty();
}

Walker::Partial Walker::Begin(const Mirror::Table& table, uint32_t slot) const {
  Partial cell = {table.record.id, slot,
                  table.rows->KeysIn(mirror_.slots(), slot)};
  cell.unseen.insert(cell.held.begin(), cell.held.end());
  return cell;
}

absl::Status Walker::Receive(const Rope& message) {
  v1::WalkReply reply;
  Rope key_bytes, row_bytes;
  RETURN_IF_ERROR(Decode(message, kMaxHeadBytes, reply,
                         {{v1::WalkReply::kKeysFieldNumber, key_bytes},
                          {v1::WalkReply::kRowsFieldNumber, row_bytes}}));
  Mirror::Table* table = mirror_.Find(request_.table_id());
  if (table == nullptr || table->is_gone) return absl::OkStatus();
  const auto all_keys = key_bytes.ToArray<Key>();
  const auto rows = row_bytes.ToArray<float>();
  const auto& counts = reply.row_counts();
  const size_t dim = table->rows->dim();
  if (counts.empty() || counts.size() > request_.wanted_slots_size() ||
      std::accumulate(counts.begin(), counts.end(), size_t{0}) !=
          all_keys.size() ||
      rows.size() != all_keys.size() * dim ||
      (reply.has_more() && *counts.rbegin() == 0))
    return BadFeedReply();

  size_t first = 0;
  for (int i = 0; i < counts.size(); first += counts[i++]) {
    const uint32_t slot = request_.wanted_slots(i);
    const std::span<const Key> keys = all_keys.span().subspan(first, counts[i]);
    const bool goes_on = reply.has_more() && i + 1 == counts.size();
    Partial cell = partial_ ? *std::move(partial_) : Begin(*table, slot);
    partial_.reset();
    if (!cell.unseen.empty()) {
      for (const Key key : keys) cell.unseen.erase(key);
    }
    // Erasing comes first, since the new rows may need the room.
    if (!goes_on) {
      std::erase_if(cell.held,
                    [&](Key key) { return !cell.unseen.contains(key); });
      table->rows->Erase(cell.held);
    }
    mirror_.slot(slot).bookmark.set_is_exact(false);
    cell.all_fit &= mirror_.Put(*table, slot, keys, rows.data() + first * dim);
    if (goes_on) {
      cell.last_key = keys.back();
      cell.process = reply.process();
      partial_ = std::move(cell);
    } else {
      mirror_.EndWalk(*table, slot, cell.all_fit);
    }
  }
  return absl::OkStatus();
}

void Walker::NoteWritten(uint64_t table_id, uint32_t slot,
                         std::span<const Key> keys, bool all_fit) {
  if (!partial_ || partial_->table_id != table_id || partial_->slot != slot)
    return;
  for (const Key key : keys) partial_->unseen.erase(key);
  partial_->all_fit &= all_fit;
}

void Walker::Restart(uint64_t table_id, uint32_t slot) {
  if (partial_ && partial_->table_id == table_id && partial_->slot == slot)
    Restart();
}

}  // namespace sherwood
