// Every handler of the public services, on a fixed server that has a log and
// some tables. The input is a series of calls: a byte that picks the method,
// two of length, and the request. Each must be answered once, no row may be
// left not finite, and the log must bring the same rows back.

#include <spdlog/spdlog.h>

#include <google/protobuf/stubs/logging.h>
#include <cmath>
#include <deque>
#include <map>

#include "core/invariant.h"
#include "core/settings.h"
#include "server/engine/scan.h"
#include "server/service/admin_service.h"
#include "server/service/checkpoints_service.h"
#include "server/service/rows_service.h"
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

void ServeCalls(FileSystem& files, FuzzedShard& server,
                std::span<const uint8_t> input) {
  auto& [shard, durability] = server;
  const MemoryPlan memory = {128 << 20, 8 << 20};
  std::deque<std::atomic<int>> answers;
  RpcMetrics metrics;
  Groups groups(shard.engine, memory.step_bytes(), memory.request_bytes);
  Checkpoints checkpoints(shard.engine, CheckpointDirectory(files, "/saves"),
                          *durability);
  Service methods = RowsService(shard.engine, *durability, groups, metrics);
  methods.merge(AdminService(shard.engine, *durability, groups, memory, metrics,
                             nullptr));
  methods.merge(CheckpointsService(&checkpoints));

  while (input.size() >= 3) {
    const Method& method =
        std::next(methods.begin(), static_cast<int>(input[0] % methods.size()))
            ->second;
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
