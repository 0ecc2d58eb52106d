#include "storage/memory/row_memory.h"

#include <algorithm>

#include "base/saturating.h"

namespace sherwood {
namespace {

constexpr size_t kMiB = 1 << 20;

constexpr size_t BlockBytesOf(size_t pool) {
  return (4 + pool % 4) * (kLeastBlockBytes / 4) << pool / 4;
}

constexpr uint8_t PoolOf(size_t block_bytes) {
  const int doublings = std::countr_zero(std::bit_floor(block_bytes)) -
                        std::countr_zero(kLeastBlockBytes);
  return static_cast<uint8_t>(
      4 * doublings + (block_bytes >> doublings) / (kLeastBlockBytes / 4) - 4);
}

}  // namespace

size_t SizeOf(const Block& block) {
  return BlockBytesOf(block.get_deleter().pool);
}

RowMemory::RowMemory(size_t most_bytes) {
  for (size_t pool = 0; pool <= PoolOf(kMostBlockBytes); ++pool)
    pools_.emplace_back(BlockBytesOf(pool));
  SetLimits({most_bytes - most_bytes / 8, most_bytes, most_bytes});
}

std::shared_ptr<RowMemory::Account> RowMemory::AccountOf(
    const std::string& name) {
  const MutexLock lock(mutex_);
  std::shared_ptr<Account> account = accounts_[name].lock();
  if (account != nullptr) return account;
  accounts_[name] = account = std::make_shared<Account>(*this);
  if (std::has_single_bit(accounts_.size()))
    std::erase_if(accounts_,
                  [](const auto& entry) { return entry.second.expired(); });
  return account;
}

void RowMemory::Rename(const std::shared_ptr<Account>& account,
                       const std::string& name) {
  const MutexLock lock(mutex_);
  std::erase_if(accounts_, [&](const auto& entry) {
    return entry.second.lock() == account;
  });
  accounts_[name] = account;
}

void RowMemory::SetLimits(Limits limits) {
  const MutexLock lock(mutex_);
  soft_bytes_ = limits.soft_bytes;
  most_bytes_ = limits.most_bytes;
  load_bytes_ = limits.load_bytes;
  Judge();
}

bool RowMemory::ShouldMove() {
  const MutexLock lock(mutex_);
  size_t waste = 0;
  for (const BlockPool& pool : pools_) {
    const size_t needed = pool.ExtentFor(pool.blocks(), BlockPool::kHugeEnd);
    waste += SaturatingSub(pool.extent(), needed);
  }
  return must_move_ || waste > std::max(4 * kMiB, used_bytes_ / 64);
}

RowMemory::Moves RowMemory::PlanMoves() {
  const MutexLock lock(mutex_);
  Moves moves;
  size_t left_bytes = 32 * kMiB;
  for (const BlockPool& pool : pools_) {
    const size_t places = std::min<size_t>(pool.end() - pool.blocks(),
                                           left_bytes / pool.block_bytes());
    left_bytes -= places * pool.block_bytes();
    moves.first_.push_back(places > 0 ? pool.end() - places : UINT32_MAX);
  }
  return moves;
}

void RowMemory::Trim() {
  const MutexLock lock(mutex_);
  TrimAll(BlockPool::kHugeEnd);
  if (!HasRoomForHugeEnds()) TrimAll(BlockPool::kExactEnd);
  Judge();
}

void RowMemory::TrimAll(BlockPool::End end) {
  for (BlockPool& pool : pools_) {
    const size_t before = pool.extent();
    pool.Trim(end);
    footprint_bytes_ -= before - pool.extent();
  }
}

bool RowMemory::HasRoomForHugeEnds() const {
  return footprint_bytes_ + BlockPool::kHugePageBytes <= soft_bytes_;
}

template <typename Change>
void RowMemory::Counted(BlockPool& pool, Account& account, Change change) {
  const auto idle_bytes = [&] {
    return pool.extent() - pool.blocks() * pool.block_bytes();
  };
  const size_t idle = idle_bytes();
  const size_t used = account.used_bytes();
  const size_t committed = account.committed_bytes();
  change();
  used_bytes_ += account.used_bytes() - used;
  committed_bytes_ += account.committed_bytes() - committed;
  footprint_bytes_ += account.used_bytes() - used + idle_bytes() - idle;
  Judge();
}

void RowMemory::Judge() {
  const size_t soft = soft_bytes_;
  const size_t margin = limits().margin_bytes();
  short_.Set(committed_bytes_ >= soft - (short_ ? margin : margin / 2));
  roomy_.Set(committed_bytes_ < soft / 2 || (roomy_ && !short_));
  must_move_.Set(footprint_bytes_ >
                 std::max<size_t>(most_bytes_, used_bytes_ + 2 * kMiB));
}

Block RowMemory::Take(Account& account, uint8_t number,
                      uint16_t overhead_bytes) {
  BlockPool& pool = pools_[number];
  const BlockPool::End end =
      HasRoomForHugeEnds() ? BlockPool::kHugeEnd : BlockPool::kExactEnd;
  if (pool.is_full() && footprint_bytes_ + pool.block_bytes() > most_bytes_)
    TrimAll(BlockPool::kExactEnd);
  std::optional<uint32_t> place;
  Counted(pool, account, [&] {
    place = pool.Take(end);
    if (place) account.used_bytes_ += pool.block_bytes() + overhead_bytes;
  });
  if (!place) return nullptr;
  return {pool.At(*place), {&account, *place, overhead_bytes, number}};
}

void RowMemory::Release::operator()(std::byte*) const {
  RowMemory& memory = account->memory_;
  const MutexLock lock(memory.mutex_);
  BlockPool& own = memory.pools_[pool];
  memory.Counted(own, *account, [&] {
    own.Give(place);
    account->used_bytes_ -= own.block_bytes() + overhead_bytes;
  });
}

std::vector<Block> RowMemory::Account::Allocate(const Order& order,
                                                size_t ceiling) {
  std::vector<Block> blocks;  // Destroyed after the lock is released.
  const MutexLock lock(memory_.mutex_);
  const size_t used = used_bytes_ - order.freed_bytes +
                      order.count * (order.block_bytes + order.overhead_bytes);
  if (used > committed_bytes() &&
      memory_.committed_bytes_ + (used - committed_bytes()) > ceiling)
    return {};
  while (blocks.size() < order.count) {
    blocks.push_back(
        memory_.Take(*this, PoolOf(order.block_bytes), order.overhead_bytes));
    if (blocks.back() == nullptr) return {};
  }
  return blocks;
}

Block RowMemory::Account::AllocateLower(const Block& block,
                                        const Moves& moves) {
  const Release& like = block.get_deleter();
  const MutexLock lock(memory_.mutex_);
  if (!memory_.pools_[like.pool].HasHoleBelow(moves.first_[like.pool]))
    return nullptr;
  return memory_.Take(*this, like.pool, like.overhead_bytes);
}

RowMemory::Claim::Claim(std::shared_ptr<Account> account, size_t bytes)
    : account_(std::move(account)), bytes_(bytes) {
  Set(true);
}

RowMemory::Claim::~Claim() { Set(false); }

void RowMemory::Claim::Set(bool stands) {
  RowMemory& memory = account_->memory_;
  std::multiset<size_t>& claims = account_->claims_;
  const MutexLock lock(memory.mutex_);
  memory.committed_bytes_ -= account_->committed_bytes();
  stands ? claims.insert(bytes_) : claims.erase(claims.find(bytes_));
  account_->claimed_bytes_ = *claims.rbegin();
  memory.committed_bytes_ += account_->committed_bytes();
  memory.Judge();
}

}  // namespace sherwood
