// A data disk that is small, full, idle or gone.

#include "tests/server/shards.h"
#include "tests/support/threads.h"

namespace sherwood {
namespace {

class Disk : public testing::Test {
 protected:
  // As the service does. An error means that nothing was applied.
  absl::Status Write(WriteKind kind, const Keys& keys) {
    Durability& durability = *shards_->servers[0].durability;
    const bool erases = kind == WriteKind::kErase;
    RETURN_IF_ERROR(
        durability.CheckRoom(keys.size() * (erases ? 8 : 72), erases));
    shards_->Write(kind, keys);
    Must(durability.Flush());
    return absl::OkStatus();
  }

  void ExpectToRecover() {
    const Contents before = shards_->Rows();
    Start();
    EXPECT_TRUE(shards_->Rows() == before);
  }

  void Start() {
    shards_ = nullptr;
    shards_ =
        std::make_unique<Shards>(files_, 1, 4, DurabilityOptions{"/data"});
  }

  void SetUp() override {
    Start();
    shards_->Create({"t", 16});
  }

  MemoryFileSystem files_;
  std::unique_ptr<Shards> shards_;
};

TEST_F(Disk, ASmallOneBringsSnapshotsForward) {
  files_.LeaveFree(2 << 20);
  for (int push = 0; push < 100; ++push)  // Seven times the disk.
    WaitUntil([&] { return Write(WriteKind::kPush, Range(2000)).ok(); });
  ExpectToRecover();
}

TEST_F(Disk, OneThatTheRowsOutgrowRefusesWritesUntilSomeAreErased) {
  files_.LeaveFree(2 << 20);
  Key next = 0;
  absl::Status status;
  for (int refusals = 0; refusals < 30;) {
    status = Write(WriteKind::kPush, Range(500, next));
    next += status.ok() ? 500 : 0;
    refusals = status.ok() ? 0 : refusals + 1;
    if (!status.ok())
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  EXPECT_FAILS(status, kUnavailable, "the data disk is full");
  ExpectToRecover();
  WaitUntil([&] { return Write(WriteKind::kErase, Range(next / 4)).ok(); });
  WaitUntil([&] { return Write(WriteKind::kPush, Range(500, next)).ok(); });
  ExpectToRecover();
}

TEST_F(Disk, TheLogIsSyncedInTheBackground) {
  Must(Write(WriteKind::kPush, Range(100)));
  WaitUntil([&] { return files_.IsSynced("/data/log-00000000"); });
  files_.LosePower(/*holes=*/true);
  ExpectToRecover();
}

TEST_F(Disk, ALogThatIsDeletedStopsWrites) {
  Must(Write(WriteKind::kPush, Range(100)));
  Must(files_.Remove("/data/log-00000000"));
  const Durability& durability = *shards_->servers[0].durability;
  WaitUntil([&] { return !durability.CheckRoom(0, false).ok(); });
  EXPECT_THAT(durability.Flush().ToString(),
              testing::HasSubstr("has been deleted"));
}

}  // namespace
}  // namespace sherwood
