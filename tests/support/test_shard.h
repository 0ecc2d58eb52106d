#pragma once

#include <optional>
#include <vector>

#include "base/status.h"
#include "batch/merger.h"
#include "server/engine/engine.h"

namespace sherwood {

// A shard with its engine. It takes keys in any order, and routes them as a
// client does.
class TestShard : public Shard {
 public:
  // One table's keys, and what a pull or a write has for each.
  struct Part {
    Catalog::Table table;
    std::span<const Key> keys;
    const float* values = nullptr;
    std::optional<float> learning_rate;
    EventTime event_time;
  };

  TestShard(uint32_t index, SlotMap slot_map, WallClock clock,
            size_t memory_limit_bytes = SIZE_MAX, unsigned cores = 1)
      : Shard(index, std::move(slot_map), std::move(clock), memory_limit_bytes),
        engine(*this, cores) {}

  static std::vector<WritePart> WritePartsOf(const std::vector<Part>& parts) {
    std::vector<WritePart> all;
    all.reserve(parts.size());
    for (const Part& part : parts)
      all.push_back({part.table, part.learning_rate, part.event_time});
    return all;
  }

  Batch BatchOf(WriteKind kind, const std::vector<Part>& parts) const {
    const KeyPlan plan = PlanOf(kind, parts);
    Merger merger(kind, plan, /*has_counts=*/false);
    for (size_t table = 0; const Part& part : parts)
      merger.Add(table++, part.keys.size(), part.values, nullptr);
    return std::move(merger).Finish();
  }

  absl::StatusOr<Written> Write(WriteKind kind, WriteId id,
                                const std::vector<Part>& parts) {
    const Batch batch = BatchOf(kind, parts);
    RETURN_IF_ERROR(engine.Check(kind, WritePartsOf(parts), batch));
    return engine.Write(kind, id, WritePartsOf(parts), batch);
  }

  // Returns the rows of each part, or nothing if a slot has failed.
  std::vector<std::vector<float>> Pull(const std::vector<Part>& parts) {
    const KeyPlan plan = PlanOf(WriteKind::kAssign, parts);
    std::vector<Catalog::Table> tables;
    tables.reserve(parts.size());
    for (const Part& part : parts) tables.push_back(part.table);
    std::vector<float> routed(plan.routed()->value_count());
    if (!engine.Pull(tables, *plan.routed(), true, {}, {routed}).empty())
      return {};
    std::vector<std::vector<float>> rows(parts.size());
    for (size_t table = 0; table < parts.size(); ++table) {
      for (size_t i = 0; i < parts[table].keys.size(); ++i) {
        const float* row = &routed[plan.Of(table)[i].value];
        rows[table].insert(rows[table].end(), row,
                           row + tables[table]->rows->dim());
      }
    }
    return rows;
  }

  Engine engine;

 private:
  KeyPlan PlanOf(WriteKind kind, const std::vector<Part>& parts) const {
    std::vector<TableKeys> keys;
    keys.reserve(parts.size());
    for (const Part& part : parts)
      keys.push_back({part.keys, part.table->rows->WordsFor(kind)});
    return {keys, slot_count()};
  }
};

}  // namespace sherwood
