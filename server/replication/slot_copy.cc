#include "server/replication/slot_copy.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/random_id.h"
#include "base/status.h"
#include "server/engine/replay.h"

namespace sherwood {
namespace {

// How long a slot whose rows could not be read waits to be copied again.
constexpr std::chrono::seconds kCopyAgainAfter{30};

absl::Status WhyClosed(const ClusterState& state,
                       const ClusterState::Placement& slot) {
  std::vector<std::string> awaited;
  bool has_one_up = false;
  for (const ClusterState::Copy& copy : slot.copies) {
    const ClusterState::Server& server = *state.Find(copy.server);
    has_one_up |= server.up;
    if (!server.up && server.has_disk()) awaited.push_back(server.address);
  }
  if (slot.copies.empty() || !state.IsLost(slot) ||
      (has_one_up && awaited.empty()))
    return absl::UnavailableError("some of the keys' slots are changing hands");
  if (awaited.empty())
    return absl::UnavailableError(
        "every copy of some slots was in the memory of servers that have left: "
        "unless they come back without a restart, restore a checkpoint");
  const std::string advice =
      absl::StrCat("start ", absl::StrJoin(awaited, " and "),
                   " again with its data directory");
  return absl::UnavailableError(
      has_one_up
          ? absl::StrCat(
                "some slots wait for a copy that may have more writes: ",
                advice, " or, if that is gone for good, run `sherwood abandon ",
                awaited[0], "`")
          : absl::StrCat("every copy of some slots is gone: ", advice,
                         ", or restore a checkpoint"));
}

}  // namespace

StoredTable* SlotCopy::Scratch::Find(uint64_t id) {
  auto [table, is_new] = tables.try_emplace(id);
  if (is_new) table->second = catalog.Find(id).value_or(nullptr);
  return table->second ? table->second->rows.get() : nullptr;
}

SlotCopy::SlotCopy(Context& context, uint32_t index)
    : context_(context),
      index_(index),
      slot_(context.shard.slot(index)),
      tail_(context.tail_bytes) {}

void SlotCopy::Assign(const ClusterState& state, bool recognized) {
  const ClusterState::Placement& placement = state.slots[index_];
  const ClusterState::Copy* own = placement.Of(context_.self);
  Role role = own == placement.copies.data() ? kPrimary : kSecondary;
  if (own == nullptr) {
    role = placement.learner.server == context_.self ? kLearner : kNone;
    if (role == kLearner) own = &placement.learner;
  }
  if (own != nullptr &&
      !(recognized && own->since >= state.Find(context_.self)->joined))
    role = kUnrecognized;
  const uint64_t since = own != nullptr ? own->since : 0;

  const MutexLock lock(mutex_);
  if (role != kPrimary || placement.term != term_) {
    slot_.Close(WhyClosed(state, placement));
    if (std::exchange(open_, false)) {
      for (const Catalog::Table& table : context_.shard.catalog().List())
        slot_.ForgetChanges(*table->rows);
    }
    peers_.clear();
  }
  if (role >= kSecondary) {
    contents_ = kStream;
  } else if (since != since_ && contents_ == kStream) {
    contents_ = kStale;
    tail_.DropThrough(UINT64_MAX);
  }
  // A damaged copy that is made the primary again is the best there is.
  if (role < kSecondary || (role == kPrimary && role_ != kPrimary))
    is_damaged_ = false;
  role_ = role;
  term_ = placement.term;
  since_ = since;
  electing_ = placement.electing;
  if (role == kPrimary) AssignPeers(placement);
}

void SlotCopy::AssignPeers(const ClusterState::Placement& placement) {
  std::vector<Peer> before = std::exchange(peers_, {});
  const auto add = [&](const ClusterState::Copy& copy,
                       bool in_sync) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const auto known = std::ranges::find(before, copy, &Peer::copy);
    peers_.push_back(known != before.end() ? std::move(*known) : Peer{copy});
    peers_.back().in_sync = in_sync;
  };
  for (const auto& copy : std::span(placement.copies).subspan(1))
    add(copy, true);
  if (placement.learner.server != 0) add(placement.learner, false);
  UpdateCommitted();
}

SlotCopy::Peer* SlotCopy::Find(uint64_t server) {
  const auto found = std::ranges::find_if(
      peers_, [&](const Peer& peer) { return peer.copy.server == server; });
  return found == peers_.end() ? nullptr : &*found;
}

