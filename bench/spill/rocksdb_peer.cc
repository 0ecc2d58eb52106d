#include "bench/spill/rocksdb_peer.h"

#ifdef SHERWOOD_HAS_ROCKSDB
#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/table.h>

#include <cmath>
#include <thread>

#include "absl/container/flat_hash_map.h"
#endif

namespace sherwood::bench {

#ifdef SHERWOOD_HAS_ROCKSDB
namespace {

// RocksDB reads one block at a time on each thread, unless it has io_uring.
constexpr size_t kRocksReaders = 16;

void MustBeOk(const rocksdb::Status& status) {
  if (!status.ok()) Fail("RocksDB: " + status.ToString());
}

rocksdb::Slice SliceOf(const Key& key) {
  return {reinterpret_cast<const char*>(&key), sizeof(key)};
}

// Universal compaction is three times as fast here as levelled. Rows that are
// worth caching are in the map, so there is no block cache.
std::unique_ptr<rocksdb::DB> OpenDb(size_t memtable_bytes,
                                    const std::string& folder) {
  rocksdb::BlockBasedTableOptions table;
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  table.no_block_cache = true;
  rocksdb::Options options;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.create_if_missing = true;
  options.use_direct_reads = true;
  options.use_direct_io_for_flush_and_compaction = true;
  options.compression = rocksdb::kNoCompression;
  options.write_buffer_size = memtable_bytes;
  options.memtable_prefix_bloom_size_ratio = 0.02;
  options.memtable_whole_key_filtering = true;
  options.compaction_style = rocksdb::kCompactionStyleUniversal;
  options.compaction_options_universal.max_size_amplification_percent = 50;
  options.compaction_readahead_size = 2 << 20;
  options.level0_file_num_compaction_trigger = 8;
  rocksdb::DB* db = nullptr;
  MustBeOk(rocksdb::DB::Open(options, folder, &db));
  return std::unique_ptr<rocksdb::DB>(db);
}

// The hot rows are replaced by the clock algorithm, with more lives for rows
// that are used again.
class RocksRows {
 public:
  RocksRows(uint32_t dim, size_t memory_bytes, const std::string& folder)
      : dim_(dim),
        db_(OpenDb(memory_bytes / 10, folder)),
        places_(memory_bytes * 7 / 10 / (row_bytes() + 40)),
        values_(places_.size() * 2 * dim) {
    hot_.reserve(places_.size());
  }

  // Calls visit(i, weights, squares) for each of some distinct keys.
  template <typename Visit>
  void WithRows(std::span<const Key> keys, Visit visit) {
    const std::lock_guard lock(mutex_);
    ++call_;
    std::vector<uint32_t> places(keys.size());
    std::vector<size_t> missing;
    for (size_t i = 0; i < keys.size(); ++i) {
      const auto found = hot_.find(keys[i]);
      if (found == hot_.end()) {
        missing.push_back(i);
        continue;
      }
      Place& place = places_[places[i] = found->second];
      place.call = call_;
      place.lives = std::min(place.lives + 1, 5U);
    }
    rocksdb::WriteBatch spilled;
    for (const size_t i : missing) places[i] = TakePlace(keys[i], spilled);
    rocksdb::WriteOptions unlogged;
    unlogged.disableWAL = true;
    MustBeOk(db_->Write(unlogged, &spilled));
    {
      std::vector<std::jthread> readers;
      for (size_t r = 0; r < kRocksReaders && !missing.empty(); ++r) {
        const size_t first = missing.size() * r / kRocksReaders;
        readers.emplace_back(
            [&, own = std::span(missing).subspan(
                    first, missing.size() * (r + 1) / kRocksReaders - first)] {
              Load(own, keys, places);
            });
      }
    }
    for (size_t i = 0; i < keys.size(); ++i)
      visit(i, RowAt(places[i]), RowAt(places[i]) + dim_);
  }

 private:
  struct Place {
    Key key = 0;
    uint32_t call = 0;  // The last that used it, or 0 if it is empty.
    uint32_t lives = 0;
  };

  size_t row_bytes() const { return 2 * sizeof(float) * dim_; }
  float* RowAt(size_t place) { return &values_[place * 2 * dim_]; }

