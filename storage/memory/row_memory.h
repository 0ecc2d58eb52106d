#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/flag.h"
#include "base/mutex.h"
#include "storage/memory/block_pool.h"

namespace sherwood {

// Blocks come in four sizes for each power of two, between these two bounds.
inline constexpr size_t kLeastBlockBytes = 256;
inline constexpr size_t kMostBlockBytes = 256 << 10;
constexpr size_t SizeAbove(size_t bytes) {
  return bytes + std::bit_floor(bytes) / 4;
}
constexpr size_t SizeBelow(size_t bytes) {
  return bytes - std::bit_floor(bytes - 1) / 4;
}

// The one source of memory for rows. Thread-safe.
//
// It has a pool for each size of block. Limits count only the blocks in use,
// since holes do not last: the blocks' owners move them down into the holes, as
// PlanMoves says, and the pools' ends go back to the system.
class RowMemory {
 public:
  class Account;
  class Claim;

  struct Release {
    Account* account;
    uint32_t place;
    uint16_t overhead_bytes;
    uint8_t pool;
    void operator()(std::byte* data) const;
  };
  // A block must not outlive its account.
  using Block = std::unique_ptr<std::byte, Release>;

  struct Limits {
    size_t reserve_bytes() const { return most_bytes - soft_bytes; }
    // No key is added past this, so a server's rows always fit it again.
    size_t hold_bytes() const { return soft_bytes + reserve_bytes() / 2; }
    // Memory becomes *short* half a margin below the soft limit, and stays
    // short until a whole margin is free again.
    size_t margin_bytes() const {
      return std::max(soft_bytes / 32,
                      std::min<size_t>(soft_bytes / 8, 4 << 20));
    }

    size_t soft_bytes = SIZE_MAX;  // Tables grow up to this.
    size_t most_bytes = SIZE_MAX;  // Rows and their holes may take this.
    // Rows that are recovered or restored may take this. Past it, rows are
    // evicted even if no write needs room.
    size_t load_bytes = SIZE_MAX;
  };

  // Which blocks should move down.
  class Moves {
   public:
    bool Has(const Block& block) const {
      return block.get_deleter().place >= first_[block.get_deleter().pool];
    }

   private:
    friend RowMemory;
    std::vector<uint32_t> first_;  // By pool, the first place to vacate.
  };

  explicit RowMemory(size_t most_bytes = SIZE_MAX);

  // Everyone who gives the same name gets the same account. It must not outlive
  // this.
  std::shared_ptr<Account> AccountOf(const std::string& name)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Gives the account another name, and leaves its old one free.
  void Rename(const std::shared_ptr<Account>& account, const std::string& name)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // The limits may be below what is already in use.
  void SetLimits(Limits limits) ABSL_LOCKS_EXCLUDED(mutex_);
  Limits limits() const { return {soft_bytes_, most_bytes_, load_bytes_}; }

  // Memory is short here from near the soft limit, or from a NoteShort, until
  // there is a little room again.
  bool is_short_here() const { return bool{short_}; }
  // Whether it is short on a server that has copies of these rows.
  bool is_short_elsewhere() const { return bool{short_elsewhere_}; }
  bool is_short() const { return short_ || short_elsewhere_; }
  void SetShortElsewhere(bool is_short) { short_elsewhere_.Set(is_short); }
  // Call this when something did not fit.
  void NoteShort() {
    short_.Set();
    NoteTight();
  }
  // Call this when rows have had to be spilled.
  void NoteTight() { roomy_.Set(false); }
  // Whether maps may grow before they must. Once memory has been short, they
  // may not until half of it is free.
  bool is_roomy() const { return roomy_ && !short_elsewhere_; }
  // This flag is set whenever an account becomes loose.
  Flag& loose() { return loose_; }

