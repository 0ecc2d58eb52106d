#include "server/cluster/link.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/random_id.h"
#include "base/sleep.h"
#include "base/status.h"

namespace sherwood {
namespace {

constexpr std::chrono::milliseconds kHeartbeat{250};
constexpr std::chrono::milliseconds kAskAgain{20};
constexpr std::chrono::seconds kLinkTimeout{3};
constexpr std::chrono::seconds kSilence{2};
// A batch has at most this much of copied rows, since writes wait behind them.
constexpr size_t kChunkBytesInBatch = 512 << 10;

}  // namespace

Envelope LinkContext::EnvelopeFor(uint64_t life, uint64_t other_epoch) const {
  const SharedState state = host.state();
  return {life, host.adopted_epoch(), spiller.IsOutOfRoom(),
          state->epoch > other_epoch ? state : nullptr};
}

absl::Status LinkContext::Accept(const Envelope& envelope,
                                 uint64_t life) const {
  if (envelope.life != life)
    return absl::FailedPreconditionError("another process has the address");
  return envelope.news != nullptr ? host.Adopt(envelope.news)
                                  : absl::OkStatus();
}

Link::Link(LinkContext& context, ClusterState::Server peer)
    : context_(context),
      peer_(std::move(peer)),
      thread_(std::bind_front(&Link::Run, this)) {}

std::optional<SteadyClock::time_point> Link::answered() const {
  const SteadyClock::time_point time = answered_;
  return time != SteadyClock::time_point::min() ? std::optional(time)
                                                : std::nullopt;
}

void Link::Run(const std::stop_token& stop) {
  SteadyClock::time_point next_heartbeat;
  std::shared_ptr<Replication::Outgoing> batch;
  while (!stop.stop_requested()) {
    const uint64_t news = context_.replication.news();
    const auto now = SteadyClock::now();
    const SteadyClock::time_point next_chunk = context_.next_chunk;
    const size_t allowed = now >= next_chunk ? kChunkBytesInBatch : 0;
    // The batch is reused, since new memory would cost a fault for each page,
    // unless gRPC still holds it.
    if (batch.use_count() != 1)
      batch = std::make_shared<Replication::Outgoing>();
    context_.replication.Gather(peer_.id, allowed, first_slot_, *batch);
    first_slot_ = batch->next_slot.value_or(0);
    if (const size_t bytes = allowed - batch->draft.chunk_bytes_left) {
      const std::chrono::microseconds cost(
          bytes * 1'000'000 / context_.options.move_bytes_per_second);
      for (auto due = next_chunk; !context_.next_chunk.compare_exchange_weak(
               due, std::max(due, now) + cost);) {
      }
      context_.moved_bytes += bytes;
    }
    auto wake =
        allowed > 0 ? next_heartbeat : std::min(next_heartbeat, next_chunk);
    if (batch->is_urgent() || now >= next_heartbeat ||
        peer_epoch_ < context_.host.adopted_epoch()) {
      const absl::StatusOr<bool> moved_on = Send(batch, stop);
      next_heartbeat = SteadyClock::now() + kHeartbeat;
      if (!moved_on.ok() && !stop.stop_requested()) {
        NoteFailure(moved_on.status());
        Sleep(stop, 5 * kAskAgain);
      }
      if (!moved_on.ok() || (*moved_on && batch->may_have_more())) continue;
      wake = SteadyClock::now() + kAskAgain;
      if (!batch->is_urgent()) batch = nullptr;  // It is idle.
    }
    context_.replication.AwaitNews(news, wake, stop);
  }
}

absl::StatusOr<bool> Link::Send(
    const std::shared_ptr<Replication::Outgoing>& batch,
    const std::stop_token& stop) {
  const auto sent = SteadyClock::now();
  // The state is read after the records, so it has every table that they name.
  ASSIGN_OR_RETURN(const Rope reply,
                   Call(context_.EnvelopeFor(peer_.life, peer_epoch_)
                            .Seal(batch->ToSend(), batch),
                        stop));
  const PooledArray<std::byte> message = reply.ToArray<std::byte>();
  ASSIGN_OR_RETURN(const auto opened, Envelope::Open<Answer>(message.span()));
  const auto& [envelope, answers] = opened;
  RETURN_IF_ERROR(context_.Accept(envelope, peer_.life));
  peer_epoch_ = envelope.epoch;
  short_ = envelope.is_short_of_memory;
  failing_since_.reset();
  answered_ = sent;
  if (silent_.exchange(false)) spdlog::info("{} answers again", peer_.address);
  if (context_.replication.Acknowledge(peer_.id, *batch, answers))
    context_.host.WantChange();
  return std::ranges::count(answers.parts, Answer::kDone, &Answer::result) > 0;
}

absl::StatusOr<Rope> Link::Call(const Rope& batch,
                                const std::stop_token& stop) {
  if (channel_ == nullptr) {
    ASSIGN_OR_RETURN(const auto identity,
                     internal::Identity::Load(context_.options.to_peers));
    channel_ = std::make_unique<internal::Channel>(peer_.address, identity);
  }
  Fragment fragment = {context_.shard.process_id(),
                       batch.size() > kMaxBulkBytes ? RandomId() : 0, 0,
                       batch.size()};
  while (true) {
    const Rope payload =
        batch.Slice(fragment.offset,
                    std::min(kMaxBulkBytes, batch.size() - fragment.offset));
    absl::StatusOr<Rope> reply =
        CallOnce(*channel_, kReplicateMethod, fragment.Before(payload),
                 SteadyClock::now() + kLinkTimeout, stop);
    fragment.offset += payload.size();
    if (!reply.ok() || fragment.offset == batch.size()) return reply;
  }
}

// The first failure may be this server's own pause, so it counts for nothing.
void Link::NoteFailure(const absl::Status& status) {
  channel_ = nullptr;  // Its credentials may have been renewed.
  const auto now = SteadyClock::now();
  if (!failing_since_) failing_since_ = now;
  if (now - *failing_since_ < kSilence || silent_.exchange(true)) return;
  spdlog::warn("cannot reach the server at {}: {}", peer_.address,
               std::string(status.message()));
  context_.host.WantChange();
}

}  // namespace sherwood
