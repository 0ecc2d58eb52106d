#pragma once

#include "server/durability/durability.h"
#include "tests/server/shard_helpers.h"
#include "tests/support/memory_file_system.h"
#include "tests/support/threads.h"

namespace sherwood {

// One life of a server whose memory holds about a thousand narrow rows.
struct SpillingShard {
  static constexpr size_t kMemory = 256 << 10;
  static constexpr uint32_t kSlots = 4;

  explicit SpillingShard(size_t memory_bytes = kMemory)
      : shard(
            0, SlotMap::Fixed(kSlots, 1), [this] { return now_us.load(); },
            memory_bytes) {}

  absl::Status Open(FileSystem& files,
                    const DurabilityOptions& options = {"/data"}) {
    ASSIGN_OR_RETURN(durability,
                     Durability::Open(files, options, shard.engine));
    return absl::OkStatus();
  }

  void Create(const TableConfig& config) {
    Must(shard.catalog().Create(Must(Complete(config)), true));
  }
  Catalog::Table table(const std::string& name = "t") {
    return Must(shard.catalog().Find(name));
  }
  TableUsage Usage(const std::string& name = "t") {
    return shard.Usage(*table(name));
  }

  // The seed decides the values, and any rounding. It fails if any slot does.
  absl::StatusOr<Written> Write(WriteKind kind, const Keys& keys,
                                uint64_t seed = 1,
                                const std::string& name = "t") {
    ASSIGN_OR_RETURN(Written written,
                     WriteTo(shard, name, kind, keys, seed, {.step = seed}));
    if (durability != nullptr) RETURN_IF_ERROR(durability->Flush());
    RETURN_IF_ERROR(written.FirstFailure());
    return written;
  }

  // In batches that fit its memory.
  void Fill(Key count, Key first = 0, const std::string& name = "t") {
    for (Key done = 0; done < count; done += 250)
      ASSERT_TRUE(
          Must(Write(WriteKind::kPush,
                     Range(std::min<Key>(250, count - done), first + done),
                     done + 1, name))
              .turned_away.empty());
  }

  std::atomic<uint64_t> now_us = 1'800'000'000'000'000;
  TestShard shard;
  std::unique_ptr<Durability> durability;
};

inline TableConfig Spilling(uint32_t dim = 16,
                            const Optimizer& optimizer = Adagrad(),
                            const Retention& retention = {}) {
  return {.name = "t",
          .dim = dim,
          .optimizer = optimizer,
          .retention = retention,
          .spill = true};
}

}  // namespace sherwood
