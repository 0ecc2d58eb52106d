#pragma once

#include <spdlog/spdlog.h>

#include <map>

#include "core/settings.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_shard.h"
#include "tests/support/vectors.h"

namespace sherwood {

// Many tests here provoke errors.
inline const bool kLogsAreOff = (spdlog::set_level(spdlog::level::off), true);

// Each row whole, or a waiting key's metadata, but for its generation.
using Contents = std::map<Key, std::vector<std::byte>>;

inline void AddRows(std::span<const Key> keys, Bytes rows, Contents& contents) {
  const size_t row_bytes = keys.empty() ? 0 : rows.size() / keys.size();
  for (size_t i = 0; i < keys.size() && row_bytes > 0; ++i) {
    const Bytes row = rows.subspan(i * row_bytes, row_bytes);
    if (!contents.try_emplace(keys[i], row.begin(), row.end()).second)
      throw std::runtime_error("a key came twice");
  }
}

// While nothing writes. It goes through the maps, and through no capture.
inline RowBatch RowsOf(Shard& shard, StoredTable& table, KeyState key_state) {
  RowBatch batch;
  for (const uint32_t slot : shard.own_slots()) {
    const Cell cell = shard.cell(slot, table, key_state);
    Must(cell.ReadRows(Must(cell.KeysAfter({}, SIZE_MAX)), batch));
  }
  return batch;
}

inline Contents ContentsOf(TestShard& shard, const std::string& table) {
  const std::shared_ptr<StoredTable> rows =
      Must(shard.catalog().Find(table))->rows;
  Contents contents;
  for (const KeyState key_state : kKeyStates) {
    const RowBatch batch = RowsOf(shard, *rows, key_state);
    AddRows(batch.keys, batch.rows, contents);
  }
  return contents;
}

// Of the keys that the shard has. The values follow from the seed.
inline absl::StatusOr<Written> WriteTo(TestShard& shard,
                                       const std::string& table, WriteKind kind,
                                       Keys keys, uint64_t seed,
                                       WriteId id = {}) {
  const SlotMap& map = shard.stored().map;
  std::erase_if(keys, [&](Key key) {
    return map.owners[SlotOf(key, map.slots())] != shard.index();
  });
  const Catalog::Table found = Must(shard.catalog().Find(table));
  std::mt19937_64 random(seed);
  const Floats values =
      RandomFloats(random, keys.size() * found->rows->WordsFor(kind));
  return shard.Write(kind, id, {{found, keys, values.data()}});
}

inline Keys RandomKeys(std::mt19937_64& random, size_t count, Key below) {
  Keys keys(count);
  for (Key& key : keys) key = random() % below;
  return keys;
}

}  // namespace sherwood
