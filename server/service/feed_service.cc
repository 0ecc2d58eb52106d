#include "server/service/feed_service.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "base/status.h"
#include "proto/feed_codec.h"
#include "proto/methods.h"
#include "proto/table_codec.h"
#include "proto/wire.h"
#include "server/feed/changed_rows.h"
#include "server/rpc/budget.h"

namespace sherwood {
namespace {

class Feed {
 public:
  Feed(Shard& shard, const MemoryPlan& memory, RpcMetrics& metrics)
      : shard_(shard),
        notes_bytes_(memory.notes_bytes()),
        page_bytes_(std::min<size_t>(memory.feed_bytes() / 8, 4 << 20)),
        budget_(memory.feed_bytes()),
        changes_(metrics.Of(method::kGetChanges)),
        walks_(metrics.Of(method::kWalk)) {}

  absl::StatusOr<Rope> GetChanges(const Rope& message);
  absl::StatusOr<Rope> Walk(const Rope& message);

 private:
  template <typename Rows>
  struct Page {
    Budget::Grant grant;
    Rows rows;
  };

  // Replies have a budget of their own, so that followers which are slow or
  // frozen take nothing from trainers.
  template <typename Rows>
  absl::StatusOr<std::shared_ptr<Page<Rows>>> NewPage() {
    Budget::Grant grant = budget_.Take(page_bytes_);
    if (grant == nullptr)
      return absl::UnavailableError("the server is busy with other followers");
    return std::make_shared<Page<Rows>>(Page<Rows>{std::move(grant)});
  }

  absl::Status CheckSlot(uint32_t slot, uint32_t slots) const {
    if (slots != shard_.slot_count())
      return absl::FailedPreconditionError(
          absl::StrCat("the server now has --slots ", shard_.slot_count()));
    return slot < slots ? absl::OkStatus() : Invalid("there is no slot ", slot);
  }

  void AddList(uint64_t known_digest, v1::ChangesReply& reply) const;

