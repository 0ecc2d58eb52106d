#include "server/cluster/envelope.h"

#include "base/status.h"

namespace sherwood {
namespace {

Rope RopeOf(Encoder encoder) {
  const auto kept = std::make_shared<const Encoder>(std::move(encoder));
  Rope rope;
  rope.Append(std::span(kept->bytes), kept);
  return rope;
}

absl::Status CheckVersion(Decoder& in) {
  if (in.GetVersion() == kFormatVersion) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "the servers are of different versions: one takes only batches of "
      "format version ",
      kFormatVersion));
}

}  // namespace

Rope Fragment::Before(const Rope& payload) const {
  Encoder out;
  out.Put(kFormatVersion);
  out.Align();
  for (const uint64_t number : {sender, batch, offset, total}) out.Put(number);
  Rope request = RopeOf(std::move(out));
  request.Append(payload);
  return request;
}

absl::StatusOr<Fragment> Fragment::Of(const Rope& request) {
  const PooledArray<std::byte> head =
      request.Slice(0, std::min(kBytes, request.size())).ToArray<std::byte>();
  Decoder in(head.span());
  RETURN_IF_ERROR(CheckVersion(in));
  in.Align();
  const Fragment fragment = {in.Get<uint64_t>(), in.Get<uint64_t>(),
                             in.Get<uint64_t>(), in.Get<uint64_t>()};
  if (!in.ok()) return Invalid("the batch makes no sense");
  return fragment;
}

template <typename Part>
Rope Envelope::Seal(const Parts<Part>& parts, const Rope::Owner& owner) const {
  Encoder out;
  out.Put(kFormatVersion);
  out.Put(life);
  out.Put(epoch);
  out.Put(is_short_of_memory);
  const std::vector<std::byte> state =
      news != nullptr ? news->Encode() : std::vector<std::byte>();
  out.PutCount(state.size());
  out.PutArray<std::byte>(state);
  parts.EncodeHead(out);
  Rope message = RopeOf(std::move(out));
  message.Append(parts.records, owner);
  return message;
}

template <typename Part>
absl::StatusOr<std::pair<Envelope, Parts<Part>>> Envelope::Open(Bytes message) {
  Decoder in(message);
  RETURN_IF_ERROR(CheckVersion(in));
  Envelope envelope = {in.Get<uint64_t>(), in.Get<uint64_t>(), in.GetBool()};
  const Bytes state = in.GetArray<std::byte>(in.GetCount(1));
  Parts<Part> parts = Parts<Part>::Decode(in);
  if (!in.ok()) return Invalid("the batch makes no sense");
  if (!state.empty()) {
    ASSIGN_OR_RETURN(ClusterState news, ClusterState::Decode(state));
    envelope.news = std::make_shared<const ClusterState>(std::move(news));
  }
  return std::pair(std::move(envelope), std::move(parts));
}

template Rope Envelope::Seal(const Parts<Section>&, const Rope::Owner&) const;
template Rope Envelope::Seal(const Parts<Answer>&, const Rope::Owner&) const;
template absl::StatusOr<std::pair<Envelope, Parts<Section>>> Envelope::Open(
    Bytes);
template absl::StatusOr<std::pair<Envelope, Parts<Answer>>> Envelope::Open(
    Bytes);

}  // namespace sherwood
