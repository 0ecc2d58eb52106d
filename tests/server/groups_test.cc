// Groups on one shard, a piece at a time.

#include "server/groups/groups.h"

#include <gmock/gmock.h>

#include <future>

#include "server/durability/durability.h"
#include "tests/server/clocked_shard.h"
#include "tests/support/memory_file_system.h"

namespace sherwood {
namespace {

using testing::ElementsAre;
using Reply = std::future<absl::Status>;

bool IsAnswered(const Reply& reply) {
  return reply.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

// One life of a server with 4 slots and a log, and one group of 3 that sums.
class Host : public ClockedShard {
 public:
  explicit Host(FileSystem& files, size_t group_bytes = 1 << 20)
      : durability_(Must(Durability::Open(files, {"/data"}, shard.engine))),
        groups(shard.engine, 2 * group_bytes, group_bytes) {
    Create(Retention());
  }
  ~Host() {
    groups.Stop();
    durability_->Flush().IgnoreError();
  }

  struct Sent {
    Keys keys;  // Those in other slots are left out.
    float gradient = -1;
    uint32_t first_slot = 0;
    uint32_t end_slot = 4;
    std::optional<float> rate;
    SteadyClock::duration wait = std::chrono::minutes(1);
  };

  Reply Send(uint32_t worker, uint64_t step, Sent sent) {
    std::erase_if(sent.keys, [&](Key key) {
      return SlotOf(key, 4) < sent.first_slot ||
             SlotOf(key, 4) >= sent.end_slot;
    });
    const Floats gradients(sent.keys.size(), sent.gradient);
    const std::vector<TestShard::Part> parts = {
        {table(), sent.keys, gradients.data(), sent.rate}};
    StepPiece piece =
        Must(StepPiece::Make(shard.engine, sent.first_slot, sent.end_slot,
                             TestShard::WritePartsOf(parts),
                             shard.BatchOf(WriteKind::kPush, parts), {}));
    piece.step = step;
    piece.sequence = now_us;
    piece.deadline = SteadyClock::now() + sent.wait;
    const auto promise = std::make_shared<std::promise<absl::Status>>();
    Reply reply = promise->get_future();
    groups.Push(MemberOf(worker), std::move(piece),
                [promise](const absl::StatusOr<Written>& written) {
                  promise->set_value(written.ok() && !written->failures.empty()
                                         ? written->failures[0].status
                                         : written.status());
                });
    return reply;
  }

  Member MemberOf(uint32_t worker) const {
    return {"g", generation, 3, worker, true};
  }

  uint64_t generation = 1;

 private:
  const std::unique_ptr<Durability> durability_;

 public:
  Groups groups;
};

class GroupsTest : public testing::Test {
 protected:
  void Restart(size_t group_bytes = 1 << 20) {
    host_ = nullptr;
    host_ = std::make_unique<Host>(files_, group_bytes);
  }

  MemoryFileSystem files_;
  std::unique_ptr<Host> host_ = std::make_unique<Host>(files_);
  const Keys keys_ = Range(40);
};

TEST_F(GroupsTest, AddsInOrderOfWorkerWhateverTheOrderOfArrival) {
  const float gradients[] = {1e8F, -1e8F, -1};  // Any other order loses the 1.
  std::array<uint32_t, 3> order = {0, 1, 2};
  uint64_t step = 0;
  do {
    ++step;
    std::vector<Reply> replies;
    for (const uint32_t worker : order) {
      EXPECT_TRUE(std::ranges::none_of(replies, IsAnswered));
      replies.push_back(host_->Send(worker, step, {keys_, gradients[worker]}));
    }
    for (Reply& reply : replies) Must(reply.get());
  } while (std::ranges::next_permutation(order).found);
  EXPECT_EQ(host_->Pull(keys_), Floats(40, 11));
  EXPECT_EQ(host_->groups.resources().steps, 6);
}

TEST_F(GroupsTest, TheBarrierIsForEachSlotAndARetryCountsOnce) {
  Reply low = host_->Send(0, 1, {keys_, -1, 0, 2});
  Reply first_try = host_->Send(1, 1, {keys_});
  Reply whole = host_->Send(1, 1, {keys_});
  EXPECT_FAILS(first_try.get(), kUnknown, "sent again");
  EXPECT_FAILS(host_->Send(1, 1, {keys_, -1, 1, 3}).get(), kInvalidArgument,
               "overlap");
  Reply empty = host_->Send(2, 1, {});
  Must(low.get());
  EXPECT_FALSE(IsAnswered(whole) || IsAnswered(empty));
  EXPECT_THAT(host_->groups.List()[0].missing, ElementsAre(0));

  Restart();  // With two slots done.
  EXPECT_FAILS(whole.get(), kUnavailable, "stopping");
  whole = host_->Send(1, 1, {keys_});
  empty = host_->Send(2, 1, {});
  Must(host_->Send(0, 1, {keys_, -1, 2, 4}).get());
  Must(whole.get());
  Must(empty.get());

  Restart();
  Must(host_->Send(2, 1, {}).get());
  Must(host_->Send(1, 1, {keys_}).get());
  EXPECT_EQ(host_->Pull(keys_), Floats(40, 7));
}

TEST_F(GroupsTest, LeavingReleasesTheStepAndOutlivesARestart) {
  Reply first = host_->Send(0, 1, {keys_});
  Reply second = host_->Send(1, 1, {keys_});
  EXPECT_FAILS(host_->groups.Leave(host_->MemberOf(1), 0), kFailedPrecondition,
               "pushed a later one");
  Must(host_->groups.Leave(host_->MemberOf(2), 0));
  Must(first.get());
  Must(second.get());
  Must(host_->groups.Leave(host_->MemberOf(1), 1));

  Restart();
  Must(host_->Send(0, 2, {keys_}).get());
  EXPECT_EQ(host_->Pull(keys_), Floats(40, 8));
  EXPECT_FAILS(host_->Send(1, 3, {}).get(), kFailedPrecondition, "has left");
  Must(host_->groups.Leave(host_->MemberOf(0), 2));
  EXPECT_TRUE(host_->groups.List().empty());
}

TEST_F(GroupsTest, AWorkerMayWaitLongerThanAWriteCanBeRetried) {
  Reply early = host_->Send(0, 1, {keys_});
  host_->now_us += 3 * kRetryWindow.count();
  Reply late = host_->Send(1, 1, {keys_});
  host_->now_us += 3 * kRetryWindow.count();
  Must(host_->groups.Leave(host_->MemberOf(2), 0));
  Must(early.get());
  Must(late.get());
  EXPECT_EQ(host_->Pull(keys_), Floats(40, 7));
}

TEST_F(GroupsTest, ATimeoutBreaksTheGroupUntilANewGeneration) {
  EXPECT_FAILS(host_->Send(1, 1, {.keys = keys_, .wait = {}}).get(),
               kDeadlineExceeded, "step 1 timed out waiting for workers 0, 2");
  EXPECT_FAILS(host_->Send(0, 1, {keys_}).get(), kDeadlineExceeded,
               "group 'g' is broken");
  host_->generation = 2;
  Reply stale = host_->Send(0, 1, {keys_});
  host_->generation = 3;
  std::array replies = {host_->Send(0, 1, {keys_}), host_->Send(1, 1, {}),
                        host_->Send(2, 1, {})};
  for (Reply& reply : replies) Must(reply.get());
  EXPECT_FAILS(stale.get(), kAborted, "newer generation");
  host_->generation = 2;
  EXPECT_FAILS(host_->Send(1, 1, {keys_}).get(), kAborted, "newer generation");
  EXPECT_EQ(host_->Pull(keys_), Floats(40, 6));
}

TEST_F(GroupsTest, WorkersThatDisagreeBreakTheGroupBeforeAnyStep) {
  Reply first = host_->Send(0, 1, {.keys = keys_, .rate = 0.5F});
  EXPECT_FAILS(host_->Send(1, 1, {keys_}).get(), kInvalidArgument,
               "0's learning rate is 0.5, and worker 1's is the table's");
  EXPECT_FAILS(first.get(), kInvalidArgument, "broken");
  host_->generation = 2;
  first = host_->Send(0, 2, {keys_});
  EXPECT_FAILS(host_->Send(1, 1, {keys_}).get(), kAborted, "at steps 1 and 2");
  EXPECT_EQ(host_->Usage().rows, 0);
}

TEST_F(GroupsTest, PiecesThatAreAheadCannotShutOutThoseThatAreNeeded) {
  const Keys many = Range(4000);  // About 20 KB in a slot.
  Restart(80'000);
  std::vector<Reply> replies;
  replies.push_back(host_->Send(0, 1, {many, -1, 1, 4}));
  EXPECT_FAILS(host_->Send(1, 1, {many, -1, 1, 4}).get(), kUnavailable,
               "overloaded");
  for (uint32_t worker = 0; worker < 3; ++worker)
    replies.push_back(host_->Send(worker, 1, {many, -1, 0, 1}));
  for (uint32_t slot = 1; slot < 4; ++slot) {
    for (const uint32_t worker : {1, 2})
      replies.push_back(host_->Send(worker, 1, {many, -1, slot, slot + 1}));
  }
  for (Reply& reply : replies) Must(reply.get());
  EXPECT_EQ(host_->Pull(many), Floats(4000, 8));
}

TEST(Concurrent, WorkersTakeStepsTogetherAndLeaveApart) {
  MemoryFileSystem files;
  Host host(files);
  OnThreads(3, [&](uint32_t worker) {
    const uint64_t steps = 20 + 10 * worker;
    for (uint64_t step = 1; step <= steps; ++step) {
      std::array replies = {
          host.Send(worker, step, {Range(40), -1, 0, worker + 1}),
          host.Send(worker, step, {Range(40), -1, worker + 1, 4})};
      for (Reply& reply : replies) Must(reply.get());
    }
    Must(host.groups.Leave(host.MemberOf(worker), steps));
  });
  EXPECT_EQ(host.Pull(Range(40)), Floats(40, 95));
}

TEST(Rendezvous, FormsOnlyFromWorkersThatAreStillAsking) {
  Rendezvous rendezvous;
  auto now = SteadyClock::now();
  const auto join = [&](uint32_t worker, uint64_t ticket, uint32_t size = 2) {
    return rendezvous.Join({"g", 0, size, worker}, ticket, 1000, now);
  };
  EXPECT_THAT(Must(join(0, 10)).missing, ElementsAre(1));
  EXPECT_FAILS(join(1, 11, 3), kInvalidArgument,
               "worker 1 has the mean of 3, and worker 0 has the mean of 2");
  // That worker has died, and its job has started again at once.
  EXPECT_THAT(Must(join(1, 21)).missing, ElementsAre(0));
  EXPECT_THAT(Must(join(1, 21)).missing, ElementsAre(0));
  EXPECT_THAT(Must(join(0, 20)).missing, ElementsAre(1));
  EXPECT_EQ(Must(join(1, 21)).generation, 1000);
  EXPECT_EQ(Must(join(0, 20)).generation, 1000);

  Must(join(0, 29, 3));
  now += std::chrono::seconds(2);
  Must(join(1, 32));
  Must(join(0, 30));
  Must(join(0, 31));
  EXPECT_FAILS(join(0, 30), kAlreadyExists, "as worker 0");
  EXPECT_EQ(Must(join(1, 32)).generation, 1001);
  EXPECT_FAILS(join(2, 33), kInvalidArgument, "no worker 2");
}

}  // namespace
}  // namespace sherwood