std::optional<SlotCopy::Sent> SlotCopy::Gather(uint64_t server, Draft& draft) {
  MutexLock lock(mutex_);
  Peer* peer = Find(server);
  if (peer == nullptr || peer->stage == Peer::kFailed ||
      (electing_ && peer->stage != Peer::kAsking))
    return std::nullopt;
  Sent sent = {{index_, term_, peer->copy.since, Section::kRecords,
                peer->acknowledged, Floor(peer)}};
  Section& section = sent.section;
  if (peer->stage == Peer::kAsking) {
    if (!peer->in_sync && SteadyClock::now() < next_copy_) return std::nullopt;
    section.purpose = Section::kAsk;
    section.position = End().position;
    return sent;
  }

  const size_t first = draft.records.bytes.size();
  draft.records.PutArray<std::byte>(peer->reset);
  uint64_t through = UINT64_MAX;
  if (peer->stage == Peer::kCopying && draft.chunk_bytes_left > 0) {
    sent.walk = peer->walk;
    // The disk must hold up no other link, and no change of roles.
    lock.unlock();
    const absl::Status read = GatherChunks(draft, sent);
    lock.lock();
    peer = Find(server);
    const bool is_same_copy = peer != nullptr && section.term == term_ &&
                              section.since == peer->copy.since &&
                              peer->stage == Peer::kCopying;
    if (is_same_copy && !read.ok()) FailCopy(*peer, read);
    if (!is_same_copy || !read.ok()) {
      draft.records.bytes.resize(first);
      return std::nullopt;
    }
  } else if (!peer->comparisons.empty()) {
    std::tie(sent.digest, through) = DigestOf(context_.shard, index_);
  }
  section.position =
      tail_.Read(section.position, through, kBatchBytes, draft.records);
  if (section.position == through) section.purpose = Section::kDigest;
  section.bytes = static_cast<uint32_t>(draft.records.bytes.size() - first);
  if (section.bytes == 0 && section.purpose == Section::kRecords &&
      !sent.walk && peer->told_floor == section.floor)
    return std::nullopt;
  return sent;
}

// This advances the walk in `sent`.
absl::Status SlotCopy::GatherChunks(Draft& draft, Sent& sent) const {
  if (!sent.walk) return absl::OkStatus();
  SlotWalk& walk = *sent.walk;
  uint64_t& reached = sent.section.position;
  while (!walk.done() && draft.chunk_bytes_left > 0 &&
         draft.chunk_time_left.count() > 0) {
    SlotWalk further = walk;
    Encoder chunk;
    const auto start = SteadyClock::now();
    const absl::StatusOr<uint64_t> place =
        further.Read(context_.shard, index_, chunk);
    draft.chunk_time_left -= SteadyClock::now() - start;
    RETURN_IF_ERROR(place.status());
    reached = tail_.Read(reached, *place, kBatchBytes, draft.records);
    if (reached < *place) return absl::OkStatus();
    walk = std::move(further);
    draft.records.PutArray<std::byte>(chunk.bytes);
    draft.chunk_bytes_left -=
        std::min(draft.chunk_bytes_left, chunk.bytes.size());
  }
  if (walk.done()) sent.section.purpose = Section::kLastOfCopy;
  return absl::OkStatus();
}

void SlotCopy::FailCopy(Peer& peer, const absl::Status& why) {
  spdlog::error("cannot copy slot {} to another server: {}", index_,
                std::string(why.message()));
  peer.stage = Peer::kFailed;
  is_damaged_ |= absl::IsDataLoss(why);
  next_copy_ = SteadyClock::now() + kCopyAgainAfter;
  UpdateCommitted();
}

bool SlotCopy::Acknowledge(uint64_t server, const Sent& sent,
                           const Answer& answer, Bytes records) {
  const Section& section = sent.section;
  const MutexLock lock(mutex_);
  Peer* peer = Find(server);
  if (peer == nullptr || section.term != term_ ||
      section.since != peer->copy.since || answer.result == Answer::kNotYet)
    return false;
  bool follows = answer.result == Answer::kDone;
  if (follows && section.purpose != Section::kAsk) {
    peer->acknowledged = section.position;
    peer->told_floor = section.floor;
    peer->reset.clear();
    if (sent.walk) peer->walk = sent.walk;
  } else if (follows && !peer->in_sync) {
    BeginCopy(*peer);
  } else if (follows) {
    follows = Level(*peer, answer.end, records);
  }
  if (!follows) peer->stage = Peer::kFailed;
  if (peer->stage == Peer::kFailed || electing_) return true;

  if (section.purpose == Section::kDigest &&
      answer.digest.tables == sent.digest.tables) {
    for (Comparison& alike : std::exchange(peer->comparisons, {}))
      std::unique_ptr<Promise>(alike.release())
          ->set_value(answer.digest.rows == sent.digest.rows);
  }
  if (section.purpose == Section::kLastOfCopy) {
    peer->stage = Peer::kStreaming;
    // These are set in this order, so that no write past `must_have` is
    // committed without it.
    committed_ = std::min<uint64_t>(committed_, peer->acknowledged);
    peer->must_have = End().position;
  }
  UpdateCommitted();
  return !peer->in_sync &&
         peer->acknowledged >= peer->must_have.value_or(UINT64_MAX);
}

