// Every handler of the public services, on a fixed server that has a log and
// some tables, and on a follower. The input is a series of calls: a byte that
// picks the method, two of length, and the request. Each must be answered once,
// no row may be left not finite, and the log must bring the same rows back.

#include <spdlog/spdlog.h>

#include <google/protobuf/stubs/logging.h>
#include <cmath>
#include <deque>
#include <map>

#include "base/invariant.h"
#include "core/settings.h"
#include "proto/methods.h"
#include "proto/wire.h"
#include "server/engine/scan.h"
#include "server/service/admin_service.h"
#include "server/service/checkpoints_service.h"
#include "server/service/feed_service.h"
#include "server/service/follower_service.h"
#include "server/service/rows_service.h"
#include "sherwood/v1/feed.pb.h"
#include "tests/support/memory_file_system.h"
#include "tests/support/test_shard.h"

namespace sherwood {
namespace {

struct FuzzedShard {
  explicit FuzzedShard(FileSystem& files)
      : durability(Durability::Open(files, {"/data", DurabilityMode::kLog},
                                    shard.engine)
                       .value()) {}

  // The seeds name them by these ids.
  void AddTables() {
    const TableConfig configs[] = {
        {"a", 2, Adagrad()},
        {.name = "b",
         .dim = 3,
         .optimizer = Adam(),
         .layout = Layout::kPacked,
         .dtype = Dtype::kFloat16},
        {.name = "c", .dim = 1, .retention = {.min_count = 2, .max_rows = 8}}};
    for (uint64_t id = 0; const TableConfig& config : configs)
      SHERWOOD_INVARIANT(shard.catalog()
                             .Install({++id, 1, true, Complete(config).value()},
                                      /*accept_data_loss=*/true)
                             .ok());
  }

  // But for tables that a restore may still be filling.
  std::map<std::pair<uint64_t, Key>, std::vector<float>> Weights() {
    std::map<std::pair<uint64_t, Key>, std::vector<float>> all;
    for (const Catalog::Table& table : shard.catalog().List()) {
      if (table->record.origin.restore_id != 0) continue;
      RowPage page;
      SHERWOOD_INVARIANT(ScanRows(shard, *table->rows, {}, shard.slot_count(),
                                  SIZE_MAX, {}, page)
                             .ok());
      for (auto row = page.rows.begin(); const Key key : page.keys) {
        all[{table->record.id, key}].assign(row, row + table->rows->dim());
        row += table->rows->dim();
      }
      SHERWOOD_INVARIANT(std::ranges::all_of(
          page.rows, [](float x) { return std::isfinite(x); }));
    }
    return all;
  }

  TestShard shard{0, SlotMap::Fixed(4, 1),
                  [] { return uint64_t{10'000'000'000}; }, 16 << 20};
  const std::unique_ptr<Durability> durability;
};

// It has no source. Its tables are as the shard's, and have three rows each.
void FillFollower(Follower& follower, Shard& shard) {
  const Key keys[] = {1, 2, 3};
  Model model;
  for (const Catalog::Table& table : shard.catalog().List()) {
    const auto rows = follower.NewTable(table->record.config);
    const std::vector<float> weights(std::size(keys) * rows->dim(), 0.5F);
    SHERWOOD_INVARIANT(rows->Put(keys, weights.data()).ok());
    model.Add(table->record, rows, table->record.id);
  }
  model.Complete();
  follower.Publish(std::move(model));
}

// A slot's notes start at a random offset, which no input could guess. So each
// offset of a request counts from the one that the slot last gave.
Handler WithRelativeOffsets(const Handler& get_changes) {
  const auto given = std::make_shared<std::map<uint32_t, uint64_t>>();
  return [=](const Rope& message, const Respond& respond) {
    v1::ChangesRequest request;
    if (!Decode(message, kMaxHeadBytes, request).ok())
      return get_changes(message, respond);
    for (v1::Bookmark& each : *request.mutable_bookmarks())
      each.set_offset(each.offset() + (*given)[each.slot()]);
    get_changes(Encode(request), [=](const absl::StatusOr<Rope>& answer) {
      v1::ChangesReply reply;
      if (answer.ok())
        SHERWOOD_INVARIANT(Decode(*answer, kMaxMessageBytes, reply).ok());
      for (const v1::ChangesReply::Slot& each : reply.slots())
        (*given)[each.next().slot()] = each.next().offset();
      respond(answer);
    });
  };
}

void ServeCalls(FileSystem& files, FuzzedShard& server,
                std::span<const uint8_t> input) {
  auto& [shard, durability] = server;
  const MemoryPlan memory = {128 << 20, 8 << 20};
  std::deque<std::atomic<int>> answers;
  RpcMetrics metrics;
  Groups groups(shard.engine, memory.step_bytes(), memory.request_bytes);
  Checkpoints checkpoints(shard.engine, CheckpointDirectory(files, "/saves"),
                          *durability);
  Follower follower({}, 0, SlotMap::Fixed(4, 1));
  FillFollower(follower, shard);
  // The seeds name methods by their places here, so a new one moves the rest.
  std::vector<Method> methods;
  const auto add = [&](const Service& service) {
    for (const auto& [path, method] : service) methods.push_back(method);
  };
  add(AdminService(shard.engine, *durability, groups, memory, metrics,
                   nullptr));
  add(CheckpointsService(&checkpoints));
  add(RowsService(shard.engine, *durability, groups, memory, metrics));
  Service feed = FeedService(shard, memory, metrics);
  Handler& get_changes = feed[method::kGetChanges].handler;
  get_changes = WithRelativeOffsets(get_changes);
  add(feed);
  for (const auto& [service, threads] :
       FollowerServices(follower, memory, metrics, 1))
    add(service);

  while (input.size() >= 3) {
    const Method& method = methods[input[0] % methods.size()];
    const size_t size =
        std::min<size_t>(input[1] | input[2] << 8, input.size() - 3);
    Rope request;
    request.Append(input.subspan(3, size), nullptr);
    input = input.subspan(3 + size);
    if (method.reply_bytes) method.reply_bytes(request);
    method.handler(request,
                   [&count = answers.emplace_back()](const auto&) { ++count; });
  }
  groups.Stop();
  for (const std::atomic<int>& count : answers) SHERWOOD_INVARIANT(count == 1);
}

}  // namespace
}  // namespace sherwood

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace sherwood;
  const google::protobuf::LogSilencer quiet;
  spdlog::set_level(spdlog::level::off);
  MemoryFileSystem files;
  SHERWOOD_INVARIANT(MakeDirectories(files, "/saves").ok());
  auto server = std::make_unique<FuzzedShard>(files);
  server->AddTables();
  ServeCalls(files, *server, {data, size});
  const auto weights = server->Weights();
  SHERWOOD_INVARIANT(server->durability->Flush().ok());
  server = nullptr;
  SHERWOOD_INVARIANT(FuzzedShard(files).Weights() == weights);
  return 0;
}
