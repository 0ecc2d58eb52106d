#pragma once

#include "tests/simulation/fake_etcd.h"
#include "tests/simulation/host.h"

namespace sherwood::simulation {

// What kind of cluster a seed has.
struct Shape {
  static Shape Draw(uint64_t seed);
  std::string ToString() const;
  ServerFlags FlagsOf(size_t host) const;
  ServerFlags FlagsOfFollower(uint32_t shard) const;
  // How many keys the trainers use in the table that has most of the bytes.
  Key wide_keys() const;

  size_t hosts;
  uint32_t replicas;
  uint32_t slots;
  std::optional<DurabilityMode> durability;  // Or in memory.
  bool has_zones;
  bool fills_memory;
  bool evicts;  // Or else a full cluster turns keys away.
  // The tables do, and most of their rows are cold. What fills is then the
  // disk.
  bool spills;
  uint32_t followers;  // They are the shards of one copy of the tables.
  uint32_t follower_slots;
  size_t feed_request_bytes;  // As in Host.
};

// The machines of one simulation, seen from above.
struct World {
  explicit World(const Shape& shape);

  // The latest that any server has. It may be null.
  SharedState state() const;
  // All servers run and agree, and each slot has its copies and stays put.
  bool IsSettled() const;

  const Shape shape;
  FakeEtcd etcd;
  Disk checkpoints;
  std::deque<Host> hosts;
  std::deque<Host> followers;
  Machine trainer_machine = {"trainers"};
  Process trainer_process = {trainer_machine};
};

// As a client would list them.
std::string AddressesOf(const std::deque<Host>& hosts);

// Fails the simulation unless `condition` comes to hold in time.
void Expect(const World& world, const std::string& what, Duration time,
            const std::function<bool()>& condition);

}  // namespace sherwood::simulation