  // Whether holes take the process past its plan, or are worth closing anyway.
  bool must_move() const { return bool{must_move_}; }
  bool ShouldMove() ABSL_LOCKS_EXCLUDED(mutex_);
  // Plans moves of a few dozen MiB at most.
  Moves PlanMoves() ABSL_LOCKS_EXCLUDED(mutex_);
  // Gives the pools' ends back.
  void Trim() ABSL_LOCKS_EXCLUDED(mutex_);

  // The bytes of blocks, and what their owners keep for them on the heap.
  size_t used_bytes() const { return used_bytes_; }
  // The used bytes, plus what is claimed and not yet used.
  size_t committed_bytes() const { return committed_bytes_; }
  // The used bytes, plus holes and the pools' ends: all that may be resident.
  size_t footprint_bytes() const { return footprint_bytes_; }

 private:
  Block Take(Account& account, uint8_t pool, uint16_t overhead_bytes)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Counts what `change` does to a pool and to an account.
  template <typename Change>
  void Counted(BlockPool& pool, Account& account, Change change)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void TrimAll(BlockPool::End end) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool HasRoomForHugeEnds() const;
  void Judge() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Every write reads these, so they have a cache line to themselves.
  alignas(64) Flag short_;
  Flag short_elsewhere_;
  Flag roomy_{true};
  Flag loose_;
  Flag must_move_;
  // These change only under the lock.
  alignas(64) std::atomic<size_t> soft_bytes_ = 0;
  std::atomic<size_t> most_bytes_ = 0;
  std::atomic<size_t> load_bytes_ = 0;
  std::atomic<size_t> used_bytes_ = 0;
  std::atomic<size_t> committed_bytes_ = 0;
  std::atomic<size_t> footprint_bytes_ = 0;

  Mutex mutex_;  // Taken last, under a slot's lock.
  std::deque<BlockPool> pools_ ABSL_GUARDED_BY(mutex_);  // In order of size.
  std::map<std::string, std::weak_ptr<Account>> accounts_
      ABSL_GUARDED_BY(mutex_);
};

using Block = RowMemory::Block;

size_t SizeOf(const Block& block);

// An account has the blocks of the rows, or the waiting keys, of the tables of
// one name.
class RowMemory::Account {
 public:
  struct Order {
    size_t count;
    size_t block_bytes;
    uint16_t overhead_bytes;  // What the owner keeps on the heap for each.
    size_t freed_bytes = 0;   // The size of the blocks that they replace.
  };

  explicit Account(RowMemory& memory) : memory_(memory) {}

  // Returns uninitialized blocks. Returns none if the system refuses, or if
  // they would take the committed bytes up past `ceiling`.
  std::vector<Block> Allocate(const Order& order, size_t ceiling);
  // Returns a block of the same size in a place that is not to be vacated, or
  // null.
  Block AllocateLower(const Block& block, const Moves& moves);

  const RowMemory& memory() const { return memory_; }
  size_t used_bytes() const { return used_bytes_; }
  size_t claimed_bytes() const { return claimed_bytes_; }
  size_t committed_bytes() const {
    return std::max(used_bytes(), claimed_bytes());
  }

  // An account is *loose* if some of its maps may be larger than they need be.
  void NoteLoose() {
    loose_.Set();
    memory_.loose_.Set();
  }
  bool TakeLoose() { return loose_.Take(); }

 private:
  friend RowMemory;

  RowMemory& memory_;
  Flag loose_;
  // These change only under the memory's lock.
  std::atomic<size_t> used_bytes_ = 0;
  std::atomic<size_t> claimed_bytes_ = 0;  // The largest of `claims_`.
  std::multiset<size_t> claims_ = {0};
};

// Keeps memory for an account that is yet to be filled. While the claim lasts,
// the account counts as having at least that many bytes.
class RowMemory::Claim {
 public:
  Claim(std::shared_ptr<Account> account, size_t bytes);
  Claim(const Claim&) = delete;
  ~Claim();

 private:
  void Set(bool stands);

  const std::shared_ptr<Account> account_;
  const size_t bytes_;
};

}  // namespace sherwood
