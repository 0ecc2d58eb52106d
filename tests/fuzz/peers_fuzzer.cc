// The messages between servers. Three of them form a cluster and copy writes,
// and the input spoils what they send: every four bytes name a message, a place
// in it, and a byte to put there. Nothing may crash or hang.

#include <spdlog/spdlog.h>

#include "server/cluster/inbox.h"
#include "server/state/packed_state.h"
#include "tests/support/memory_file_system.h"
#include "tests/support/replica_set.h"

namespace sherwood {
namespace {

class Spoiler {
 public:
  explicit Spoiler(std::span<const uint8_t> edits) : edits_(edits) {}

  std::vector<std::byte> Pass(std::vector<std::byte> message) {
    for (auto rest = edits_; rest.size() >= 4; rest = rest.subspan(4)) {
      if (rest[0] == count_ && !message.empty())
        message[(rest[1] | rest[2] << 8) % message.size()] = std::byte{rest[3]};
    }
    ++count_;
    return message;
  }

  std::vector<std::byte> Pass(const Rope& rope) {
    std::vector<std::byte> message(rope.size());
    RopeReader(rope).Read(message.data(), message.size());
    return Pass(std::move(message));
  }

 private:
  const std::span<const uint8_t> edits_;
  uint8_t count_ = 0;
};

// One server's end of its links.
struct Peer final : LinkHost {
  explicit Peer(ReplicaSet::Server& server)
      : server(server),
        durability(Durability::Open(files, {}, server.shard.engine).value()) {}

  SharedState state() const override { return server.state(); }
  absl::Status Change(Edit) override { return absl::OkStatus(); }
  uint64_t adopted_epoch() const override { return state()->epoch; }
  void WantChange() override {}
  absl::Status Adopt(SharedState next) override {
    return next->slots.size() == ReplicaSet::kSlots
               ? server.replication.Adopt(*next)
               : absl::FailedPreconditionError("another cluster");
  }

  void Send(Peer& to, bool with_state, Spoiler& spoiler) {
    const uint64_t life = to.server.shard.process_id();
    Replication::Outgoing batch;
    server.replication.Gather(to.server.id, 1 << 20, 0, batch);
    const Rope sealed = context.EnvelopeFor(life, with_state ? 0 : UINT64_MAX)
                            .Seal(batch.ToSend(), nullptr);
    const std::vector<std::byte> bytes =
        spoiler.Pass(Fragment{.total = sealed.size()}.Before(sealed));
    Rope request;
    request.Append(std::span(bytes), nullptr);
    const auto on_reply = [&](const absl::StatusOr<Rope>& reply) {
      const std::vector<std::byte> answer =
          spoiler.Pass(reply.value_or(Rope()));
      const auto opened = Envelope::Open<Answer>(answer);
      if (opened.ok() && context.Accept(opened->first, life).ok())
        server.replication.Acknowledge(to.server.id, batch, opened->second);
    };
    to.inbox.AsService().at(kReplicateMethod).handler(request, on_reply);
  }

  ReplicaSet::Server& server;
  MemoryFileSystem files;
  const ClusterOptions options;
  const std::unique_ptr<Durability> durability;
  LinkContext context{*this,
                      server.shard,
                      server.shard.engine.spiller(),
                      server.replication,
                      *durability,
                      options};
  Inbox inbox{context};
};

// What goes through etcd.
void PlanFromSpoiled(const ReplicaSet& set, Spoiler& spoiler) {
  std::vector<Report> living;
  for (const Report& own : set.Reports()) {
    if (const auto report = Report::Decode(spoiler.Pass(own.Encode()));
        report.ok())
      living.push_back(*report);
  }
  const std::vector<std::byte> encoded = spoiler.Pass(set.state().Encode());
  UnpackState(spoiler.Pass(PackState(encoded))).IgnoreError();
  if (auto state = ClusterState::Decode(encoded); state.ok()) {
    Plan(living, *state);
    state->Map();
  }
}

}  // namespace
}  // namespace sherwood

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace sherwood;
  spdlog::set_level(spdlog::level::off);
  Spoiler spoiler({data, size});
  ReplicaSet set(3);
  std::deque<Peer> peers;
  for (uint64_t round = 0; round < 14; ++round) {
    if (round % 4 == 0 && set.size() < 3) {
      set.Add();
      peers.emplace_back(set[set.size() - 1]);
    }
    set.Decide();
    for (size_t from = 0; from < set.size(); ++from) {
      if (const auto table = set[from].shard.catalog().Find(1);
          table.ok() && (*table)->rows->dim() == 2)
        set.AddOne(from, round, {1, round});
      for (size_t to = 0; to < set.size(); ++to) {
        if (to != from) peers[from].Send(peers[to], round % 3 == 0, spoiler);
      }
    }
    if (round % 6 == 0) PlanFromSpoiled(set, spoiler);
  }
  return 0;
}
