#include "server/follower/change_reader.h"

#include <algorithm>

#include "base/status.h"
#include "proto/feed_codec.h"
#include "proto/table_codec.h"
#include "proto/wire.h"

namespace sherwood {

const v1::ChangesRequest& ChangeReader::Plan(std::span<const uint32_t> slots) {
  request_.Clear();
  request_.set_follower(mirror_.follower_id());
  request_.set_slots(mirror_.slots());
  request_.set_list_digest(list_digest_);
  given_.clear();
  for (const auto& [id, table] : mirror_.tables()) {
    if (!table.record.ready || table.is_gone) continue;
    request_.add_table_ids(id);
    given_.push_back({id, table.rows->dim()});
  }
  for (const uint32_t slot :
       slots.first(std::min(slots.size(), kMostSlotsInAFeedCall))) {
    v1::Bookmark& bookmark = *request_.add_bookmarks();
    bookmark = mirror_.slot(slot).bookmark;
    bookmark.set_slot(slot);
  }
  return request_;
}

absl::StatusOr<ChangeReader::Outcome> ChangeReader::Receive(
    const Rope& message, SteadyClock::time_point asked_at) {
  using Reply = v1::ChangesReply;
  Reply reply;
  Arrays arrays;
  RETURN_IF_ERROR(Decode(message, kMaxMessageBytes, reply,
                         {{Reply::kKeyTablesFieldNumber, arrays.key_tables},
                          {Reply::kKeysFieldNumber, arrays.keys},
                          {Reply::kFoundFieldNumber, arrays.found},
                          {Reply::kRowsFieldNumber, arrays.rows}}));
  if (reply.slots().empty() || reply.slots_size() > request_.bookmarks_size())
    return BadFeedReply();
  if (reply.has_list()) RETURN_IF_ERROR(TakeList(reply.list()));
  // A new table's rows wait for the next request.
  Outcome outcome = {0, reply.is_pressed() || reply.has_list(),
                     TakeAbsences(reply)};
  RETURN_IF_ERROR(TakeRows(arrays));
  std::vector<Mirror::Table*> given, absent;
  for (const uint64_t id : request_.table_ids()) {
    if (Mirror::Table* table = mirror_.Find(id))
      (reply.absent_tables().contains(id) ? absent : given).push_back(table);
  }
  for (int i = 0; const Reply::Slot& news : reply.slots()) {
    const uint32_t slot = request_.bookmarks(i++).slot();
    mirror_.slot(slot).is_open = !news.has_failure();
    if (news.has_failure()) {
      outcome.trouble.Update(FromProto(news.failure()));
    } else {
      for (Mirror::Table* table : absent)
        mirror_.Set(*table, slot, Mirror::kUnfollowed);
      TakeBookmark(slot, news, given);
      if (!news.has_more()) mirror_.slot(slot).fresh_at = asked_at;
    }
    // A slot that has filled a reply by itself lets the others have their turn.
    const bool has_had_turn = !news.has_more() || i == 1;
    outcome.done_slots += has_had_turn ? 1 : 0;
    outcome.is_urgent |= news.has_gap() || (news.has_more() && has_had_turn);
  }
  return outcome;
}

absl::Status ChangeReader::TakeList(const v1::ChangesReply::List& list) {
  std::vector<TableRecord> records;
  for (const v1::TableRecord& message : list.tables()) {
    ASSIGN_OR_RETURN(records.emplace_back(), FromProto(message));
  }
  listed_.clear();
  for (const TableRecord& record : records) listed_.insert(record.id);
  list_digest_ = list.digest();
  mirror_.Learn(records);
  return absl::OkStatus();
}

// Returns the reason for an absent table that holds the follower back.
absl::Status ChangeReader::TakeAbsences(const v1::ChangesReply& reply) {
  absl::Status trouble;
  std::erase_if(given_, [&](AskedTable asked) {
    const auto absence = reply.absent_tables().find(asked.id);
    if (absence == reply.absent_tables().end()) return false;
    const absl::Status why = FromProto(absence->second);
    Mirror::Table* table = mirror_.Find(asked.id);
    if (table == nullptr || !mirror_.LearnAbsence(*table, why)) return true;
    trouble.Update(
        {why.code(),
         absl::StrCat("table '", table->record.config.name,
                      "': ", why.message(),
                      absl::IsDataLoss(why)
                          ? "; restore it, or restart the follower to let it go"
                          : "")});
    return true;
  });
  return trouble;
}

absl::Status ChangeReader::TakeRows(const Arrays& arrays) {
  const auto indices = arrays.key_tables.ToArray<TableIndex>();
  const auto keys = arrays.keys.ToArray<Key>();
  const auto found = arrays.found.ToArray<uint8_t>();
  const auto rows = arrays.rows.ToArray<float>();
  if (indices.size() != keys.size() || found.size() != keys.size())
    return BadFeedReply();
  const auto cell_of = [&](size_t i) {
    return std::pair(SlotOf(keys[i], mirror_.slots()), indices[i]);
  };
  std::vector<Key> written, erased;
  for (size_t i = 0, value = 0; i < keys.size();) {
    const auto [slot, index] = cell_of(i);
    written.clear();
    erased.clear();
    for (; i < keys.size() && cell_of(i) == std::pair(slot, index); ++i)
      (found[i] != 0 ? written : erased).push_back(keys[i]);
    if (index >= given_.size()) return BadFeedReply();
    const auto [id, dim] = given_[index];
    const float* weights = rows.data() + value;
    value += written.size() * dim;
    if (value > rows.size()) return BadFeedReply();
    Mirror::Table* table = mirror_.Find(id);
    if (table == nullptr || table->is_gone) continue;
    table->rows->Erase(erased);
    const bool all_fit = mirror_.Put(*table, slot, written, weights);
    walker_.NoteWritten(id, slot, written, all_fit);
  }
  return absl::OkStatus();
}

void ChangeReader::TakeBookmark(uint32_t slot,
                                const v1::ChangesReply::Slot& news,
                                std::span<Mirror::Table* const> given) {
  mirror_.slot(slot).bookmark = news.next();
  for (Mirror::Table* table : given) {
    if (!news.has_gap() && table->cells[slot] != Mirror::kUnfollowed) continue;
    mirror_.Set(*table, slot, Mirror::kUnwalked);
    walker_.Restart(table->record.id, slot);
  }
}

}  // namespace sherwood
