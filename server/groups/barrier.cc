#include "server/groups/barrier.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "batch/key_plan.h"

namespace sherwood {
namespace {

// A slot forgets a writer after kRetryWindow.
constexpr auto kRecordLeaversEvery = kRetryWindow / 6;

std::string DescribeRate(std::optional<float> rate) {
  return rate ? ToString(*rate) : "the table's";
}

}  // namespace

Barrier::Barrier(Engine& engine, GroupResources& resources,
                 const Member& member)
    : engine_(engine),
      shard_(engine.shard()),
      resources_(resources),
      member_(member),
      writer_(Mix64(KeyOf(member.group) ^ Mix64(member.generation)) | 1),
      left_(member.size),
      arrived_(shard_.slot_count()) {
  FollowMap();
}

// Workers cut their pieces anew for a new map. Who has left comes with the
// slots.
void Barrier::FollowMap() {
  const auto before = std::exchange(assignment_, shard_.assignment());
  if (before != nullptr && before->map.epoch == assignment_->map.epoch) return;
  Dismiss(absl::UnavailableError("the cluster is changing"));
  for (const uint32_t slot : assignment_->own_slots) {
    shard_.slot(slot).WithHistory([&](const SlotHistory& history) {
      for (uint32_t worker = 0; worker < member_.size; ++worker) {
        if (history.seen_writes.Has(WriterFor(worker))) left_[worker] = true;
      }
    });
  }
  active_ = static_cast<uint32_t>(std::ranges::count(left_, false));
}

void Barrier::Push(uint32_t worker, StepPiece piece, const Done& done) {
  FollowMap();
  if (piece.map_epoch != assignment_->map.epoch)
    return done(absl::UnavailableError("the cluster is changing"));
  // The slots may have the step, or refuse it, whatever the group's state.
  Written known = AnswerFor(shard_, IdOf(piece), piece, absl::OkStatus());
  Held held = {.piece = std::move(piece), .done = done};
  absl::Status refusal;
  for (const auto& [slot, status] : known.failures) {
    refusal.Update(status);
    held.waiting.push_back(slot);
  }
  if (held.waiting.empty()) return done(known);
  if (refusal.ok()) refusal = Admit(worker, held);
  if (!refusal.ok())
    return done(AnswerFor(shard_, IdOf(held.piece), held.piece, refusal));

  for (const uint32_t slot : held.waiting) ++arrived_[slot];
  held_.emplace(worker, std::move(held));
  Advance();
}

absl::Status Barrier::Admit(uint32_t worker, Held& held) {
  const uint64_t step = held.piece.step;
  if (left_[worker])
    return absl::FailedPreconditionError(
        absl::StrCat("worker ", worker, " has left the group"));
  // No worker begins a step until the last is in every slot.
  if (step < step_ || (step > step_ && is_waiting())) {
    Break(absl::AbortedError(
        absl::StrCat("workers are at steps ", step, " and ", step_,
                     ", as when a server has lost a step")));
  }
  if (broken_.ok() && step > step_) {
    step_ = step;
    applied_slots_ = 0;
    rates_.clear();
  }
  if (broken_.ok()) {
    if (const absl::Status rates = CheckRates(worker, held.piece); !rates.ok())
      Break(rates);
  }
  RETURN_IF_ERROR(broken_);
  RETURN_IF_ERROR(DropEarlierTry(worker, held.piece));

  const size_t bytes = held.piece.bytes();
  held.grant =
      (IsNeededNow(held) ? resources_.needed : resources_.ahead).Take(bytes);
  if (held.grant != nullptr) return absl::OkStatus();
  return absl::UnavailableError(
      "the server is overloaded: pushes that wait for their groups fill their "
      "share of its memory");
}

absl::Status Barrier::CheckRates(uint32_t worker, const StepPiece& piece) {
  for (const StepPiece::Part& part : piece.parts) {
    const Rate first =
        rates_.try_emplace(part.table_id, Rate{worker, part.learning_rate})
            .first->second;
    if (first.value == part.learning_rate) continue;
    return Invalid("in step ", step_, ", worker ", first.worker,
                   "'s learning rate is ", DescribeRate(first.value),
                   ", and worker ", worker, "'s is ",
                   DescribeRate(part.learning_rate));
  }
  return absl::OkStatus();
}

absl::Status Barrier::DropEarlierTry(uint32_t worker, const StepPiece& piece) {
  for (auto [entry, end] = held_.equal_range(worker); entry != end; ++entry) {
    const Held& other = entry->second;
    if (other.piece.slots.back() < piece.slots.front() ||
        piece.slots.back() < other.piece.slots.front())
      continue;
    if (other.piece.slots != piece.slots)
      return Invalid("the worker's pieces overlap");
    for (const uint32_t slot : other.waiting) --arrived_[slot];
    other.done(absl::UnknownError("the piece has been sent again"));
    held_.erase(entry);
    break;
  }
  return absl::OkStatus();
}

bool Barrier::IsNeededNow(const Held& held) {
  const Now now = shard_.now();
  for (const uint32_t slot : assignment_->own_slots) {
    if (slot == held.piece.slots.front()) break;
    if (!shard_.slot(slot)
             .Recall(IdOf(held.piece), now, {})
             .value_or(std::nullopt))
      return false;
  }
  return true;
}

// Applies the step to the slots that have all their pieces.
void Barrier::Advance() {
  const auto is_ready = [&](uint32_t slot) {
    return active_ > 0 && arrived_[slot] == active_;
  };
  std::vector<uint32_t> ready;
  std::ranges::copy_if(assignment_->own_slots, std::back_inserter(ready),
                       is_ready);
  if (ready.empty()) return;

  std::vector<const StepPiece*> pieces;
  WriteId id = {writer_, shard_.now_us(), step_};
  for (auto& [worker, held] : held_) {
    if (std::erase_if(held.waiting, is_ready) == 0) continue;
    pieces.push_back(&held.piece);
    id.sequence = std::max(id.sequence, held.piece.sequence);
  }
  for (const uint32_t slot : ready) arrived_[slot] = 0;
  const float scale = member_.sums ? 1 : 1 / static_cast<float>(member_.size);
  const absl::Status applied = ApplyStep(engine_, id, pieces, ready, scale);
  if (shard_.is_elastic() && absl::IsUnavailable(applied))
    return Dismiss(applied);
  if (!applied.ok())
    return Break(absl::AbortedError(
        absl::StrCat("step ", step_, " failed: ", applied.message())));

  applied_slots_ += ready.size();
  if (applied_slots_ == assignment_->own_slots.size()) ++resources_.steps;
  std::erase_if(held_, [&](const auto& entry) {
    const Held& held = entry.second;
    if (held.waiting.empty())
      held.done(AnswerFor(shard_, IdOf(held.piece), held.piece,
                          absl::AbortedError("the step has been forgotten")));
    return held.waiting.empty();
  });
}

absl::Status Barrier::Leave(uint32_t worker, uint64_t last_step) {
  FollowMap();
  if (left_[worker]) return RecordLeaving(worker);  // The slots may be others.
  if (held_.contains(worker) || (step_ > 0 && step_ - 1 > last_step))
    return absl::FailedPreconditionError(
        absl::StrCat("worker ", worker, " cannot leave after step ", last_step,
                     ": it has pushed a later one"));
  RETURN_IF_ERROR(RecordLeaving(worker));
  left_[worker] = true;
  --active_;
  Advance();
  return absl::OkStatus();
}

absl::Status Barrier::RecordLeaving(uint32_t worker) {
  last_sequence_ = std::max(last_sequence_ + 1, shard_.now_us());
  const Written written =
      engine_.Write(WriteKind::kPush, {WriterFor(worker), last_sequence_}, {},
                    Batch{KeyPlan({}, shard_.slot_count()).routed()}, {},
                    assignment_->own_slots);
  return written.FirstFailure();
}

void Barrier::Tick(SteadyClock::time_point now) {
  FollowMap();
  if (std::ranges::any_of(held_, [&](const auto& entry) {
        return entry.second.piece.deadline <= now;
      })) {
    Break(absl::DeadlineExceededError(absl::StrCat(
        "step ", step_, " timed out waiting for ", NameWorkers(Missing()))));
  }
  if (now < next_record_ || !broken_.ok()) return;
  next_record_ = now + kRecordLeaversEvery;
  for (uint32_t worker = 0; worker < member_.size; ++worker) {
    if (left_[worker]) RecordLeaving(worker).IgnoreError();
  }
}

void Barrier::Break(const absl::Status& cause) {
  if (!broken_.ok()) return;
  broken_ =
      Within(absl::StrCat("group '", member_.group, "' is broken"), cause);
  ++resources_.breaks;
  spdlog::warn(std::string(broken_.message()));
  Dismiss(broken_);
}

void Barrier::Dismiss(const absl::Status& status) {
  std::ranges::fill(arrived_, 0);
  for (const auto& [worker, held] : std::exchange(held_, {}))
    held.done(AnswerFor(shard_, IdOf(held.piece), held.piece, status));
}

// The missing workers are those of the lowest slot that waits, since later
// pieces may be held up by it.
std::vector<uint32_t> Barrier::Missing() const {
  if (held_.empty()) return {};
  uint32_t lowest = UINT32_MAX;
  for (const auto& [worker, held] : held_)
    lowest = std::min(lowest, held.waiting.front());
  std::vector<bool> present = left_;
  for (const auto& [worker, held] : held_) {
    if (held.waiting.front() == lowest) present[worker] = true;
  }
  std::vector<uint32_t> missing;
  for (uint32_t worker = 0; worker < member_.size; ++worker) {
    if (!present[worker]) missing.push_back(worker);
  }
  return missing;
}

Barrier::State Barrier::state() const {
  State state = {member_, step_, {}, Missing(), broken_};
  for (uint32_t worker = 0; worker < member_.size; ++worker) {
    if (left_[worker]) state.left.push_back(worker);
  }
  return state;
}

}  // namespace sherwood
