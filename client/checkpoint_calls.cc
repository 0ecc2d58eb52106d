#include "client/checkpoint_calls.h"

#include <thread>

#include "client/transport/ask.h"
#include "core/settings.h"
#include "proto/methods.h"
#include "proto/table_codec.h"

namespace sherwood::internal {
namespace {

constexpr SteadyClock::duration kLongestPollPause =
    std::chrono::milliseconds(100);

}  // namespace

absl::StatusOr<CheckpointInfo> InfoOf(const v1::Checkpoint& message) {
  CheckpointInfo info = {
      .name = message.name(),
      .status = {static_cast<absl::StatusCode>(message.code()),
                 message.message()},
      .time = std::chrono::system_clock::time_point(
          std::chrono::microseconds(message.time_us())),
      .bytes = message.bytes(),
      .metadata = {message.metadata().begin(), message.metadata().end()}};
  for (const v1::Checkpoint::Table& table : message.tables()) {
    ASSIGN_OR_RETURN(TableConfig config, FromProto(table.config()));
    info.tables.push_back({std::move(config), table.rows(), table.base()});
  }
  return info;
}

absl::StatusOr<std::vector<v1::Progress>> PollAll(
    const Cluster& cluster, const Routes& routes, const Outdated& outdated,
    const char* method, const google::protobuf::MessageLite& request,
    const OnProgress& on_progress) {
  struct Watch {
    std::pair<uint64_t, uint64_t> reached;
    SteadyClock::time_point deadline;
  };
  const auto start = SteadyClock::now();
  std::vector<Watch> watches(routes.shards.size(), {{}, cluster.Deadline()});
  while (true) {
    ASSIGN_OR_RETURN(auto replies,
                     AskAll<v1::Progress>(routes.shards, method, request,
                                          cluster.Deadline(), outdated));
    uint64_t done_bytes = 0;
    uint64_t total_bytes = 0;
    for (size_t shard = 0; shard < replies.size(); ++shard) {
      const v1::Progress& reply = replies[shard];
      done_bytes += reply.done_bytes();
      total_bytes += reply.total_bytes();
      const std::pair reached(reply.done_bytes(), reply.activity());
      if (reached != watches[shard].reached && cluster.router->is_elastic()) {
        // There a load finishes on all at once.
        for (Watch& watch : watches) watch.deadline = cluster.Deadline();
      }
      if (reply.finished() || reached != watches[shard].reached) {
        watches[shard] = {reached, cluster.Deadline()};
      } else if (SteadyClock::now() > watches[shard].deadline) {
        return absl::DeadlineExceededError(
            routes.shards[shard]->address() +
            ": timed out: it is making no progress");
      }
    }
    if (on_progress) on_progress(done_bytes, total_bytes);
    if (std::ranges::all_of(replies, &v1::Progress::finished)) return replies;
    if (outdated && outdated(nullptr))
      return absl::UnavailableError("the cluster has changed");
    // So the end is noticed within a twentieth of the time that it took.
    std::this_thread::sleep_for(
        std::min((SteadyClock::now() - start) / 20, kLongestPollPause));
  }
}

absl::Status CheckNames(const std::string& checkpoint,
                        const std::vector<std::string>& tables) {
  RETURN_IF_ERROR(CheckName(checkpoint, "checkpoint"));
  for (const std::string& table : tables) RETURN_IF_ERROR(CheckName(table));
  return absl::OkStatus();
}

absl::Status CheckIdle(const Cluster& cluster, Cluster::Shards shards,
                       const std::string& checkpoint) {
  v1::CheckIdleRequest request;
  request.set_checkpoint(checkpoint);
  return AskAll<v1::CheckIdleReply>(shards, method::kCheckIdle, request,
                                    cluster.Deadline())
      .status();
}

absl::StatusOr<std::vector<CheckpointInfo>> ListCheckpoints(
    const Cluster& cluster) {
  std::vector<CheckpointInfo> infos;
  for (v1::ListCheckpointsRequest request;;
       request.set_after(infos.back().name)) {
    ASSIGN_OR_RETURN(const auto page, AskFirst<v1::ListCheckpointsReply>(
                                          cluster, method::kListCheckpoints,
                                          request, cluster.Deadline()));
    if (page.checkpoints().empty()) return infos;
    for (const v1::Checkpoint& message : page.checkpoints()) {
      ASSIGN_OR_RETURN(infos.emplace_back(), InfoOf(message));
    }
  }
}

absl::Status DeleteCheckpoint(const Cluster& cluster, const std::string& name) {
  RETURN_IF_ERROR(CheckNames(name, {}));
  // In this order, since a restore passes from shard 0 to the others.
  for (const Cluster::Shards shards : {cluster.first(), cluster.others()})
    RETURN_IF_ERROR(CheckIdle(cluster, shards, name));
  v1::DeleteCheckpointRequest request;
  request.set_name(name);
  return AskFirst<v1::DeleteCheckpointReply>(cluster, method::kDeleteCheckpoint,
                                             request, cluster.Deadline())
      .status();
}

}  // namespace sherwood::internal
