#pragma once

#include <algorithm>

#include "batch/batch.h"
#include "storage/optimizer/optimizer.h"
#include "storage/table/stored_table.h"

namespace sherwood {

// All that decides what a write does to a table, besides its keys and values.
struct WriteParams {
  Optimizer optimizer;
  Retention retention;
  TableTime time;
  uint64_t noise = 0;       // It seeds rounding, and admission by chance.
  uint64_t lead_ticks = 0;  // How far the write is ahead of the table's `time`.
  StepFrom step_from = StepFrom::kWeights;  // For existing rows.
};

// One table of a write, with all that is the same for each of its keys worked
// out once.
struct TableWrite {
  TableWrite(WriteKind kind, StoredTable& table, const WriteParams& params = {})
      : table(&table),
        width(table.WordsFor(kind)),
        step(KernelFor(params.optimizer, table.format().dtype(), table.dim())),
        now(params.time.ticks + params.lead_ticks),
        half_life(params.retention.half_life_seconds * kTicksPerSecond),
        decayed_to(params.time.ticks + std::min(params.lead_ticks, half_life)),
        noise(Mix64(Mix64(params.noise) ^ table.format().seed())),
        params(params) {}

  StoredTable* table;
  uint32_t width;
  StepKernel step;
  // The next three fields are in ticks. One push's event time may be wrong, so
  // it halves a count at most once.
  uint64_t now;
  uint64_t half_life;
  uint64_t decayed_to;
  uint64_t noise;
  WriteParams params;

  // The last two fields are local to one server, and are not logged. New keys
  // may take spare places, or memory up to the ceiling. With a ceiling of 0,
  // they are all turned away.
  size_t ceiling = SIZE_MAX;
  bool makes_room = false;  // The write is an erase, for the sake of new keys.
};

}  // namespace sherwood
