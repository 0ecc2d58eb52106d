// Saving and restoring, with the servers' own classes and no network.

#pragma once

#include <deque>
#include <thread>

#include "base/random_id.h"
#include "server/checkpoints/checkpoints.h"
#include "tests/server/shard_helpers.h"
#include "tests/support/memory_file_system.h"

namespace sherwood {

template <typename Poll>
absl::Status Await(Poll poll) {
  while (true) {
    ASSIGN_OR_RETURN(const TaskProgress progress, poll());
    if (progress.finished) return absl::OkStatus();
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

// Shards that share a disk, and the steps that a client would take. Saves
// and restores take every table, and the rest is about table "t".
class Shards {
 public:
  Shards(MemoryFileSystem& files, uint32_t count, uint32_t slots,
         const DurabilityOptions& durable = {}, size_t memory_bytes = SIZE_MAX,
         std::shared_ptr<BlobStore> store = nullptr)
      : directory(store ? std::move(store) : FileStore(files, "/saves")) {
    Must(MakeDirectories(files, "/saves"));
    for (uint32_t i = 0; i < count; ++i) {
      DurabilityOptions own = durable;
      if (i > 0 && !own.data_dir.empty()) own.data_dir += std::to_string(i);
      servers.emplace_back(files, directory, i, SlotMap::Fixed(slots, count),
                           own, memory_bytes);
    }
  }

  void Create(const TableConfig& config) {
    Spread(
        Must(servers[0].shard.catalog().Create(Must(Complete(config)), false)));
  }

  void Write(WriteKind kind, const Keys& keys, uint64_t seed = 1) {
    for (Server& server : servers)
      Must(WriteTo(server.shard, "t", kind, keys, seed));
  }

  Contents Rows() {
    Contents all;
    for (Server& server : servers) all.merge(ContentsOf(server.shard, "t"));
    return all;
  }

  absl::StatusOr<CheckpointRef> Begin(const std::string& name, bool incremental,
                                      bool overwrite = false) {
    return Begin({.checkpoint = {name},
                  .incremental = incremental,
                  .overwrite = overwrite});
  }

  absl::StatusOr<CheckpointRef> Begin(SavePlan plan) {
    plan.checkpoint.id = RandomId();
    if (plan.tables.empty()) {
      for (const uint64_t id : ids()) plan.tables.push_back({id});
    }
    for (Server& server : servers) {
      ASSIGN_OR_RETURN(plan, server.checkpoints.saver.Begin(plan));
    }
    return plan.checkpoint;
  }

  absl::StatusOr<Manifest> Wait(const CheckpointRef& checkpoint) {
    absl::Status status;
    for (Server& server : servers)
      status.Update(
          Await([&] { return server.checkpoints.saver.Poll(checkpoint); }));
    RETURN_IF_ERROR(status);
    return directory.Publish(checkpoint);
  }

  absl::StatusOr<Manifest> Save(const std::string& name,
                                bool incremental = false,
                                bool overwrite = false) {
    ASSIGN_OR_RETURN(const CheckpointRef checkpoint,
                     Begin(name, incremental, overwrite));
    return Wait(checkpoint);
  }

  absl::Status Restore(const std::string& name, bool live = false,
                       bool weights_only = false) {
    RestorePlan plan = {RandomId(), name, {}, weights_only, live};
    for (const bool confirm : {false, true}) {
      plan.confirm = confirm;
      for (Server& server : servers)
        RETURN_IF_ERROR(
            Await([&] { return server.checkpoints.restorer.Check(plan); }));
    }
    ASSIGN_OR_RETURN(const auto decision,
                     servers[0].checkpoints.restorer.Commit(plan.id));
    for (const TableRecord& record : decision.records) Spread(record);
    return AwaitLoad();
  }

  absl::Status AwaitLoad() {
    for (Server& server : servers)
      RETURN_IF_ERROR(
          Await([&] { return server.checkpoints.loader.Poll(ids()); }));
    return absl::OkStatus();
  }

  uint64_t id() {
    return Must(servers[0].shard.catalog().Find("t"))->record.id;
  }

  struct Server {
    Server(FileSystem& files, const CheckpointDirectory& directory,
           uint32_t index, const SlotMap& map, const DurabilityOptions& durable,
           size_t memory_bytes)
        : shard(index, map, SystemMicros, memory_bytes),
          durability(Must(Durability::Open(files, durable, shard.engine))),
          checkpoints(shard.engine, directory, *durability) {}

    TestShard shard;
    std::unique_ptr<Durability> durability;
    Checkpoints checkpoints;
  };

  const CheckpointDirectory directory;
  std::deque<Server> servers;

 private:
  std::vector<uint64_t> ids() {
    std::vector<uint64_t> all;
    for (const Catalog::Table& table : servers[0].shard.catalog().List())
      all.push_back(table->record.id);
    return all;
  }

  void Spread(const TableRecord& record) {
    for (Server& server : servers)
      Must(server.shard.catalog().Install(record, false));
  }
};

inline Contents SavedRows(const CheckpointDirectory& directory,
                          const std::string& name) {
  Contents contents;
  Must(Must(Checkpoint::Open(directory, name))
           .Read({"t"}, [&](const RowsChunk& chunk) {
             AddRows(chunk.keys, chunk.rows, contents);
             return absl::OkStatus();
           }));
  return contents;
}

class SavedTest : public testing::Test {
 protected:
  SavedTest() {
    shards_.Create({"t", 2, Adagrad()});
    shards_.Write(WriteKind::kPush, Range(3000));
    base_ = Must(shards_.Save("base"));
  }

  MemoryFileSystem files_;
  Shards shards_{files_, 2, 2};
  Manifest base_;
};

}  // namespace sherwood
