#include "tests/simulation/host.h"

#include <spdlog/spdlog.h>

#include "proto/methods.h"
#include "server/cluster/hand_over.h"
#include "server/service/feed_service.h"

namespace sherwood::simulation {

Host::Host(std::string name, ServerFlags flags, FileSystem& checkpoints,
           size_t feed_request_bytes)
    : machine{std::move(name)},
      flags_(std::move(flags)),
      checkpoints_(checkpoints),
      feed_memory_{.request_bytes = feed_request_bytes},
      disks_(1) {}

void Host::Start() {
  if (is_running()) return;
  Life& life = *lives_.emplace_back(new Life{{machine}});
  Spawn(life.process, [this, &life] { Supervise(life); });
}

void Host::Supervise(Life& life) {
  const absl::Status status =
      flags_.follower.follows() ? Follow(life) : Serve(life);
  if (!status.ok()) spdlog::error(std::string(status.message()));
  if (absl::IsDataLoss(status))
    Fail(machine.name + " cannot start: " + status.ToString());
  if (!life.must_stop) SleepFor(std::chrono::seconds(1));
  End(/*silently=*/false);
  if (!life.must_stop) Start();
}

// The same steps as a real server's.
absl::Status Host::Serve(Life& life) {
  life.server = std::make_unique<ShardServer>(
      flags_, ShardServer::Disks{disk(), checkpoints_});
  ShardServer& server = *life.server;
  RETURN_IF_ERROR(server.Recover([&](Duration time) {
    SleepFor(time);
    return !life.must_stop;
  }));
  WatchMemory(server.shard().memory());
  ASSIGN_OR_RETURN(auto services, server.Start(life.metrics));
  for (auto& [service, threads] : services) {
    if (service.contains(method::kWalk))
      service = FeedService(server.shard(), feed_memory_, life.metrics);
  }
  life.listener = std::make_unique<Listener>(life.process, std::move(services));
  server.node()->Join(AddressOf(machine));
  while (!life.must_stop) Wait(&life.must_stop);

  HandOver(*server.node(), [](Duration time) {
    SleepFor(time);
    return true;
  });
  server.Interrupt();
  life.listener.reset();
  server.StopWork();
  return server.durability().Close();
}

absl::Status Host::Follow(Life& life) {
  life.follower = std::make_unique<FollowerServer>(flags_);
  FollowerServer& server = *life.follower;
  WatchMemory(server.follower().store().memory());
  ASSIGN_OR_RETURN(auto services, server.Start(life.metrics));
  life.listener = std::make_unique<Listener>(life.process, std::move(services));
  while (!life.must_stop) Wait(&life.must_stop);

  life.listener.reset();
  server.StopWork();
  return absl::OkStatus();
}

void Host::Terminate() {
  if (!is_running()) return;
  Life& life = *lives_.back();
  life.must_stop = true;
  Wake(&life.must_stop);
  while (!life.process.is_dead) Wait(&life.process);
}

void Host::End(bool silently) {
  if (!is_running()) return;
  Life& life = *lives_.back();
  life.process.Kill();
  if (life.listener != nullptr) life.listener->Vanish(silently);
  Wake(&life.process);
}

void Host::Kill() { End(/*silently=*/false); }

void Host::LosePower() {
  End(/*silently=*/true);
  disk().contents().LosePower(/*holes=*/false);
}

void Host::ReplaceDisk() {
  End(/*silently=*/true);
  disks_.emplace_back();
}

// What MemoryWatch does. A real server's reserve would be larger than all of a
// simulation's rows.
void Host::WatchMemory(RowMemory& memory) const {
  const auto set_limits = [this, &memory] {
    const size_t mark = squeezes > 0 ? memory.used_bytes()
                                     : flags_.memory.ForRows(0).soft_bytes;
    // A chunk of a slot must fit, however little memory there is.
    const size_t reserve = std::max<size_t>(mark / 8, 256 << 10);
    memory.SetLimits({mark, mark + mark / 8, mark + 2 * reserve});
  };
  set_limits();
  Spawn(CurrentProcess(), [set_limits] {
    for (;; SleepFor(std::chrono::milliseconds(100))) set_limits();
  });
}

Node* Host::node() const {
  return is_running() && lives_.back()->listener != nullptr
             ? lives_.back()->server->node()
             : nullptr;
}

}  // namespace sherwood::simulation
