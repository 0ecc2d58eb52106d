#include "client/router.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/random_id.h"
#include "base/status.h"
#include "core/limits.h"
#include "os/address.h"
#include "os/unix_socket.h"
#include "proto/methods.h"
#include "proto/wire.h"

namespace sherwood::internal {
namespace {

absl::StatusOr<SlotMap> SlotMapOf(const v1::Server& server) {
  const v1::SlotMap& message = server.slot_map();
  SlotMap map = {message.epoch(),
                 message.shards(),
                 {message.owners().begin(), message.owners().end()},
                 {message.addresses().begin(), message.addresses().end()}};
  const bool fits = server.has_cluster() ? map.addresses.size() == map.shards
                                         : map.shards <= map.slots() &&
                                               server.shard() < map.shards;
  if (!fits || map.owners.empty() || map.slots() > kMaxSlots ||
      std::ranges::max(map.owners) >= map.shards)
    return absl::InternalError("its slot map makes no sense");
  return map;
}

// Returns whether those that have answered are followers.
absl::StatusOr<bool> AreFollowers(
    Channels seeds, std::span<const absl::StatusOr<v1::Server>> replies) {
  const Channel *follower = nullptr, *other = nullptr;
  for (size_t i = 0; i < seeds.size(); ++i) {
    if (replies[i].ok())
      (replies[i]->has_follower() ? follower : other) = seeds[i].get();
  }
  if (follower == nullptr || other == nullptr) return follower != nullptr;
  return Invalid(follower->address(), " is a follower, and ", other->address(),
                 " is a training server: list only one kind");
}

// Checks that the replies cover one fixed cluster. A shard may have several
// followers, and only one need have answered.
absl::StatusOr<Routes> FixedRoutes(
    Channels seeds, std::span<const absl::StatusOr<v1::Server>> replies,
    bool are_followers) {
  absl::Status silence;
  for (const auto& reply : replies) silence.Update(reply.status());
  if (!are_followers) RETURN_IF_ERROR(silence);
  Routes routes;
  auto& [first, shards] = routes;
  std::string first_address;
  for (size_t i = 0; i < seeds.size(); ++i) {
    if (!replies[i].ok()) continue;
    const std::string& address = seeds[i]->address();
    const absl::StatusOr<SlotMap> map = SlotMapOf(*replies[i]);
    RETURN_IF_ERROR(Within(address, map.status()));
    if (shards.empty()) {
      first = *map;
      first_address = address;
    }
    if (*map != first)
      return Invalid("these are not one cluster: ", first_address,
                     " has --shards ", first.shards, " --slots ", first.slots(),
                     ", and ", address, " has --shards ", map->shards,
                     " --slots ", map->slots());
    shards.resize(first.shards);
    std::shared_ptr<Channel>& place = shards[replies[i]->shard()];
    if (place != nullptr && !are_followers)
      return Invalid("shard ", replies[i]->shard(), " is listed twice, as ",
                     place->address(), " and ", address);
    place = seeds[i];
  }
  const auto missing = std::find(shards.begin(), shards.end(), nullptr);
  if (missing == shards.end()) return routes;
  RETURN_IF_ERROR(Within(absl::StrCat("no follower of shard ",
                                      missing - shards.begin(), " answers"),
                         silence));
  return Invalid("the cluster has ", shards.size(), " shards, and shard ",
                 missing - shards.begin(),
                 " is missing from the list of servers");
}

std::shared_ptr<Channel> FindAt(Channels channels, const std::string& address) {
  const auto found = std::ranges::find(channels, address, &Channel::address);
  return found == channels.end() ? nullptr : *found;
}

}  // namespace

std::vector<uint32_t> Routes::SlotsOf(uint32_t shard) const {
  std::vector<uint32_t> slots;
  for (uint32_t slot = 0; slot < map.slots(); ++slot) {
    if (map.owners[slot] == shard) slots.push_back(slot);
  }
  return slots;
}

absl::StatusOr<std::unique_ptr<Router>> Router::Open(
    Channels seeds, std::span<const absl::StatusOr<v1::Server>> replies) {
  ASSIGN_OR_RETURN(const bool are_followers, AreFollowers(seeds, replies));
  auto router = std::make_unique<Router>();
  Router& self = *router;
  for (const auto& reply : replies) {
    if (reply.ok() && reply->has_cluster())
      self.cluster_id_ = reply->cluster().id();
  }
  if (!self.is_elastic()) {
    ASSIGN_OR_RETURN(Routes routes, FixedRoutes(seeds, replies, are_followers));
    if (are_followers)
      self.followers_ = std::make_unique<Followers>(seeds, replies, routes.map);
    const MutexLock lock(self.mutex_);
    self.routes_ = std::make_shared<const Routes>(std::move(routes));
    return router;
  }
  self.seeds_.assign(seeds.begin(), seeds.end());
  self.turn_ = RandomId();
  for (size_t i = 0; i < seeds.size(); ++i) {
    if (!replies[i].ok() || !SocketPathOf(seeds[i]->address())) continue;
    const auto& addresses = replies[i]->slot_map().addresses();
    if (std::cmp_less(replies[i]->shard(), addresses.size()))
      self.local_[addresses[static_cast<int>(replies[i]->shard())]] = seeds[i];
  }
  for (size_t i = 0; i < seeds.size(); ++i) {
    if (replies[i].ok())
      RETURN_IF_ERROR(Within(seeds[i]->address(), self.Adopt(*replies[i])));
  }
  return router;
}

SharedRoutes Router::routes() const {
  const MutexLock lock(mutex_);
  if (followers_ == nullptr) return routes_;
  return std::make_shared<const Routes>(
      Routes{routes_->map, followers_->Choose()});
}

Outdated Router::Watch(SharedRoutes used) {
  if (!is_elastic()) return nullptr;
  return [this, used = std::move(used)](const Channel* hint) {
    if (routes() == used) Refresh(hint);
    return routes() != used;
  };
}

// Servers pass a new map on within moments, so one at a time is enough to ask.
void Router::Refresh(const Channel* hint) {
  constexpr auto kPatience = std::chrono::milliseconds(200);
  const std::unique_lock<std::mutex> alone(refresh_mutex_, std::try_to_lock);
  if (!alone) return;
  const SharedRoutes known = routes();
  std::vector<std::shared_ptr<Channel>> servers = known->shards;
  for (const auto& seed : seeds_) {
    if (FindAt(known->shards, seed->address()) == nullptr)
      servers.push_back(seed);
  }
  const Channel& asked =
      hint != nullptr ? *hint : *servers[turn_++ % servers.size()];
  const auto reply =
      CallOnce(asked, method::kGetServer, {}, SteadyClock::now() + kPatience);
  if (v1::Server server;
      reply.ok() && Decode(*reply, kMaxMessageBytes, server).ok())
    Adopt(server).IgnoreError();
}

absl::Status Router::Adopt(const v1::Server& server) {
  if (server.cluster().id() != cluster_id_)
    return Invalid("it is of another cluster than the rest");
  ASSIGN_OR_RETURN(SlotMap map, SlotMapOf(server));
  const SharedRoutes known = routes();
  if (known != nullptr &&
      (map.epoch <= known->map.epoch || map.slots() != known->map.slots()))
    return absl::OkStatus();
  Routes routes = {std::move(map)};
  for (const std::string& address : routes.map.addresses) {
    RETURN_IF_ERROR(ParseAddress(address).status());
    auto channel = known != nullptr ? FindAt(known->shards, address) : nullptr;
    if (local_.contains(address)) channel = local_.at(address);
    if (channel == nullptr) channel = FindAt(seeds_, address);
    if (channel == nullptr)
      channel = std::make_shared<Channel>(address, seeds_[0]->identity());
    routes.shards.push_back(std::move(channel));
  }
  const MutexLock lock(mutex_);
  routes_ = std::make_shared<const Routes>(std::move(routes));
  return absl::OkStatus();
}

}  // namespace sherwood::internal
