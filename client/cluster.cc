#include "client/cluster.h"

#include <algorithm>
#include <ctime>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "client/transport/ask.h"
#include "client/transport/fork_guard.h"
#include "core/address.h"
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

absl::StatusOr<SlotMap> SlotMapOf(const v1::Server& server) {
  const v1::SlotMap& message = server.slot_map();
  SlotMap map = {message.epoch(),
                 message.shards(),
                 {message.owners().begin(), message.owners().end()}};
  if (map.owners.empty() || map.slots() > kMaxSlots ||
      map.shards > map.slots() || server.shard() >= map.shards ||
      std::ranges::max(map.owners) >= map.shards) {
    return absl::InternalError("its slot map makes no sense");
  }
  return map;
}

}  // namespace

absl::StatusOr<std::vector<std::unique_ptr<Channel>>> OpenChannels(
    const std::string& servers, const ClientOptions& options) {
  RETURN_IF_ERROR(CheckNotForked());
  if (options.timeout.count() <= 0 || options.timeout > std::chrono::days(30))
    return Invalid("the timeout must be from 1 ms to 30 days");
  if (options.max_async_calls < 1 || options.max_async_calls > 64)
    return Invalid("max_async_calls must be from 1 to 64");
  if (options.wire_dtype > Dtype::kBfloat16)
    return Invalid("unknown wire_dtype");
  ASSIGN_OR_RETURN(const Identity identity, Identity::Load(options));
  std::vector<std::unique_ptr<Channel>> channels;
  for (const absl::string_view entry :
       absl::StrSplit(servers, ',', absl::SkipWhitespace())) {
    const std::string address(absl::StripAsciiWhitespace(entry));
    RETURN_IF_ERROR(ParseAddress(address).status());
    WatchForForks();
    channels.push_back(std::make_unique<Channel>(address, identity));
  }
  if (channels.empty()) return Invalid("no servers are listed");
  return channels;
}

absl::StatusOr<std::shared_ptr<Cluster>> Cluster::Connect(
    const std::string& servers, const ClientOptions& options) {
  ASSIGN_OR_RETURN(auto channels, OpenChannels(servers, options));
  ASSIGN_OR_RETURN(
      const auto replies,
      AskAll<v1::Server>(channels, method::kGetServer, v1::GetServerRequest(),
                         SteadyClock::now() + options.timeout));
  const std::string first = channels[0]->address();
  SlotMap slot_map;
  std::vector<std::unique_ptr<Channel>> shards;
  for (size_t i = 0; i < channels.size(); ++i) {
    const std::string address = channels[i]->address();
    const absl::StatusOr<SlotMap> map = SlotMapOf(replies[i]);
    RETURN_IF_ERROR(Within(address, map.status()));
    if (i == 0) slot_map = *map;
    if (*map != slot_map) {
      return Invalid("these are not one cluster: ", first, " has --shards ",
                     slot_map.shards, " --slots ", slot_map.slots(), ", and ",
                     address, " has --shards ", map->shards, " --slots ",
                     map->slots());
    }
    shards.resize(slot_map.shards);
    std::unique_ptr<Channel>& place = shards[replies[i].shard()];
    if (place != nullptr)
      return Invalid("shard ", replies[i].shard(), " is listed twice, as ",
                     place->address(), " and ", address);
    place = std::move(channels[i]);
  }
  if (const auto missing = std::find(shards.begin(), shards.end(), nullptr);
      missing != shards.end()) {
    return Invalid("the cluster has ", shards.size(), " shards, and shard ",
                   missing - shards.begin(),
                   " is missing from the list of servers");
  }
  return MakeForkSafe<Cluster>(options, std::move(shards), std::move(slot_map),
                               replies[0].time_us());
}

Cluster::Cluster(const ClientOptions& options,
                 std::vector<std::unique_ptr<Channel>> shards, SlotMap slot_map,
                 uint64_t server_time_us)
    : options(options),
      shards(std::move(shards)),
      slot_map(std::move(slot_map)),
      writers(MicrosSinceBoot),
      acknowledged(this->slot_map.slots()) {
  writers.SetServerTime(server_time_us);
}

std::vector<SlotMark> Cluster::MarksToCheck() const {
  std::vector<uint32_t> slots(options.accept_data_loss ? 0 : slot_map.slots());
  std::iota(slots.begin(), slots.end(), 0);
  return acknowledged.In(slots);
}

std::vector<uint32_t> Cluster::SlotsOf(uint32_t shard) const {
  std::vector<uint32_t> slots;
  for (uint32_t slot = 0; slot < slot_map.slots(); ++slot) {
    if (slot_map.owners[slot] == shard) slots.push_back(slot);
  }
  return slots;
}

}  // namespace sherwood::internal
