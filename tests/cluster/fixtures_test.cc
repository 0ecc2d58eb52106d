// Files that each format version's first release wrote must open for good. So a
// fixture is never changed: a new version gets a new one, which this test
// writes to the folder that SHERWOOD_WRITE_FIXTURE names.

#include "tests/support/scratch_files.h"
#include "tests/support/test_cluster.h"

namespace sherwood {
namespace {

std::vector<TableConfig> FixtureTables() {
  return {
      {"sgd", 1, Sgd{0.5F}, Constant{2}},
      {"adagrad", 2, Adagrad{0.1F, 0.2F, 0.3F}, Uniform{-1, 2}, 7},
      {"rowwise",
       3,
       RowwiseAdagrad{0.3F, 0.2F, 0.1F},
       Normal{1, 2},
       {},
       Layout::kPacked},
      {"adam", 2, Adam{0.1F, 0.2F, 0.3F, 0.4F, 0.5F}, TruncatedNormal{3, 1}},
      {"ftrl", 2, Ftrl{0.4F, 0.3F, 0.2F, 0.1F}},
      {.name = "counted",
       .dim = 3,
       .optimizer = Adagrad(),
       .dtype = Dtype::kFloat16,
       .retention = {.min_count = 3,
                     .ttl_seconds = 9000,
                     .max_rows = 8000,
                     .eviction = Eviction::kLfu,
                     .half_life_seconds = 7000}},
      {.name = "drawn",
       .dim = 2,
       .dtype = Dtype::kBfloat16,
       .retention = {.admit_probability = 0.5F, .eviction = Eviction::kLru}}};
}

void FixtureStep(const Client& client, int step) {
  std::mt19937_64 random(step);
  const Group group = Must(client.JoinGroup({"fixture", 1}));
  for (const TableConfig& config : FixtureTables()) {
    const Table table = Must(client.CreateTable(config));
    const Keys keys = {0, UINT64_MAX, 5, 5, Key(10 + step), Key(11 + step)};
    const Floats gradients = RandomFloats(random, keys.size() * config.dim);
    const PushBatch batch = {
        table,
        keys,
        gradients,
        {.learning_rate = step % 2 ? 0.25F : std::optional<float>(),
         .event_time =
             std::chrono::system_clock::from_time_t(1'700'000'000 + step)}};
    // Only a group's steps draw the same on every run.
    Must(config.dtype == Dtype::kFloat32 ? client.Push({&batch, 1})
                                         : group.Push({&batch, 1}));
    Must(table.Assign(Keys{Key(20 + step)}, RandomFloats(random, config.dim)));
    Must(table.Erase(Keys{Key(9 + step)}));
  }
  Must(group.Leave());
}

// One more step on each shows that the optimizers' state is the same too.
void ExpectSteps(const Client& client, int steps) {
  const TestCluster reference(1);
  const Client expected = reference.Connect();
  for (int step = 0; step <= steps; ++step) FixtureStep(expected, step);
  FixtureStep(client, steps);
  for (const TableConfig& config : FixtureTables())
    EXPECT_TRUE(Dump(Must(client.OpenTable(config.name))) ==
                Dump(Must(expected.OpenTable(config.name))))
        << config.name;
}

// The checkpoints have two parts. The data directory has a snapshot, and then a
// log with every kind of mutation.
void WriteFixture(const std::string& folder) {
  const std::string saves = "--checkpoint-dir=" + folder + "/checkpoints";
  const TestCluster trainer(2, {saves, "--slots=4"});
  FixtureStep(trainer.Connect(), 0);
  Must(trainer.Connect().Save("base"));
  FixtureStep(trainer.Connect(), 1);
  Must(trainer.Connect().Save(
      "increment", {.incremental = true, .metadata = {{"step", "2"}}}));

  TestCluster cluster(1, {saves, "--slots=4"}, folder);
  cluster.Restart(0, {"--durability=checkpoint"});
  Must(cluster.Connect().Restore("base"));
  cluster.Restart(0);
  Must(cluster.Connect().Restore("increment", {.live = true}));
  Must(cluster.Connect().CreateTable(Counter("dropped")));
  Must(cluster.Connect().admin().DropTable("dropped"));
  FixtureStep(cluster.Connect(), 2);
}

void CheckFixture(const std::string& folder) {
  const ScratchFiles copy;
  std::filesystem::copy(folder, copy.folder(),
                        std::filesystem::copy_options::recursive);
  const TestCluster restored(1,
                             {"--checkpoint-dir=" + copy.Path("checkpoints")});
  EXPECT_EQ(Must(restored.Connect().Restore("increment")).metadata.at("step"),
            "2");
  ExpectSteps(restored.Connect(), 2);
  const TestCluster recovered(1, {"--slots=4"}, copy.folder());
  ExpectSteps(recovered.Connect(), 3);
}

TEST(Fixtures, WhatThisVersionWritesOpens) {
  const ScratchFiles files;
  const char* named = std::getenv("SHERWOOD_WRITE_FIXTURE");
  const std::string folder = named == nullptr ? files.folder() : named;
  WriteFixture(folder);
  CheckFixture(folder);
}

TEST(Fixtures, Version1Opens) { CheckFixture(SHERWOOD_FIXTURES "/v1"); }

}  // namespace
}  // namespace sherwood