  uint32_t TakePlace(Key key, rocksdb::WriteBatch& spilled) {
    for (;; hand_ = (hand_ + 1) % places_.size()) {
      Place& place = places_[hand_];
      if (place.call == call_) continue;
      if (place.lives == 0) break;
      --place.lives;
    }
    if (const Place& old = places_[hand_]; old.call != 0) {
      MustBeOk(spilled.Put(
          SliceOf(old.key),
          {reinterpret_cast<const char*>(RowAt(hand_)), row_bytes()}));
      hot_.erase(old.key);
    }
    places_[hand_] = {key, call_};
    return hot_[key] = hand_;
  }

  // A new row starts at zero.
  void Load(std::span<const size_t> which, std::span<const Key> keys,
            std::span<const uint32_t> places) {
    std::vector<rocksdb::Slice> names;
    names.reserve(which.size());
    for (const size_t i : which) names.push_back(SliceOf(keys[i]));
    std::vector<rocksdb::PinnableSlice> rows(which.size());
    std::vector<rocksdb::Status> statuses(which.size());
    db_->MultiGet({}, db_->DefaultColumnFamily(), which.size(), names.data(),
                  rows.data(), statuses.data());
    for (size_t i = 0; i < which.size(); ++i) {
      float* const row = RowAt(places[which[i]]);
      if (statuses[i].IsNotFound()) {
        std::fill_n(row, 2 * dim_, 0);
      } else {
        MustBeOk(statuses[i]);
        std::memcpy(row, rows[i].data(), row_bytes());
      }
    }
  }

  const uint32_t dim_;
  const std::unique_ptr<rocksdb::DB> db_;
  std::mutex mutex_;
  absl::flat_hash_map<Key, uint32_t> hot_;
  std::vector<Place> places_;
  std::vector<float> values_;
  uint32_t hand_ = 0;
  uint32_t call_ = 0;
};

// It removes duplicates under no lock, and a push reuses its pull's work.
class RocksCaller final : public Store {
 public:
  RocksCaller(std::shared_ptr<RocksRows> rows, uint32_t dim)
      : rows_(std::move(rows)), dim_(dim) {}

  void Pull(std::span<const Key> keys, std::span<float> rows) override {
    FindDistinct(keys);
    rows_->WithRows(distinct_,
                    [&](size_t i, const float* weights, const float*) {
                      std::copy_n(weights, dim_, &buffer_[i * dim_]);
                    });
    for (size_t i = 0; i < keys.size(); ++i)
      std::copy_n(&buffer_[indices_[i] * dim_], dim_, &rows[i * dim_]);
  }

  // The keys are those of the last pull.
  void Push(std::span<const Key> keys,
            std::span<const float> gradients) override {
    std::ranges::fill(buffer_, 0);
    for (size_t i = 0; i < keys.size(); ++i) {
      float* const sum = &buffer_[indices_[i] * dim_];
      std::transform(sum, sum + dim_, &gradients[i * dim_], sum, std::plus());
    }
    rows_->WithRows(distinct_, [&](size_t i, float* __restrict weights,
                                   float* __restrict squares) {
      const float* const sum = &buffer_[i * dim_];
      for (size_t j = 0; j < dim_; ++j) {
        squares[j] += sum[j] * sum[j];
        weights[j] -=
            kStepRate * sum[j] / (std::sqrt(squares[j]) + kStepAdagrad.eps);
      }
    });
  }

 private:
  void FindDistinct(std::span<const Key> keys) {
    absl::flat_hash_map<Key, uint32_t> seen(distinct_.size());
    distinct_.clear();
    indices_.clear();
    for (const Key key : keys) {
      const auto [entry, is_new] = seen.try_emplace(key, distinct_.size());
      if (is_new) distinct_.push_back(key);
      indices_.push_back(entry->second);
    }
    buffer_.resize(distinct_.size() * dim_);
  }

  const std::shared_ptr<RocksRows> rows_;
  const size_t dim_;
  std::vector<Key> distinct_;
  std::vector<uint32_t> indices_;  // Of each key, among those.
  std::vector<float> buffer_;
};

}  // namespace

Callers OpenRocksDbPeer(const StepModel& model, size_t memory_bytes,
                        const std::string& folder) {
  const auto rows =
      std::make_shared<RocksRows>(model.dim, memory_bytes, folder);
  return EachWith(
      [&] { return std::make_unique<RocksCaller>(rows, model.dim); });
}
#else
Callers OpenRocksDbPeer(const StepModel&, size_t, const std::string&) {
  return {};
}
#endif

}  // namespace sherwood::bench
