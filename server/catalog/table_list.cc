#include "server/catalog/table_list.h"

#include "base/status.h"
#include "core/limits.h"

namespace sherwood {
namespace {

constexpr size_t kMostGoneRemembered = 4 * kMaxTables;

}  // namespace

bool TableList::operator==(const TableList& other) const {
  // A copy of a list shares its entries.
  if (by_name_ == other.by_name_) return gone_order_ == other.gone_order_;
  Encoder own, others;
  Encode(own);
  other.Encode(others);
  return own.bytes == others.bytes;
}

absl::StatusOr<TableList::Table> TableList::Find(uint64_t id) const {
  if (const auto found = by_id_.find(id); found != by_id_.end())
    return found->second;
  if (const auto gone = gone_.find(id); gone != gone_.end()) {
    return gone->second == kDropped
               ? absl::NotFoundError("the table has been dropped")
               : absl::AbortedError(
                     "the table has been restored from a checkpoint");
  }
  return absl::DataLossError(
      "the server does not have the table, so it has restarted and lost its "
      "rows");
}

TableList::Table TableList::Find(const std::string& name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

absl::Status TableList::Put(const Entry& entry) {
  const TableRecord& record = entry.record;
  if (const auto before = by_id_.extract(record.id))
    by_name_.erase(before.mapped()->record.config.name);
  const Table old = Find(record.config.name);
  if (old == nullptr && by_id_.size() == kMaxTables)
    return absl::ResourceExhaustedError(
        absl::StrCat("a cluster has at most ", kMaxTables, " tables"));
  if (old != nullptr) Remove(old->record.id, kReplaced);
  by_id_[record.id] = by_name_[record.config.name] =
      std::make_shared<const Entry>(entry);
  return absl::OkStatus();
}

void TableList::Remove(uint64_t id, Fate fate) {
  if (gone_.try_emplace(id, fate).second) gone_order_.push_back(id);
  if (gone_order_.size() > kMostGoneRemembered) {
    gone_.erase(gone_order_.front());
    gone_order_.pop_front();
  }
  if (const auto node = by_id_.extract(id))
    by_name_.erase(node.mapped()->record.config.name);
}

void TableList::Encode(Encoder& out) const {
  out.PutCount(gone_order_.size());
  for (const uint64_t id : gone_order_) {
    out.Put(id);
    out.Put(gone_.at(id) == kReplaced);
  }
  out.PutCount(by_name_.size());
  for (const auto& [name, table] : by_name_) {
    const TableRecord& record = table->record;
    out.Put(record.id);
    out.Put(record.version);
    out.Put(record.ready);
    out.Put(record.config);
    out.Put(record.origin.checkpoint);
    out.Put(record.origin.restore_id);
    out.Put(record.origin.time_us);
    out.Put(table->loading.available);
    out.Put(table->loading.holds);
    out.Put(table->loading.finished_restore);
    out.Put(table->loading.partial_restore);
    out.Put(record.altered);
    out.Put(record.keeps_rows_whole);
    out.Put(record.origin.table);
    out.Put(record.first_id);
    out.Put(record.is_draft);
  }
}

TableList TableList::Decode(Decoder& in) {
  TableList list;
  for (uint32_t left = in.GetCount(9); left > 0; --left) {
    const auto id = in.Get<uint64_t>();
    list.Remove(id, in.GetBool() ? kReplaced : kDropped);
  }
  for (uint32_t left = in.GetCount(1); left > 0 && in.ok(); --left) {
    Entry entry = {.record = {in.Get<uint64_t>(),
                              in.Get<uint64_t>(),
                              in.GetBool(),
                              in.GetConfig(),
                              {in.GetCheckpointRef(), in.Get<uint64_t>(),
                               in.Get<uint64_t>()}},
                   .loading = {in.GetBool(), in.Get<uint64_t>(),
                               in.Get<uint64_t>(), in.Get<uint64_t>()}};
    TableRecord& record = entry.record;
    if (in.version() > 1) {
      record.altered = in.Get<SettingSet>();
      record.keeps_rows_whole = in.GetBool();
      record.origin.table = in.GetString();
      record.first_id = in.Get<uint64_t>();
      record.is_draft = in.GetBool();
    } else {
      const bool was_restored = record.origin.restore_id != 0;
      // Version 1 shows only whether any setting may have been altered.
      if (record.version > 1 || was_restored) record.altered = kEverySetting;
      record.keeps_rows_whole = true;
      if (was_restored) record.origin.table = record.config.name;
    }
    in.Require(!list.by_id_.contains(record.id) && list.Put(entry).ok());
  }
  return list;
}

}  // namespace sherwood
