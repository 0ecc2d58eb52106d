#include "tests/simulation/world.h"

#include "absl/strings/str_join.h"

namespace sherwood::simulation {
namespace {

std::string NameOfServer(size_t host) { return absl::StrCat("server", host); }

std::string Describe(const ClusterState& state) {
  const auto [lost, exposed, moving, crowded] = state.health();
  std::string text = absl::StrCat("epoch ", state.epoch, ", ", lost, " lost, ",
                                  exposed, " exposed, ", moving, " moving");
  for (const ClusterState::Server& server : state.servers)
    absl::StrAppend(&text, "; ", server.address, server.up ? "" : " down",
                    server.draining ? " draining" : "", " has ",
                    state.CopiesOn(server.id));
  return text;
}

}  // namespace

Shape Shape::Draw(uint64_t seed) {
  Shape shape = {.hosts = 2 + Below(4)};
  shape.replicas = OneIn(8) ? 1 : (shape.hosts > 2 && OneIn(3) ? 3 : 2);
  shape.slots = 8U << Below(3);
  if (!OneIn(5))
    shape.durability = OneIn(3) ? DurabilityMode::kFsync : DurabilityMode::kLog;
  shape.has_zones = OneIn(4);
  shape.fills_memory = !shape.has_zones && OneIn(4);
  shape.evicts = shape.fills_memory && OneIn(2);
  if (shape.fills_memory) shape.slots = 64;
  shape.spills = shape.durability && seed % 2 == 0;
  // Only a slot's last copy is served again from what a recovery has read.
  if (shape.spills && OneIn(4)) shape.replicas = 1;
  if (seed % 3 != 0) return shape;
  shape.followers = 1 + Below(2);
  shape.follower_slots = 2U << Below(7);
  // With the least, a slot's notes last for seconds, and a reply has one wide
  // row.
  shape.feed_request_bytes =
      OneIn(4) ? MemoryPlan::kLeastRequestBytes : size_t{16 << 10} << Below(3);
  return shape;
}

std::string Shape::ToString() const {
  const char* mode = durability == DurabilityMode::kLog ? "log" : "fsync";
  const std::string followed = absl::StrCat(", ", followers, " followers with ",
                                            follower_slots, " slots");
  return absl::StrCat(hosts, " servers, ", replicas, " copies, ", slots,
                      " slots, ", durability ? mode : "in memory",
                      has_zones ? ", zones" : "", fills_memory ? ", full" : "",
                      evicts ? ", evicting" : "", spills ? ", spilling" : "",
                      followers > 0 ? followed : "");
}

ServerFlags Shape::FlagsOf(size_t host) const {
  ServerFlags flags = {.slots = slots, .threads = 2};
  flags.memory = {128 << 20, MemoryPlan::kLeastRequestBytes};
  if (fills_memory || spills) {
    const size_t for_rows =
        spills ? (fills_memory ? 512 << 10 : 128 << 10) : 2 << 20;
    flags.memory.limit_bytes -= flags.memory.ForRows(0).soft_bytes - for_rows;
  }
  // Snapshots are frequent and moves slow, so that faults fall among them.
  if (durability)
    flags.durability = {.data_dir = "/data",
                        .mode = *durability,
                        .log_limit_bytes = fills_memory ? 1U << 20 : 128 << 10};
  if (spills && fills_memory) flags.durability.disk_limit_bytes = 3 << 20;
  flags.checkpoint_dir = "/saves";
  flags.cluster = {
      .etcd = {"etcd:7440"},
      .name = "simulated",
      .zone = has_zones ? absl::StrCat("zone", host % replicas) : "",
      .replicas = replicas,
      .move_bytes_per_second = fills_memory || spills ? 1U << 20 : 128 << 10};
  return flags;
}

Key Shape::wide_keys() const {
  if (fills_memory) return 40'000;
  return spills ? 1000 * hosts / replicas : 600;
}

ServerFlags Shape::FlagsOfFollower(uint32_t shard) const {
  ServerFlags flags = {.shard = shard,
                       .shards = followers,
                       .slots = follower_slots,
                       .threads = 1};
  flags.memory = {128 << 20, MemoryPlan::kLeastRequestBytes};
  // The second is told of one server, and must find the others.
  for (size_t host = 0; host < (shard == 0 ? hosts : 1); ++host)
    flags.follower.servers.push_back(AddressOf({NameOfServer(host)}));
  return flags;
}

World::World(const Shape& shape) : shape(shape) {
  for (size_t i = 0; i < shape.hosts; ++i)
    hosts
        .emplace_back(NameOfServer(i), shape.FlagsOf(i), checkpoints,
                      shape.feed_request_bytes)
        .Start();
  for (uint32_t i = 0; i < shape.followers; ++i)
    followers
        .emplace_back(absl::StrCat("follower", i), shape.FlagsOfFollower(i),
                      checkpoints)
        .Start();
}

std::string AddressesOf(const std::deque<Host>& hosts) {
  return absl::StrJoin(hosts, ",", [](std::string* out, const Host& host) {
    *out += AddressOf(host.machine);
  });
}

SharedState World::state() const {
  SharedState latest;
  for (const Host& host : hosts) {
    const Node* node = host.node();
    // A server that is paused may hold any of its locks.
    if (node == nullptr || host.process().is_paused) continue;
    if (SharedState own = node->state();
        latest == nullptr || own->epoch > latest->epoch)
      latest = std::move(own);
  }
  return latest;
}

bool World::IsSettled() const {
  const SharedState latest = state();
  return latest != nullptr && latest->IsRedundant() &&
         latest->health().moving == 0 &&
         std::ranges::all_of(hosts, [&](const Host& host) {
           const Node* node = host.node();
           return node != nullptr && node->adopted_epoch() == latest->epoch &&
                  node->reaches_etcd() && node->CheckReady().ok();
         });
}

void Expect(const World& world, const std::string& what, Duration time,
            const std::function<bool()>& condition) {
  for (const Duration end = Elapsed() + time; !condition();) {
    if (Elapsed() > end) {
      const SharedState state = world.state();
      Fail(absl::StrCat("waited ", time / std::chrono::seconds(1), " s for ",
                        what, ": ", state ? Describe(*state) : "none serves"));
    }
    SleepFor(std::chrono::milliseconds(50));
  }
}

}  // namespace sherwood::simulation