// Brings this copy level with a secondary that ends at `end`. Returns false if
// the two have too little of their streams left to meet.
bool SlotCopy::Level(Peer& peer, Mark end, Bytes records) {
  Scratch scratch = {context_.shard.catalog()};
  if (!records.empty() && (open_ || !Apply(records, 0, scratch).ok()))
    return false;
  const uint64_t own = End().position;
  // With records, there is more to ask for.
  if (end.position > own && !electing_) return !records.empty();
  peer.stage = end.position > own ? Peer::kAhead : Peer::kStreaming;
  peer.acknowledged = end.position;
  if (peer.stage == Peer::kAhead) return true;
  return slot_.WithHistory([&](const SlotHistory& h) { return h.Has(end); }) &&
         (end.position == own || tail_.Has(end.position + 1));
}

void SlotCopy::BeginCopy(Peer& peer) {
  Encoder reset;
  slot_.WithHistory([&](const SlotHistory& history) {
    keeps_tail_ = true;
    EncodeReset(index_, history, reset);
    peer.acknowledged = history.end().position;
  });
  peer.reset = std::move(reset.bytes);
  peer.walk.emplace(context_.shard.catalog().List());
  peer.stage = Peer::kCopying;
}

uint64_t SlotCopy::Floor(const Peer* except) const {
  uint64_t floor = UINT64_MAX;
  for (const Peer& peer : peers_) {
    if (&peer != except && peer.needs_tail())
      floor = std::min(floor, peer.acknowledged);
  }
  return floor;
}

void SlotCopy::UpdateCommitted() {
  uint64_t committed = UINT64_MAX;
  const uint64_t floor = Floor(nullptr);
  bool level = !electing_;
  for (const Peer& peer : peers_) {
    if (peer.counts()) committed = std::min(committed, peer.acknowledged);
    level &= !peer.in_sync || peer.stage == Peer::kStreaming;
  }
  committed_ = committed;
  keeps_tail_ = floor != UINT64_MAX;
  tail_.DropThrough(floor);
  if (level && !std::exchange(open_, true)) slot_.Open(RandomId());
}

std::vector<std::pair<uint64_t, std::future<std::optional<bool>>>>
SlotCopy::Compare() {
  const MutexLock lock(mutex_);
  std::vector<std::pair<uint64_t, std::future<std::optional<bool>>>> results;
  for (Peer& peer : peers_) {
    if (peer.in_sync)
      results.emplace_back(
          peer.copy.server,
          peer.comparisons.emplace_back(new Promise)->get_future());
  }
  return results;
}

void SlotCopy::StopCopyingTo(uint64_t server) {
  const MutexLock lock(mutex_);
  Peer* peer = Find(server);
  if (peer == nullptr || peer->stage != Peer::kCopying) return;
  peer->stage = Peer::kFailed;
  UpdateCommitted();
}

void SlotCopy::Amend(const Verdict& verdict, ClusterState& state) {
  ClusterState::Placement& placement = state.slots[index_];
  const MutexLock lock(mutex_);
  if (placement.term != term_) return;
  if (role_ == kLearner && contents_ == kEmpty && placement.copies.empty() &&
      placement.learner == ClusterState::Copy{context_.self, since_})
    placement = {{placement.learner}, state.epoch};
  if (role_ != kPrimary || verdict.is_cut_off || state.IsLost(placement) ||
      (placement.electing && !Elect(state.epoch, placement)))
    return;
  for (const Peer& peer : peers_) {
    // A learner that has not begun holds nothing up, and would be named again.
    if (peer.stage == Peer::kFailed || !state.Trusts(peer.copy) ||
        (peer.counts() && verdict.failing.contains(peer.copy.server))) {
      if (std::erase(placement.copies, peer.copy) > 0) placement.leaving = 0;
      if (placement.learner == peer.copy) placement.DropLearner();
    } else if (placement.learner == peer.copy &&
               peer.acknowledged >= peer.must_have.value_or(UINT64_MAX)) {
      placement.copies.push_back(std::exchange(placement.learner, {}));
    }
  }
  if (const auto* leaving = placement.Of(placement.leaving);
      open_ && leaving != nullptr && leaving->server != context_.self &&
      placement.learner.server == 0) {
    std::erase(placement.copies, ClusterState::Copy(*leaving));
    placement.leaving = 0;
  }
  if (is_damaged_ && open_ && placement.copies.size() > 1)
    placement.BeginTerm(state.epoch, 1);
}

