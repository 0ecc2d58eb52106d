#include "server/replication/replication.h"

#include <algorithm>

#include "base/status.h"
#include "server/engine/replay.h"

namespace sherwood {
namespace {

// Writes wait while a batch's chunks are read, which may be from a disk.
constexpr std::chrono::milliseconds kChunkTimeInBatch{20};

SlotAssignment AssignmentOf(const ClusterState& state, uint64_t self,
                            bool recognized) {
  SlotAssignment assignment = {state.Map(), SlotAssignment::kNoIndex};
  const auto shards = state.Shards();
  for (uint32_t i = 0; recognized && i < shards.size(); ++i) {
    if (shards[i]->id == self) assignment.index = i;
  }
  for (uint32_t slot = 0; slot < state.slots.size(); ++slot) {
    if (state.slots[slot].IsOn(self)) assignment.held_slots.push_back(slot);
    if (state.IsLost(state.slots[slot])) {
      assignment.lost_slots.push_back(slot);
    } else if (assignment.Owns(slot)) {
      assignment.own_slots.push_back(slot);
    }
  }
  return assignment;
}

}  // namespace

bool Replication::Outgoing::is_urgent() const {
  return next_slot || std::ranges::any_of(sent, [](const SlotCopy::Sent& each) {
           return each.section.bytes > 0 ||
                  each.section.purpose != Section::kRecords;
         });
}

bool Replication::Outgoing::may_have_more() const {
  return next_slot || draft.records.bytes.size() >= kBatchBytes / 2 ||
         std::ranges::any_of(sent, [](const SlotCopy::Sent& each) {
           return each.walk || each.section.purpose != Section::kRecords;
         });
}

Parts<Section> Replication::Outgoing::ToSend() const {
  Parts<Section> batch = {.records = draft.records.bytes};
  for (const SlotCopy::Sent& each : sent) batch.parts.push_back(each.section);
  return batch;
}

Replication::Replication(Engine& engine, Log* log, uint64_t self,
                         size_t most_tail_bytes)
    : context_{engine, engine.shard(), log, self},
      most_tail_bytes_(most_tail_bytes) {
  Shard& shard = engine.shard();
  for (uint32_t slot = 0; slot < shard.slot_count(); ++slot)
    copies_.emplace_back(context_, slot);
  shard.set_journal(this);
}

absl::Status Replication::Adopt(const ClusterState& state) {
  Shard& shard = context_.shard;
  RETURN_IF_ERROR(shard.catalog().Follow(state.tables));
  // The epoch is set before any slot changes hands, and the shard's map only
  // after all have.
  {
    const MutexLock lock(mutex_);
    map_epoch_ = state.map_epoch;
  }
  const ClusterState::Server* self = state.Find(context_.self);
  const bool recognized = self != nullptr && self->life == shard.process_id();
  for (SlotCopy& copy : copies_) copy.Assign(state, recognized);
  shard.set_assignment(AssignmentOf(state, context_.self, recognized));
  Announce();
  Release();
  return absl::OkStatus();
}

bool Replication::Wants(uint32_t slot) {
  return context_.log != nullptr || copies_[slot].tail() != nullptr;
}

void Replication::Append(uint32_t slot, uint64_t position, Bytes record) {
  if (context_.log != nullptr) context_.log->Append(record);
  if (Tail* tail = copies_[slot].tail()) tail->Add(position, record);
}

void Replication::FlushIfFull() {
  if (context_.log != nullptr) context_.log->FlushIfFull();
}

absl::Status Replication::CheckRoom() const {
  if (context_.tail_bytes <= most_tail_bytes_) return absl::OkStatus();
  return absl::UnavailableError(
      "the server is overloaded: other copies are not keeping up with it");
}

void Replication::Commit(uint64_t map_epoch, std::vector<SlotMark> marks,
                         Committed committed) {
  {
    const MutexLock lock(mutex_);
    waiters_.push_back({map_epoch, std::move(marks), std::move(committed)});
  }
  Release();
}

void Replication::Stop() {
  {
    const MutexLock lock(mutex_);
    stopped_ = true;
  }
  Release();
}

void Replication::Release() {
  std::vector<std::pair<Committed, bool>> ended;
  {
    const MutexLock lock(mutex_);
    const uint64_t current = stopped_ ? 0 : map_epoch_;
    std::erase_if(waiters_, [&](Waiter& waiter) {
      while (!waiter.marks.empty() &&
             copies_[waiter.marks.back().slot].committed() >=
                 waiter.marks.back().mark.position)
        waiter.marks.pop_back();
      const bool is_current = waiter.map_epoch == current;
      if (is_current && !waiter.marks.empty()) return false;
      ended.emplace_back(std::move(waiter.committed), is_current);
      return true;
    });
  }
  for (const auto& [committed, is_current] : ended)
    committed(is_current ? absl::OkStatus()
                         : absl::UnavailableError(
                               "the cluster changed before every copy had it"));
}

void Replication::Gather(uint64_t server, size_t chunk_bytes,
                         uint32_t first_slot, Outgoing& batch) {
  batch.sent.clear();
  batch.draft.records.bytes.clear();
  batch.draft.chunk_bytes_left = chunk_bytes;
  batch.draft.chunk_time_left = kChunkTimeInBatch;
  batch.next_slot.reset();
  for (size_t i = 0; i < copies_.size(); ++i) {
    const auto slot = static_cast<uint32_t>((first_slot + i) % copies_.size());
    if (batch.sent.size() == kBatchSections ||
        batch.draft.records.bytes.size() >= kBatchBytes) {
      batch.next_slot = slot;
      return;
    }
    if (auto sent = copies_[slot].Gather(server, batch.draft))
      batch.sent.push_back(*std::move(sent));
  }
}

bool Replication::Acknowledge(uint64_t server, const Outgoing& batch,
                              const Parts<Answer>& answers) {
  bool needs_change = false;
  Bytes records = answers.records;
  for (size_t i = 0; i < batch.sent.size() && i < answers.parts.size(); ++i) {
    const Answer& answer = answers.parts[i];
    needs_change |= copies_[batch.sent[i].section.slot].Acknowledge(
        server, batch.sent[i], answer, records.first(answer.bytes));
    records = records.subspan(answer.bytes);
  }
  // The other secondaries may lack what this one had more.
  if (!answers.records.empty()) Announce();
  Release();
  return needs_change;
}

absl::StatusOr<Parts<Answer>> Replication::Receive(const Parts<Section>& batch,
                                                   bool has_disk,
                                                   Encoder& reply) {
  Parts<Answer> answers;
  SlotCopy::Scratch scratch = {context_.shard.catalog()};
  Bytes records = batch.records;
  size_t unwarmed_bytes = records.size();
  for (const Section& section : batch.parts) {
    if (section.slot >= copies_.size())
      return Invalid("there is no slot ", section.slot);
    const bool must_wait =
        section.bytes > 0 && (!has_disk || context_.engine.spiller().IsStuck());
    while (!must_wait && unwarmed_bytes > records.size() - section.bytes) {
      ASSIGN_OR_RETURN(
          unwarmed_bytes,
          WarmRows(
              context_.engine,
              Decoder(records.last(std::min(unwarmed_bytes, records.size()))),
              std::bind_front(&SlotCopy::Scratch::Find, &scratch)));
    }
    answers.parts.push_back(
        must_wait ? Answer{Answer::kNotYet}
                  : copies_[section.slot].Receive(
                        section, records.first(section.bytes), scratch, reply));
    records = records.subspan(section.bytes);
  }
  answers.records = reply.bytes;
  return answers;
}

uint64_t Replication::news() const {
  const MutexLock lock(mutex_);
  return news_;
}

void Replication::AwaitNews(uint64_t known, SteadyClock::time_point deadline,
                            const std::stop_token& stop) {
  MutexLock lock(mutex_);
  announced_.WaitUntil(
      lock, deadline, stop,
      [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return news_ != known; });
}

void Replication::Announce() {
  {
    const MutexLock lock(mutex_);
    ++news_;
  }
  announced_.NotifyAll();
}

}  // namespace sherwood
