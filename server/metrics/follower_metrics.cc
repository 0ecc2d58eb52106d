#include "server/metrics/follower_metrics.h"

#include "server/metrics/memory_metrics.h"

namespace sherwood {
namespace {

void AddStanding(Samples& samples, const Follower& follower) {
  const Follower::Standing standing = follower.standing();
  const bool of_cluster = follower.options().checkpoints.empty();
  samples.Add("sherwood_follower_info",
              "What it follows, and the checkpoint in service, if any.", 1,
              {{"source", of_cluster ? "cluster" : "checkpoints"},
               {"checkpoint", standing.checkpoint},
               {"pinned", standing.is_pinned ? "true" : "false"}});
  samples.Add("sherwood_follower_lag_seconds",
              "The time since it last had all that its source had.",
              std::chrono::duration<double>(follower.lag()).count());
  samples.Add("sherwood_follower_version",
              "The mutations that it has, or when its checkpoint was saved.",
              standing.version);
  samples.Add("sherwood_follower_failing",
              "1 while something keeps it from catching up.",
              !standing.trouble.empty());
}

void AddServedTables(Samples& samples, const Model& model) {
  for (const auto& [name, table] : model.tables()) {
    const Samples::Labels labels = {{"table", name}};
    samples.Add("sherwood_follower_table_rows",
                "This follower's rows of a table.", table.rows->size(), labels);
    samples.Add("sherwood_follower_table_bytes",
                "The memory of those rows and their maps.", table.rows->bytes(),
                labels);
    samples.Add("sherwood_follower_table_clamped_rows_total",
                "Rows that came with weights too large for its precision.",
                table.rows->clamped(), labels);
  }
}

}  // namespace

void CollectFollower(Follower& follower, size_t memory_limit_bytes,
                     Samples& samples) {
  AddStanding(samples, follower);
  AddServedTables(samples, *follower.model());
  const RowMemory& memory = follower.store().memory();
  CollectMemory(memory, memory_limit_bytes, memory.is_short(), samples);
}

}  // namespace sherwood