// Returns whether this copy has won.
bool SlotCopy::Elect(uint64_t epoch, ClusterState::Placement& placement) const {
  if (std::ranges::count(peers_, Peer::kAsking, &Peer::stage) > 0) return false;
  const auto longest =
      std::ranges::max_element(peers_, {}, &Peer::acknowledged);
  placement.electing =
      longest != peers_.end() && longest->stage == Peer::kAhead;
  if (placement.electing)
    placement.BeginTerm(epoch, 1 + (longest - peers_.begin()));
  return !placement.electing;
}

Answer SlotCopy::Receive(const Section& section, Bytes records,
                         Scratch& scratch, Encoder& reply) {
  const MutexLock lock(mutex_);
  if ((role_ != kSecondary && role_ != kLearner) || section.term != term_ ||
      section.since != since_ || contents_ == kStale)
    return {Answer::kNotYet};
  if (is_damaged_) return {Answer::kFailed};
  if (section.purpose == Section::kAsk) {
    const size_t first = reply.bytes.size();
    tail_.Read(section.position, UINT64_MAX, kBatchBytes, reply);
    const auto bytes = static_cast<uint32_t>(reply.bytes.size() - first);
    // The reply is full.
    if (bytes == 0 && tail_.Has(section.position + 1)) return {Answer::kNotYet};
    return {Answer::kDone, End(), {}, bytes};
  }
  if (const absl::Status status = Apply(records, section.floor, scratch);
      !status.ok()) {
    spdlog::error("cannot copy slot {}: {}", index_,
                  std::string(status.message()));
    return {Answer::kFailed};
  }
  tail_.DropThrough(section.floor);
  Answer answer = {Answer::kDone};
  if (section.purpose == Section::kDigest) {
    const auto [digest, position] = DigestOf(context_.shard, index_);
    if (position != section.position) return {Answer::kNotYet};
    answer.digest = digest;
  }
  return answer;
}

absl::Status SlotCopy::Apply(Bytes records, uint64_t floor, Scratch& scratch) {
  const auto find = std::bind_front(&Scratch::Find, &scratch);
  LogRecord& record = scratch.record;
  for (Decoder in(records); !in.done();) {
    const Bytes rest = in.rest();
    record.Decode(in, find);
    if (!in.ok() || record.slot() != index_)
      return Invalid("a record makes no sense");
    const Bytes bytes = rest.first(rest.size() - in.rest().size());
    const bool is_mutation = record.purpose == LogRecord::kMutation;
    if (record.purpose == LogRecord::kReset) {
      if (std::exchange(contents_, kStream) == kStream) continue;
    } else if (contents_ != kStream) {
      return Invalid("the copy has not begun");
    } else if (record.mark.position + (is_mutation ? 0 : 1) <= End().position) {
      continue;
    }
    RETURN_IF_ERROR(Replay(context_.engine, record));
    if (is_mutation && record.mark.position > floor)
      tail_.Add(record.mark.position, bytes);
    if (context_.log != nullptr) context_.log->Append(bytes);
  }
  return absl::OkStatus();
}

bool SlotCopy::NeedsWipe() {
  const MutexLock lock(mutex_);
  return contents_ == kStale && role_ != kUnrecognized;
}

void SlotCopy::Wipe() {
  Log* log = context_.log;
  if (log != nullptr && log->failing()) return;
  const bool had_writes = End().epoch != 0;
  ResetSlot(context_.shard, index_);
  tail_.DropThrough(UINT64_MAX);
  if (log != nullptr && had_writes) {
    Encoder reset;
    EncodeReset(index_, {}, reset);
    log->Append(reset.bytes);
    // A slot that it takes as empty must be so after a restart too.
    if (!log->Flush().ok()) return;
  }
  const MutexLock lock(mutex_);
  contents_ = kEmpty;
}

Mark SlotCopy::End() const { return slot_.end(); }

}  // namespace sherwood
