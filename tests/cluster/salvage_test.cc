#include "tests/support/elastic_cluster.h"

namespace sherwood {
namespace {

class Salvage : public testing::Test {
 protected:
  Ran Run(const std::string& name, const std::vector<size_t>& servers,
          const std::string& flags = "") {
    std::string command = "sherwood salvage " + files_.Path(name);
    for (const size_t i : servers) command += " " + cluster_.data_dir(i);
    return Shell(command + " " + flags);
  }

  auto Restored(const std::string& name) {
    const TestCluster fixed(2, {"--checkpoint-dir=" + files_.folder()});
    Must(fixed.Connect().Restore(name));
    return Dump(Must(fixed.Connect().OpenTable("t")));
  }

  void KillAll() {
    for (size_t i = 0; i < cluster_.size(); ++i) cluster_.Stop(i, SIGKILL);
  }

  std::string Fingerprint() {
    return Shell("sh -c 'cksum " + cluster_.files.Path("data-*/*") + "'")
        .output;
  }

  const ScratchFiles files_;
  ElasticCluster cluster_{{.flags = {"--log-limit=64KiB"}}};
  const Table table_ =
      Filled(cluster_.Connect(), {.name = "t", .dim = 4, .optimizer = Adam{}});
};

TEST_F(Salvage, MakesACheckpointOfTheFreshestCopiesAndChangesNoFile) {
  cluster_.Stop(2, SIGKILL);  // Its rows go out of date.
  Must(table_.Erase(Range(1000)));
  Must(AddOne(table_, Range(2000, 4000)));
  cluster_.AwaitSettled();
  const auto rows = Dump(table_);
  EXPECT_TRUE(Ends(Run("early", {2, 0}), 1, "in use by another server"));
  cluster_.etcd->Stop(SIGKILL);
  KillAll();

  const std::string before = Fingerprint();
  EXPECT_TRUE(Ends(Run("all", {2, 1, 0}), 0, "5,000 rows"));
  EXPECT_TRUE(Restored("all") == rows);
  EXPECT_EQ(Fingerprint(), before);
  EXPECT_TRUE(Ends(Run("all", {0, 1}), 1, "already"));
}

TEST_F(Salvage, NamesTheServersThatItLacks) {
  const auto rows = Dump(table_);
  for (size_t i = 0; i < cluster_.size(); ++i) {
    WaitUntil([&] {
      return std::filesystem::last_write_time(cluster_.data_dir(i) +
                                              "/cluster") +
                 std::chrono::seconds(1) <
             std::filesystem::file_time_type::clock::now();
    });
  }
  KillAll();
  EXPECT_TRUE(Ends(Run("two", {0, 1}), 1, cluster_[2].address()));
  EXPECT_EQ(nlohmann::json::parse(
                Run("two", {0, 1}, "--partial --json").output)["rows"],
            5000);
  EXPECT_TRUE(Restored("two") == rows);
  EXPECT_TRUE(Ends(Run("one", {0}), 1, "--partial"));
  EXPECT_TRUE(
      Ends(Run("one", {0}, "--partial"), 0, "of 16 slots have no copy"));
  const auto some = Restored("one");
  EXPECT_LT(some.size(), rows.size());
  EXPECT_TRUE(std::ranges::includes(rows, some));
  EXPECT_TRUE(Ends(Shell("sherwood salvage " + cluster_.files.Path("data-*")),
                   2, "is a data directory"));
  EXPECT_TRUE(Ends(Run("twice", {0, 0}), 2, "the same server"));
  EXPECT_TRUE(
      Ends(Run("none", {}, files_.folder()), 2, "not the data directory"));
}

}  // namespace
}  // namespace sherwood
