#include "storage/cold/cold_reads.h"

#include "base/invariant.h"

namespace sherwood {

const ColdRecord* ColdReads::Get(const ColdTable& table, uint32_t position) {
  const auto [entry, is_new] = reads_.try_emplace(Name(&table, position));

  if (is_new) {
    const std::shared_ptr<const ColdFiles> files = table.files();
    const std::shared_ptr<ColdFile>* file = FileWith(*files, position);
    SHERWOOD_INVARIANT(file != nullptr);
    entry->second = Want(table, *file, position);
  }
  const Read& read = *entry->second;
  if (read.status.ok()) return &read.record;
  if (!IsPending(read.status)) ++table.counters().failed_reads;
  // A row was expected there, so a blank is damage too.
  if (outcome_.ok() || IsPending(outcome_))
    outcome_ = absl::IsNotFound(read.status)
                   ? absl::DataLossError(read.status.message())
                   : read.status;
  return nullptr;
}

void ColdReads::WantRun(const ColdTable& table,
                        const std::shared_ptr<ColdFile>& file, uint32_t first,
                        uint32_t end) {
  reads_.reserve(reads_.size() + end - first);
  for (uint32_t position = first; position < end; ++position) {
    if (const auto [entry, is_new] = reads_.try_emplace(Name(&table, position));
        is_new)
      entry->second = Want(table, file, position);
  }
}

absl::Status ColdReads::GetRun(const ColdTable& table, uint32_t first,
                               uint32_t end,
                               std::vector<const ColdRecord*>& records) const {
  absl::Status status;
  for (uint32_t position = first; position < end; ++position) {
    const Read& read = *reads_.at(Name(&table, position));
    if (read.status.ok()) records.push_back(&read.record);
    if (!absl::IsNotFound(read.status)) status.Update(read.status);
  }
  return status;
}

// Records that were asked for in turn, and lie side by side, take one read.
void ColdReads::Fetch() {
  std::byte* out =
      buffers_.emplace_back(std::exchange(wanted_bytes_, 0)).data();
  std::vector<Read*> wanted;
  std::vector<ReadOrder> orders;
  std::vector<std::shared_ptr<const File>> handles;
  for (Read* read : std::exchange(wanted_, {})) {
    const ColdFile& file = *read->file;
    const uint64_t offset = file.OffsetOf(read->record.place.position);
    const size_t bytes = file.record_bytes();
    if (ReadOrder* const last = orders.empty() ? nullptr : &orders.back();
        last != nullptr && wanted.back()->file == read->file &&
        last->offset + last->out.size() == offset &&
        last->out.size() + bytes <= ReadOrder::kMostBytes) {
      last->out = {last->out.data(), last->out.size() + bytes};
    } else if (handles.emplace_back(file.handle()) != nullptr) {
      orders.push_back({handles.back().get(), offset, {out, bytes}});
    } else {
      // The row has moved since, so nobody will ask for this record again.
      read->status = absl::NotFoundError("");
      continue;
    }
    wanted.push_back(read);
    out += bytes;
  }
  if (wanted.empty()) return;
  wanted[0]->file->files().ReadTogether(orders);

  auto next = wanted.begin();
  for (const ReadOrder& order : orders) {
    const size_t bytes = (*next)->file->record_bytes();
    (*next)->table->counters().read_records += order.out.size() / bytes;
    for (size_t at = 0; at < order.out.size(); at += bytes) {
      Read& read = **next++;
      const absl::StatusOr<ColdRow> row =
          order.status.ok() ? read.file->Decode(read.record.place.position,
                                                order.out.subspan(at, bytes))
                            : order.status;
      read.status = row.status();
      if (row.ok()) read.record = {*row, read.record.place};
    }
  }
}

ColdReads::Read* ColdReads::Want(const ColdTable& table,
                                 const std::shared_ptr<ColdFile>& file,
                                 uint32_t position) {
  if (chunks_.empty() || chunks_.back().size() == chunks_.back().capacity())
    chunks_.emplace_back().reserve(std::min<size_t>(reads_.size() + 8, 256));
  Read& read = chunks_.back().emplace_back(
      Read{&table, file, {{}, {file.get(), position}}, Pending()});
  wanted_.push_back(&read);
  wanted_bytes_ += file->record_bytes();
  bytes_ += file->record_bytes() + sizeof(Read) + sizeof(ReadOrder);
  return &read;
}

}  // namespace sherwood
