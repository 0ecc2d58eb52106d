#include "server/metrics/spill_metrics.h"

#include <algorithm>

#include "base/saturating.h"
#include "server/spill/spill_counts.h"
#include "server/spill/spill_marks.h"

namespace sherwood {
namespace {

void CollectColdRows(const Shard& shard, const Catalog::Entry& table,
                     Samples& samples) {
  const Samples::Labels labels = {{"table", table.record.config.name}};
  const TableUsage usage = shard.Usage(table);
  const SpillCounts counts(*table.rows);
  const ColdTable& cold = table.rows->cold();
  samples.Add("sherwood_table_hot_rows",
              "This server's rows of a table that spills, in memory.",
              usage.rows - usage.cold_rows, labels);
  samples.Add("sherwood_table_cold_rows", "Those that are on the disk.",
              usage.cold_rows, labels);
  samples.Add("sherwood_table_cold_index_bytes",
              "The memory that cold rows take.", usage.index_bytes, labels);
  samples.Add("sherwood_table_cold_hits_total",
              "Pulled keys whose row was on the disk.", counts.cold_hits,
              labels);
  samples.Add("sherwood_table_disk_bytes",
              "The size of a table's files of cold rows.", cold.file_bytes(),
              labels);
  samples.Add("sherwood_table_spilled_rows_total",
              "Rows that went from memory to the disk.",
              cold.counters().spilled_rows.load(), labels);
  samples.Add("sherwood_table_disk_written_bytes_total",
              "What spilling and cleaning wrote to those files.",
              cold.counters().written_bytes.load(), labels);
  samples.Add("sherwood_table_disk_reads_total",
              "Rows that were read from those files.",
              cold.counters().read_records.load(), labels);
  samples.Add("sherwood_table_disk_read_failures_total",
              "Cold rows that were damaged, or that the disk did not return.",
              cold.counters().failed_reads.load(), labels);
}

}  // namespace

void CollectSpill(Engine& engine, Samples& samples) {
  Shard& shard = engine.shard();
  bool any_spills = false;
  size_t hot_bytes = 0;
  for (const Catalog::Table& table : shard.catalog().List()) {
    if (!Spills(shard, *table)) continue;
    any_spills = true;
    CollectColdRows(shard, *table, samples);
    const size_t index = table->rows->cold().counters().index_bytes;
    hot_bytes += SaturatingSub(table->rows->account(kRows).used_bytes(), index);
  }
  if (!any_spills) return;

  const SpillMarks marks(shard.memory());
  const ColdUsage usage = shard.cold_store().usage();
  samples.Add("sherwood_spill_disk_bytes",
              "The size of all files of cold rows.", usage.file_bytes());
  samples.Add("sherwood_spill_live_bytes",
              "The part of them that is not garbage.", usage.live_bytes);
  samples.Add("sherwood_spill_disk_limit_bytes",
              "--disk-limit or, if that is less, what the disk has room for.",
              usage.limit_bytes);
  samples.Add("sherwood_spillable_bytes",
              "The memory that hot rows would give up to other tables.",
              SaturatingSub(hot_bytes, marks.floor));
  samples.Add(
      "sherwood_spill_fullness",
      "Cold rows against their room on the disk or, if that is more, "
      "their indexes against theirs in memory. 1 is full.",
      std::max(usage.FullnessOf(usage.limit_bytes), IndexFullness(shard)));
  samples.Add("sherwood_spill_full", "1 while tables that spill cannot grow.",
              engine.spiller().is_full());
  samples.Add("sherwood_spill_failing", "1 while the disk takes no rows.",
              !engine.spiller().trouble().ok());
}

}  // namespace sherwood
