#include "client/cluster.h"

#include <algorithm>
#include <ctime>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "client/transport/ask.h"
#include "client/transport/fork_guard.h"
#include "client/transport/transport_choice.h"
#include "os/address.h"
#include "os/unix_socket.h"
#include "proto/methods.h"
#include "sherwood/v1/admin.pb.h"

namespace sherwood::internal {
namespace {

// Unlike the steady clock, this one runs while the machine is suspended.
uint64_t MicrosSinceBoot() {
  timespec now = {};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return static_cast<uint64_t>(now.tv_sec) * 1'000'000 + now.tv_nsec / 1000;
}

IdentityFiles FilesOf(const ClientOptions& options) {
  if (const auto& given = options.credentials)
    return {given->tls_ca, given->tls_server_name, given->client_cert,
            given->client_key, given->token_file};
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
  };
  return {variable("SHERWOOD_TLS_CA"), variable("SHERWOOD_TLS_SERVER_NAME"),
          variable("SHERWOOD_CLIENT_CERT"), variable("SHERWOOD_CLIENT_KEY"),
          variable("SHERWOOD_TOKEN_FILE")};
}

// Asks each seed about itself. It stops waiting soon after a server of an
// elastic cluster has answered with a map, or a follower of each shard has
// answered.
std::vector<absl::StatusOr<v1::Server>> Greet(
    Channels seeds, SteadyClock::time_point deadline) {
  std::vector<absl::StatusOr<v1::Server>> replies(seeds.size(), v1::Server());
  std::vector<Exchange> exchanges;
  // A mistake in a list of followers shows only if the others can answer too.
  constexpr auto kGrace = std::chrono::milliseconds(250);
  auto enough_at = SteadyClock::time_point::max();
  std::set<uint32_t> followed;
  for (size_t i = 0; i < seeds.size(); ++i) {
    const auto on_reply = [&, &server = *replies[i]](const Rope& reply) {
      RETURN_IF_ERROR(Decode(reply, kMaxMessageBytes, server));
      if (server.has_cluster() && server.slot_map().shards() == 0)
        return absl::UnavailableError("the cluster has no server yet");
      if (server.has_cluster()) enough_at = {};
      if (server.has_follower() && followed.insert(server.shard()).second &&
          followed.size() == server.slot_map().shards())
        enough_at = std::min(enough_at, SteadyClock::now() + kGrace);
      return absl::OkStatus();
    };
    exchanges.push_back({seeds[i].get(), method::kGetServer,
                         [] { return Encode(IdleRequest()); }, on_reply});
  }
  RunExchanges(exchanges, deadline, [&](const Channel*) {
    return SteadyClock::now() >= enough_at;
  }).IgnoreError();
  for (size_t i = 0; i < seeds.size(); ++i) {
    if (!exchanges[i].status.ok()) replies[i] = exchanges[i].status;
  }
  return replies;
}

}  // namespace

absl::StatusOr<std::vector<std::shared_ptr<Channel>>> OpenChannels(
    const std::string& servers, const ClientOptions& options) {
  RETURN_IF_ERROR(CheckNotForked());
  if (options.timeout.count() <= 0 || options.timeout > std::chrono::days(30))
    return Invalid("the timeout must be from 1 ms to 30 days");
  if (options.max_async_calls < 1 || options.max_async_calls > 64)
    return Invalid("max_async_calls must be from 1 to 64");
  if (options.wire_dtype > Dtype::kBfloat16)
    return Invalid("unknown wire_dtype");
  if (options.gradient_dtype > Dtype::kBfloat16)
    return Invalid("unknown gradient_dtype");
  ASSIGN_OR_RETURN(const Transport transport, TransportOf(options));
  ASSIGN_OR_RETURN(Identity identity, Identity::Load(FilesOf(options)));
  identity.may_share_memory = transport == Transport::kAuto;
  std::vector<std::shared_ptr<Channel>> channels;
  for (const absl::string_view entry :
       absl::StrSplit(servers, ',', absl::SkipWhitespace())) {
    const std::string address(absl::StripAsciiWhitespace(entry));
    const std::optional<std::string> socket = SocketPathOf(address);
    RETURN_IF_ERROR(socket ? SocketAddressOf(*socket).status()
                           : ParseAddress(address).status());
    WatchForForks();
    channels.push_back(std::make_shared<Channel>(address, identity));
  }
  if (channels.empty()) return Invalid("no servers are listed");
  return channels;
}

absl::StatusOr<std::shared_ptr<Cluster>> Cluster::Connect(
    const std::string& servers, const ClientOptions& options) {
  ASSIGN_OR_RETURN(auto channels, OpenChannels(servers, options));
  const auto replies = Greet(channels, SteadyClock::now() + options.timeout);
  ASSIGN_OR_RETURN(auto router, Router::Open(channels, replies));
  const auto answered = std::ranges::find_if(
      replies, [](const auto& reply) { return reply.ok(); });
  return MakeForkSafe<Cluster>(options, std::move(router),
                               (*answered)->time_us());
}

Cluster::Cluster(const ClientOptions& options, std::unique_ptr<Router> router,
                 uint64_t server_time_us)
    : options(options),
      router(std::move(router)),
      slots(this->router->routes()->map.slots()),
      writers(MicrosSinceBoot),
      acknowledged(slots) {
  writers.SetServerTime(server_time_us);
}

}  // namespace sherwood::internal
