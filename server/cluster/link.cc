#include "server/cluster/link.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "core/sleep.h"
#include "core/status.h"

namespace sherwood {
namespace {

// Its messages are ours, and not protobuf's.
constexpr char kReplicate[] = "/sherwood.peers.v1.Peers/Replicate";

constexpr std::chrono::milliseconds kHeartbeat{250};
constexpr std::chrono::milliseconds kAskAgain{20};
constexpr std::chrono::seconds kLinkTimeout{3};
constexpr std::chrono::seconds kSilence{2};
// Writes wait behind this much.
constexpr size_t kChunkBytesInBatch = 512 << 10;

// What both directions start with.
struct Envelope {
  // With the state, if the other side's epoch is earlier.
  static Encoder Begin(const LinkContext& context, uint64_t life,
                       uint64_t other_epoch) {
    const auto state = context.host.state();
    Encoder out;
    out.Put(kFormatVersion);
    out.Put(life);
    out.Put(context.host.adopted_epoch());
    out.Put(context.shard.memory().is_short_here());
    const std::vector<std::byte> news =
        state->epoch > other_epoch ? state->Encode() : std::vector<std::byte>();
    out.PutCount(news.size());
    out.PutArray<std::byte>(news);
    return out;
  }

  // Adopts the state that it has.
  template <typename Part>
  absl::StatusOr<Parts<Part>> Open(LinkHost& host, uint64_t life,
                                   Bytes message) {
    Decoder in(message);
    if (in.GetVersion() != kFormatVersion)
      return absl::FailedPreconditionError(absl::StrCat(
          "the servers are of different versions: one takes only batches of "
          "format version ",
          kFormatVersion));
    const bool fits = in.Get<uint64_t>() == life;
    epoch = in.Get<uint64_t>();
    is_short = in.GetBool();
    const Bytes news = in.GetArray<std::byte>(in.GetCount(1));
    Parts<Part> parts = Parts<Part>::Decode(in);
    if (!in.ok()) return Invalid("the batch makes no sense");
    if (!fits)
      return absl::FailedPreconditionError("another process has the address");
    if (!news.empty()) RETURN_IF_ERROR(host.Adopt(news));
    return parts;
  }

  uint64_t epoch = 0;
  bool is_short = false;
};

template <typename Part>
Rope Seal(Encoder head, const Parts<Part>& parts, const Rope::Owner& owner) {
  parts.EncodeHead(head);
  const auto kept = std::make_shared<const Encoder>(std::move(head));
  Rope message;
  message.Append(std::span(kept->bytes), kept);
  message.Append(parts.records, owner);
  return message;
}

absl::StatusOr<Rope> Replicate(LinkContext& context, const Rope& request) {
  const uint64_t life = context.shard.process_id();
  const PooledArray<std::byte> message = request.ToArray<std::byte>();
  Envelope envelope;
  ASSIGN_OR_RETURN(const auto batch,
                   envelope.Open<Section>(context.host, life, message.span()));
  const auto records = std::make_shared<Encoder>();
  const bool has_disk = batch.records.empty() ||
                        context.durability.HasDiskFor(batch.records.size());
  ASSIGN_OR_RETURN(const auto answers,
                   context.replication.Receive(batch, has_disk, *records));
  // Other copies may now be removed, so this one must outlast a power loss.
  if (std::ranges::count(batch.parts, Section::kLastOfCopy, &Section::purpose))
    RETURN_IF_ERROR(context.durability.Persist({}));
  return Seal(Envelope::Begin(context, life, envelope.epoch), answers, records);
}

}  // namespace

Link::Link(LinkContext& context, ClusterState::Server peer)
    : context_(context),
      peer_(std::move(peer)),
      thread_(std::bind_front(&Link::Run, this)) {}

void Link::Run(const std::stop_token& stop) {
  SteadyClock::time_point next_heartbeat;
  std::shared_ptr<Replication::Outgoing> batch;
  while (!stop.stop_requested()) {
    const uint64_t news = context_.replication.news();
    const auto now = SteadyClock::now();
    const SteadyClock::time_point next_chunk = context_.next_chunk;
    const size_t allowed = now >= next_chunk ? kChunkBytesInBatch : 0;
    // New memory would cost a fault for each page. gRPC may still hold the
    // last.
    if (batch.use_count() != 1)
      batch = std::make_shared<Replication::Outgoing>();
    context_.replication.Gather(peer_.id, allowed, *batch);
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
      if (!moved_on.ok()) {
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
  if (channel_ == nullptr) {
    ASSIGN_OR_RETURN(const auto identity,
                     internal::Identity::Load(context_.options.to_peers));
    channel_ = std::make_unique<internal::Channel>(peer_.address, identity);
  }
  // The state is read after the records, so it has every table that they name.
  const Rope request = Seal(Envelope::Begin(context_, peer_.life, peer_epoch_),
                            batch->ToSend(), batch);
  ASSIGN_OR_RETURN(const Rope reply,
                   internal::CallOnce(*channel_, kReplicate, request,
                                      SteadyClock::now() + kLinkTimeout, stop));
  const PooledArray<std::byte> message = reply.ToArray<std::byte>();
  Envelope envelope;
  ASSIGN_OR_RETURN(
      const auto answers,
      envelope.Open<Answer>(context_.host, peer_.life, message.span()));
  peer_epoch_ = envelope.epoch;
  short_ = envelope.is_short;
  failing_since_.reset();
  answered_ = true;
  if (silent_.exchange(false)) spdlog::info("{} answers again", peer_.address);
  if (context_.replication.Acknowledge(peer_.id, *batch, answers))
    context_.host.WantChange();
  return std::ranges::count(answers.parts, Answer::kDone, &Answer::result) > 0;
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

Service PeersService(LinkContext& context) {
  const auto handler = [&context](const Rope& request, const Respond& respond) {
    const absl::StatusOr<Rope> reply = Replicate(context, request);
    if (!reply.ok()) return respond(reply);
    context.durability.Commit([respond, reply](const absl::Status& committed) {
      respond(committed.ok() ? reply : AfterCommit(committed));
    });
  };
  return {{kReplicate, {Role::kWriter, handler}}};
}

}  // namespace sherwood
