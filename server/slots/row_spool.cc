#include "server/slots/row_spool.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace sherwood {

RowSpool::RowSpool(RowsWriter& writer, Limits limits, OnStall on_stall)
    : writer_(writer),
      sorter_(writer, limits.sorted_bytes),
      most_bytes_(limits.most_bytes),
      on_stall_(std::move(on_stall)),
      thread_(std::bind_front(&RowSpool::Drain, this)) {}

void RowSpool::Preserve(uint32_t tag, KeyState key_state, Key key, Bytes row) {
  MutexLock lock(mutex_);
  if (!AwaitRoom(lock)) return;
  filling_.batches[{tag, key_state}].Add(key, row);
  NoteAdded(sizeof(Key) + row.size());
}

void RowSpool::PreserveIndex(uint32_t tag, uint32_t slot,
                             ColdIndex::Entries entries) {
  MutexLock lock(mutex_);
  if (!AwaitRoom(lock)) return;
  filling_.runs[tag].Add(slot, entries);
  NoteAdded(entries.size_bytes());
}

bool RowSpool::AwaitRoom(MutexLock& lock) {
  while (status_.ok() && waiting_bytes_ > most_bytes_) {
    if (drained_.WaitUntil(lock, SteadyClock::now() + kPatience) ||
        !on_stall_ || waiting_bytes_ <= most_bytes_)
      continue;
    GiveUpLocked(absl::AbortedError(
        absl::StrCat("its disk took nothing for ", kPatience.count(),
                     " s, and writes were waiting for it")));
    on_stall_(status_);
  }
  return status_.ok();
}

void RowSpool::NoteAdded(size_t bytes) {
  filling_.bytes += bytes;
  if (filling_.bytes >= kRowsFrameBytes) Seal();
}

void RowSpool::Seal() {
  waiting_bytes_ += filling_.bytes;
  full_.push_back(std::exchange(filling_, {}));
  has_full_.notify_one();
}

void RowSpool::GiveUp(const absl::Status& why) {
  const MutexLock lock(mutex_);
  GiveUpLocked(why);
}

absl::Status RowSpool::status() {
  const MutexLock lock(mutex_);
  return status_;
}

absl::Status RowSpool::Finish() {
  MutexLock lock(mutex_);
  if (filling_.bytes > 0) Seal();
  while (status_.ok() && waiting_bytes_ > 0)
    drained_.WaitUntil(lock, SteadyClock::time_point::max());
  RETURN_IF_ERROR(status_);
  lock.unlock();
  return sorter_.Flush();
}

void RowSpool::Drain(const std::stop_token& stop) {
  MutexLock lock(mutex_);
  while (has_full_.wait(lock, stop,
                        [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
                          return !full_.empty();
                        })) {
    const Bundle bundle = std::move(full_.front());
    full_.pop_front();
    lock.unlock();
    absl::Status written;
    for (const auto& [of, batch] : bundle.batches)
      written.Update(sorter_.Add(of.first, of.second, batch));
    for (const auto& [tag, runs] : bundle.runs)
      written.Update(writer_.AddColdIndex(tag, runs));
    lock.lock();
    waiting_bytes_ -= bundle.bytes;
    if (!written.ok()) GiveUpLocked(written);
    drained_.NotifyAll();
  }
}

void RowSpool::GiveUpLocked(const absl::Status& why) {
  status_.Update(why);
  filling_ = {};
  full_.clear();
  drained_.NotifyAll();
}

}  // namespace sherwood
