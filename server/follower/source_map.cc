#include "server/follower/source_map.h"

#include <algorithm>
#include <bit>

#include "base/status.h"
#include "core/limits.h"
#include "os/address.h"

namespace sherwood {
namespace {

absl::Status CheckSource(const v1::Server& server) {
  if (server.has_follower())
    return Invalid("it is a follower, and --follow takes training servers");
  const v1::SlotMap& map = server.slot_map();
  if (server.has_cluster() && map.shards() == 0) return absl::OkStatus();
  const auto slots = static_cast<uint32_t>(map.owners_size());
  const bool fits =
      server.has_cluster()
          ? std::cmp_equal(map.addresses_size(), map.shards())
          : map.shards() <= slots && server.shard() < map.shards();
  if (!fits || !std::has_single_bit(slots) || slots > kMaxSlots ||
      std::ranges::max(map.owners()) >= map.shards())
    return absl::InternalError("its slot map makes no sense");
  for (const std::string& address : map.addresses())
    RETURN_IF_ERROR(ParseAddress(address).status());
  return absl::OkStatus();
}

}  // namespace

absl::Status SourceMap::Update(std::span<const Greeting> greetings) {
  // Adopt may fail half way, with a map that its addresses do not fit.
  SourceMap next = *this;
  absl::Status adopted = next.Adopt(greetings);
  if (adopted.ok()) {
    *this = std::move(next);
  } else {
    std::ranges::fill(addresses_, "");
  }
  return adopted;
}

absl::Status SourceMap::Adopt(std::span<const Greeting> greetings) {
  for (const auto& [address, server] : greetings) {
    RETURN_IF_ERROR(Within(address, CheckSource(server)));
    const v1::Server& first = greetings[0].server;
    const uint64_t id = server.cluster().id();
    if (id != first.cluster().id() ||
        (id == 0 && server.slot_map().epoch() != first.slot_map().epoch()))
      return Invalid(greetings[0].address, " and ", address,
                     " are not of one cluster");
    // An elastic server may be late, or have no map yet.
    if (server.slot_map().shards() == 0 ||
        (id != 0 && id == cluster_id_ &&
         server.slot_map().epoch() <= map_.epoch()))
      continue;
    cluster_id_ = id;
    map_ = server.slot_map();
  }
  addresses_.assign(map_.addresses().begin(), map_.addresses().end());
  addresses_.resize(map_.shards());
  for (const auto& [address, server] : greetings) {
    if (server.has_cluster()) continue;
    std::string& place = addresses_[server.shard()];
    if (!place.empty())
      return Invalid("shard ", server.shard(), " is listed twice, as ", place,
                     " and ", address);
    place = address;
  }
  return absl::OkStatus();
}

}  // namespace sherwood
