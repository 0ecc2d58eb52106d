// These speak the protocol of lanes by hand, past the client's own checks.

#pragma once

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>
#include <poll.h>

#include <cstring>
#include <stdexcept>
#include <string>

#include "absl/status/statusor.h"
#include "proto/wire.h"
#include "sherwood/v1/rows.pb.h"
#include "transport/grpc_edge.h"
#include "transport/lane_protocol.h"
#include "transport/lane_region.h"

namespace sherwood {

// Makes an empty pull that asks for a lane, with no token. `ca` turns TLS on.
inline absl::StatusOr<LaneOffer> AskForLane(
    const std::string& address, const std::string& place = LanePlace(),
    const std::string& ca = "") {
  KeepGrpcRunning();
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  grpc::GenericStub stub(grpc::CreateCustomChannel(
      address,
      ca.empty() ? grpc::InsecureChannelCredentials()
                 : grpc::SslCredentials({.pem_root_certs = ca}),
      arguments));
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  context.AddMetadata(kLaneHeader, place);
  const auto reader = stub.PrepareUnaryCall(
      &context, method::kPull, ToByteBuffer(Encode(v1::PullRequest())), &queue);
  grpc::ByteBuffer reply;
  grpc::Status status;
  void* tag = nullptr;
  bool ok = false;
  reader->StartCall();
  reader->Finish(&reply, &status, &reply);
  queue.Next(&tag, &ok);
  const auto& trailers = context.GetServerTrailingMetadata();
  const auto trailer = trailers.find(kLaneTrailer);
  if (trailer == trailers.end()) return absl::NotFoundError("no offer");
  LaneOffer offer = {};
  std::memcpy(&offer, trailer->second.data(), sizeof(offer));
  return offer;
}

struct RawLane {
  // The region is null if the server hangs up on the offer's ticket.
  explicit RawLane(const LaneOffer& offer)
      : socket(LaneSocket::Connect(offer.socket_name)) {
    socket.Send(BytesIn(offer.ticket));
    LaneSecret countersign = {};
    if (Await(BytesIn(countersign), &file) && countersign == offer.countersign)
      region = LaneRegion::Map(file, offer.capacity);
    if (region != nullptr) region->Claim();
  }

  void Send(const char* method, const Rope& request) const {
    region->Write(request);
    const LaneRequest message = {LaneMethodOf(method).value_or(UINT32_MAX),
                                 request.size()};
    socket.Send(BytesIn(message));
  }

  absl::StatusOr<LaneAnswer> Answer() const {
    LaneAnswer answer = {};
    if (!Await(BytesIn(answer), nullptr))
      return absl::UnavailableError("the server hung up");
    return answer;
  }

  bool Await(std::span<std::byte> message, Descriptor* enclosed) const {
    pollfd readable = {socket.descriptor(), POLLIN};
    if (poll(&readable, 1, 60'000) != 1)
      throw std::runtime_error("waited a minute in vain");
    return socket.Receive(message, enclosed) != 0;
  }

  const LaneSocket socket;
  Descriptor file;
  std::unique_ptr<LaneRegion> region;
};

}  // namespace sherwood
