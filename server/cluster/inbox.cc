#include "server/cluster/inbox.h"

#include <algorithm>

#include "base/status.h"

namespace sherwood {
namespace {

constexpr std::chrono::seconds kForgetSenderAfter{10};
constexpr uint64_t kMostAssembledBytes = uint64_t{1} << 32;

}  // namespace

Service Inbox::AsService() {
  const auto handler = [this](const Rope& request, const Respond& respond) {
    const absl::StatusOr<Rope> reply = Replicate(request);
    if (!reply.ok()) return respond(reply);
    context_.durability.Commit([respond, reply](const absl::Status& committed) {
      respond(committed.ok() ? reply : AfterCommit(committed));
    });
  };
  return {{kReplicateMethod, {Role::kWriter, handler}}};
}

std::optional<SteadyClock::time_point> Inbox::LastCallOf(uint64_t life) const {
  const MutexLock lock(mutex_);
  const auto found = senders_.find(life);
  return found != senders_.end() ? std::optional(found->second.called)
                                 : std::nullopt;
}

absl::StatusOr<Rope> Inbox::Replicate(const Rope& request) {
  ASSIGN_OR_RETURN(const std::optional<Rope> whole, Assemble(request));
  if (!whole) return Rope();
  const PooledArray<std::byte> message = whole->ToArray<std::byte>();
  ASSIGN_OR_RETURN(const auto opened, Envelope::Open<Section>(message.span()));
  const auto& [envelope, batch] = opened;
  const uint64_t life = context_.shard.process_id();
  RETURN_IF_ERROR(context_.Accept(envelope, life));

  const auto records = std::make_shared<Encoder>();
  const bool has_disk = batch.records.empty() ||
                        context_.durability.HasDiskFor(batch.records.size());
  ASSIGN_OR_RETURN(const auto answers,
                   context_.replication.Receive(batch, has_disk, *records));
  // Other copies may now be removed, so this one must outlast a power loss.
  if (std::ranges::count(batch.parts, Section::kLastOfCopy, &Section::purpose))
    RETURN_IF_ERROR(context_.durability.Persist({}));
  Envelope reply = context_.EnvelopeFor(life, envelope.epoch);
  // The state may not fit beside records, and can come with the next answer.
  if (!answers.records.empty()) reply.news = nullptr;
  return reply.Seal(answers, records);
}

absl::StatusOr<std::optional<Rope>> Inbox::Assemble(const Rope& request) {
  ASSIGN_OR_RETURN(const Fragment fragment, Fragment::Of(request));
  const Rope payload =
      request.Slice(Fragment::kBytes, request.size() - Fragment::kBytes);
  const auto now = SteadyClock::now();
  const MutexLock lock(mutex_);
  std::erase_if(senders_, [&](const auto& entry) {
    return now > entry.second.called + kForgetSenderAfter;
  });
  Sender& sender = senders_[fragment.sender];
  sender.called = now;
  if (fragment.offset == 0) sender = {now, fragment.batch};
  if (fragment.batch != sender.batch ||
      fragment.offset != sender.received.size() ||
      fragment.total > kMostAssembledBytes ||
      fragment.offset + payload.size() > fragment.total)
    return absl::AbortedError("a part of the batch is missing");
  if (fragment.offset + payload.size() == fragment.total) {
    sender.received.Append(payload);
    return std::exchange(sender.received, {});
  }
  // gRPC would count its own buffers against the memory for requests.
  const auto copy = std::make_shared<const PooledArray<std::byte>>(
      payload.ToArray<std::byte>());
  sender.received.Append(copy->span(), copy);
  return std::nullopt;
}

}  // namespace sherwood