  Shard& shard_;
  const size_t notes_bytes_;
  const size_t page_bytes_;
  Budget budget_;
  const RpcMetrics::Method changes_;
  const RpcMetrics::Method walks_;
};

void AddSlot(const absl::StatusOr<ChangedRows::OfSlot>& slot,
             v1::ChangesReply::Slot& message) {
  if (!slot.ok()) {
    *message.mutable_failure() = ToFailure(slot.status());
    return;
  }
  v1::Bookmark& next = *message.mutable_next();
  next.set_slot(slot->next.slot);
  next.set_offset(slot->next.offset);
  next.set_epoch(slot->next.mark.epoch);
  next.set_position(slot->next.mark.position);
  next.set_is_exact(slot->next.is_exact);
  message.set_has_gap(slot->has_gap);
  message.set_has_more(slot->has_more);
}

void Feed::AddList(uint64_t known_digest, v1::ChangesReply& reply) const {
  const std::vector<Catalog::Table> tables = shard_.catalog().List();
  uint64_t digest = 1;
  for (const Catalog::Table& table : tables) {
    const TableRecord& record = table->record;
    digest = Mix64(Mix64(digest ^ record.id) + 2 * record.version +
                   (record.ready ? 1 : 0));
  }
  if (digest == known_digest) return;
  reply.mutable_list()->set_digest(digest);
  for (const Catalog::Table& table : tables) {
    if (!table->record.is_draft)
      *reply.mutable_list()->add_tables() = ToProto(table->record);
  }
}

absl::StatusOr<Rope> Feed::GetChanges(const Rope& message) {
  v1::ChangesRequest request;
  RETURN_IF_ERROR(Decode(message, kMaxHeadBytes, request));
  const auto& ids = request.table_ids();
  if (std::cmp_greater(ids.size(), UINT16_MAX) ||
      std::cmp_not_equal(
          absl::flat_hash_set<uint64_t>(ids.begin(), ids.end()).size(),
          ids.size()))
    return Invalid("the request has a table twice, or too many");
  std::vector<Bookmark> bookmarks;
  for (const v1::Bookmark& each : request.bookmarks()) {
    RETURN_IF_ERROR(CheckSlot(each.slot(), request.slots()));
    bookmarks.push_back({each.slot(),
                         each.offset(),
                         {each.epoch(), each.position()},
                         each.is_exact()});
  }
  ASSIGN_OR_RETURN(const auto page, NewPage<ChangedRows>());

  v1::ChangesReply reply;
  std::vector<Catalog::Table> tables;
  for (const uint64_t id : ids) {
    if (auto table = shard_.catalog().FindAvailable(id); table.ok()) {
      tables.push_back(*std::move(table));
    } else {
      (*reply.mutable_absent_tables())[id] = ToFailure(table.status());
    }
  }
  // The list comes after the lookups, so that it has whatever replaced an
  // absent table.
  AddList(request.list_digest(), reply);

  ChangedRows& changed = page->rows;
  ASSIGN_OR_RETURN(
      changed,
      ChangedRows::Read(shard_, {request.follower(), bookmarks, RowsOf(tables),
                                 page_bytes_, notes_bytes_}));
  for (const auto& slot : changed.slots) AddSlot(slot, *reply.add_slots());
  reply.set_is_pressed(changed.is_pressed);
  changes_.CountKeys(changed.found.size());
  using Reply = v1::ChangesReply;
  Rope key_tables, keys, found, rows;
  key_tables.Append(changed.keys->tables.span(), page);
  keys.Append(changed.keys->keys.span(), page);
  found.Append(changed.found.span(), page);
  rows.Append(changed.rows.span().first(changed.value_count), page);
  return Encode(reply, {{Reply::kKeyTablesFieldNumber, key_tables},
                        {Reply::kKeysFieldNumber, keys},
                        {Reply::kFoundFieldNumber, found},
                        {Reply::kRowsFieldNumber, rows}});
}

absl::StatusOr<Rope> Feed::Walk(const Rope& message) {
  // Writers wait while a slot is scanned.
  constexpr size_t kRowsUnderALock = 4096;
  v1::WalkRequest request;
  RETURN_IF_ERROR(Decode(message, kMaxHeadBytes, request));
  ASSIGN_OR_RETURN(const Catalog::Table table,
                   shard_.catalog().FindAvailable(request.table_id()));
  std::optional<Key> after;
  if (request.has_after_key()) after = request.after_key();
  if (after && request.process() != shard_.process_id())
    return absl::AbortedError("the server has restarted since the walk began");
  ASSIGN_OR_RETURN(const auto page, NewPage<RowPage>());

  RowPage& rows = page->rows;
  const size_t most_rows =
      page_bytes_ / (sizeof(Key) + table->rows->dim() * sizeof(float));
  rows.rows.reserve(most_rows * table->rows->dim());
  v1::WalkReply reply;
  reply.set_process(shard_.process_id());
  for (const uint32_t slot : request.wanted_slots()) {
    RETURN_IF_ERROR(CheckSlot(slot, request.slots()));
    const size_t first = rows.keys.size();
    do {
      const size_t before = rows.keys.size();
      const size_t limit = std::min(most_rows - before, kRowsUnderALock);
      RETURN_IF_ERROR(shard_.cell(slot, *table->rows)
                          .Scan(after, UINT64_MAX, limit, {}, rows));
      after.reset();
      if (rows.keys.size() == before + limit) after = rows.keys.back();
    } while (after && rows.keys.size() < most_rows);
    reply.add_row_counts(static_cast<uint32_t>(rows.keys.size() - first));
    if (after) break;
  }
  reply.set_has_more(after.has_value());
  walks_.CountKeys(rows.keys.size());
  Rope keys, weights;
  keys.Append(std::span(rows.keys), page);
  weights.Append(std::span(rows.rows), page);
  return Encode(reply, {{v1::WalkReply::kKeysFieldNumber, keys},
                        {v1::WalkReply::kRowsFieldNumber, weights}});
}

}  // namespace

Service FeedService(Shard& shard, const MemoryPlan& memory,
                    RpcMetrics& metrics) {
  const auto feed = std::make_shared<Feed>(shard, memory, metrics);
  const auto serve = [&](auto function) -> Method {
    return {Role::kReader, [=](const Rope& request, const Respond& respond) {
              respond(std::invoke(function, *feed, request));
            }};
  };
  return {{method::kGetChanges, serve(&Feed::GetChanges)},
          {method::kWalk, serve(&Feed::Walk)}};
}

}  // namespace sherwood
