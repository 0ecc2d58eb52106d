#include "storage/cold/cold_reads.h"

#include "core/invariant.h"

namespace sherwood {
namespace {

// It has no message, so it allocates nothing. No other status has this code.
constexpr auto kPendingCode = absl::StatusCode::kUnimplemented;

}  // namespace

bool ColdReads::IsPending(const absl::Status& status) {
  return status.code() == kPendingCode;
}

const ColdRecord* ColdReads::Get(const ColdTable& table, uint32_t position) {
  const auto [entry, is_new] = reads_.try_emplace(Name(&table, position));
  Read& read = entry->second;
  if (is_new) {
    const std::shared_ptr<const ColdFiles> files = table.files();
    const std::shared_ptr<ColdFile>* file = FileWith(*files, position);
    SHERWOOD_INVARIANT(file != nullptr);
    Want(read, table, *file, position);
  }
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
  for (uint32_t position = first; position < end; ++position) {
    if (const auto [entry, is_new] = reads_.try_emplace(Name(&table, position));
        is_new)
      Want(entry->second, table, file, position);
  }
}

absl::Status ColdReads::GetRun(const ColdTable& table, uint32_t first,
                               uint32_t end,
                               std::vector<const ColdRecord*>& records) const {
  absl::Status status;
  for (uint32_t position = first; position < end; ++position) {
    const Read& read = reads_.at(Name(&table, position));
    if (read.status.ok()) records.push_back(&read.record);
    if (!absl::IsNotFound(read.status)) status.Update(read.status);
  }
  return status;
}

// Records that were asked for one after another, and lie so, are one read.
void ColdReads::Fetch() {
  if (wanted_.empty()) return;
  std::byte* out =
      buffers_.emplace_back(std::exchange(wanted_bytes_, 0)).data();
  std::vector<ReadOrder> orders;
  orders.reserve(wanted_.size());
  for (const Read* read : wanted_) {
    const size_t bytes = read->file->record_bytes();
    const ReadOrder order =
        read->file->OrderFor(read->record.place.position, {out, bytes});
    ReadOrder* const last = orders.empty() ? nullptr : &orders.back();
    if (last != nullptr && last->file == order.file &&
        last->offset + last->out.size() == order.offset &&
        last->out.size() + bytes <= ReadOrder::kMostBytes) {
      last->out = {last->out.data(), last->out.size() + bytes};
    } else {
      orders.push_back(order);
    }
    out += bytes;
  }
  wanted_[0]->file->files().ReadTogether(orders);

  auto next = wanted_.begin();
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
  wanted_.clear();
}

void ColdReads::Want(Read& read, const ColdTable& table,
                     const std::shared_ptr<ColdFile>& file, uint32_t position) {
  read = {&table, file, {{}, {file.get(), position}}, {kPendingCode, ""}};
  wanted_.push_back(&read);
  wanted_bytes_ += file->record_bytes();
  bytes_ += file->record_bytes() + sizeof(Read) + sizeof(ReadOrder);
}

}  // namespace sherwood
