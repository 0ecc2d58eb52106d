#include "server/metrics/shard_metrics.h"

#include <algorithm>

#include "server/metrics/memory_metrics.h"
#include "server/metrics/spill_metrics.h"

namespace sherwood {
namespace {

void AddFreeBytes(Samples& samples, const char* label, uint64_t bytes) {
  if (bytes != UINT64_MAX)
    samples.Add("sherwood_disk_free_bytes",
                "The room left on a directory's disk.", bytes,
                {{"directory", label}});
}

void AddRetention(Samples& samples, const std::string& table,
                  const TableUsage& usage, const TableCounters& counters) {
  const Samples::Labels labels = {{"table", table}};
  samples.Add("sherwood_table_waiting_keys",
              "Keys that have yet to occur min_count times.",
              usage.waiting_keys, labels);
  samples.Add("sherwood_table_admitted_keys_total",
              "Pushed keys that an admission rule gave a row.",
              counters.admitted.load(), labels);
  samples.Add("sherwood_table_deferred_keys_total",
              "Pushed keys that an admission rule gave none.",
              counters.deferred.load(), labels);
  for (size_t cause = 0; cause < kCauseNames.size(); ++cause) {
    const Samples::Labels why = {{"table", table},
                                 {"cause", kCauseNames[cause]}};
    samples.Add("sherwood_table_evicted_rows_total", "Rows that were evicted.",
                counters.evicted[kRows][cause].load(), why);
    samples.Add("sherwood_table_evicted_waiting_keys_total",
                "Waiting keys that were evicted.",
                counters.evicted[kWaiting][cause].load(), why);
  }
}

}  // namespace

void ShardMetrics::Collect(Samples& samples) {
  samples.Add("sherwood_slots", "The slots that this server has.",
              shard_.own_slots().size());
  if (node_ != nullptr) CollectCluster(samples);
  CollectMemory(shard_.memory(), memory_limit_bytes_, engine_.IsMemoryFull(),
                samples);
  CollectTables(samples);
  CollectSpill(engine_, samples);
  CollectGroups(samples);
  CollectDurability(samples);
  CollectCheckpoints(samples);
}

void ShardMetrics::CollectCluster(Samples& samples) const {
  const ClusterState::Health health = node_->state()->health();
  samples.Add("sherwood_copies", "The slots that this server has a copy of.",
              shard_.assignment()->held_slots.size());
  samples.Add("sherwood_lost_slots",
              "The cluster's slots with no copy that is up.", health.lost);
  samples.Add("sherwood_exposed_slots",
              "Those with some, but fewer than --replicas.", health.exposed);
  samples.Add("sherwood_moving_slots", "Those that are being copied.",
              health.moving);
  samples.Add("sherwood_moved_bytes_total",
              "Rows that it has copied to other servers.",
              node_->context().moved_bytes.load());
  samples.Add("sherwood_etcd_reachable", "1 while it is in touch with etcd.",
              node_->reaches_etcd());
  samples.Add("sherwood_etcd_lease_held",
              "1 while it holds the lease that keeps it in the cluster.",
              node_->lease_trouble().empty());
  samples.Add("sherwood_unreachable_servers",
              "The cluster's other servers that do not answer this one.",
              node_->unreachable_servers());
}

void ShardMetrics::CollectGroups(Samples& samples) const {
  const std::vector<Barrier::State> states = groups_.List();
  size_t missing = 0;
  for (const Barrier::State& state : states) missing += state.missing.size();
  samples.Add("sherwood_groups",
              "Synchronous groups that have workers, and are not broken.",
              std::ranges::count_if(states, [](const auto& state) {
                return state.member.generation != 0 && state.broken.ok();
              }));
  samples.Add("sherwood_group_missing_workers",
              "Workers that a step or a join is waiting for.", missing);
  samples.Add("sherwood_group_steps_total", "Steps that groups have taken.",
              groups_.resources().steps.load());
  samples.Add("sherwood_group_breaks_total",
              "Groups that broke, as when a step timed out.",
              groups_.resources().breaks.load());
}

void ShardMetrics::CollectTables(Samples& samples) const {
  for (const Catalog::Table& table : shard_.catalog().List()) {
    const std::string& name = table->record.config.name;
    const Samples::Labels labels = {{"table", name}};
    const TableUsage usage = shard_.Usage(*table);
    const TableCounters& counters = table->rows->counters();
    samples.Add("sherwood_table_rows", "This server's rows of a table.",
                usage.rows, labels);
    samples.Add("sherwood_table_bytes",
                "The memory of those rows, its waiting keys and their maps.",
                usage.bytes, labels);
    samples.Add("sherwood_table_restoring",
                "1 while a restore of the table is under way, or has failed.",
                !table->loaded(), labels);
    // Hits are read first and written last, so that they never pass the keys.
    samples.Add("sherwood_table_pull_hits_total", "Pulled keys that had a row.",
                counters.pull_hits.load(), labels);
    samples.Add("sherwood_table_pulled_keys_total", "Keys pulled from a table.",
                counters.pulled_keys.load(), labels);
    samples.Add("sherwood_table_pushed_keys_total", "Keys pushed to a table.",
                counters.pushed_keys.load(), labels);
    for (const auto& [reason, count] :
         {std::pair("overflow", counters.overflowed.load()),
          std::pair("memory", counters.turned_away.load())}) {
      samples.Add("sherwood_table_refused_updates_total",
                  "Keys that a write left as they were.", count,
                  {{"table", name}, {"reason", reason}});
    }
    AddRetention(samples, name, usage, counters);
  }
}

void ShardMetrics::CollectDurability(Samples& samples) const {
  const std::optional<Durability::Health> health = durability_.health();
  if (!health) return;
  AddFreeBytes(samples, "data", FileSystem::Real().FreeBytes(data_dir_));
  samples.Add("sherwood_snapshot_bytes", "The size of the last snapshot.",
              health->snapshot_bytes);
  samples.Add("sherwood_snapshot_failures_total",
              "Snapshots that could not be written.",
              health->snapshot_failures);
  if (health->log_limit_bytes == 0) return;
  samples.Add("sherwood_log_bytes", "The log that a restart would replay.",
              health->log_bytes);
  samples.Add("sherwood_log_limit_bytes",
              "The size of log that starts a snapshot.",
              health->log_limit_bytes);
  samples.Add("sherwood_log_failing", "1 while the log cannot be written.",
              health->log_failing);
}

ShardMetrics::Listing ShardMetrics::List(const CheckpointDirectory& directory) {
  const auto start = SteadyClock::now();
  Listing listing = {.free_bytes = directory.store().FreeBytes()};
  const auto note = [&](const std::string&,
                        const absl::StatusOr<Manifest>& manifest) {
    if (manifest.ok())
      listing.last_checkpoint_us =
          std::max(listing.last_checkpoint_us, manifest->time_us);
    return true;
  };
  directory.ForEach(note).IgnoreError();
  // With many checkpoints, or a slow disk, listing takes little of the time.
  listing.good_until =
      start + std::min<SteadyClock::duration>(
                  200 * (SteadyClock::now() - start), std::chrono::minutes(10));
  return listing;
}

void ShardMetrics::CollectCheckpoints(Samples& samples) {
  // All shards share the directory, so one speaks for it.
  if (!checkpoint_dir_ || shard_.index() != 0) return;
  if (!next_listing_.valid() &&
      (!listing_ || SteadyClock::now() >= listing_->good_until))
    next_listing_ = std::async(std::launch::async, List, *checkpoint_dir_);
  if (next_listing_.valid() && next_listing_.wait_for(std::chrono::milliseconds(
                                   200)) == std::future_status::ready)
    listing_ = next_listing_.get();
  if (!listing_) return;
  AddFreeBytes(samples, "checkpoint", listing_->free_bytes);
  samples.Add("sherwood_last_checkpoint_timestamp_seconds",
              "When the newest complete checkpoint began, or 0 with none.",
              static_cast<double>(listing_->last_checkpoint_us) / 1e6);
}

}  // namespace sherwood
