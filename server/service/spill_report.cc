#include "server/service/spill_report.h"

#include "absl/strings/str_cat.h"
#include "core/settings.h"
#include "server/spill/spill_counts.h"
#include "server/spill/spill_marks.h"

namespace sherwood {
namespace {

// The cause and its remedy, or nothing if tables that spill have room.
std::string WhyFull(Engine& engine) {
  if (!engine.spiller().is_full()) return "";
  const ColdStore& store = engine.shard().cold_store();
  const ColdUsage usage = store.usage();
  if (usage.FullnessOf(usage.limit_bytes) < IndexFullness(engine.shard()))
    return "the indexes of cold rows fill memory, so raise --memory-limit";
  if (usage.limit_bytes == store.limit_bytes())
    return absl::StrCat("cold rows fill the --disk-limit of ",
                        usage.limit_bytes >> 20, " MiB, so raise it");
  return absl::StrCat("the disk of ", store.path(),
                      " is full, so make room on it");
}

}  // namespace

absl::Status CheckCanSpill(Shard& shard, const std::string& table) {
  return shard.cold_store().is_open() ? absl::OkStatus() : CannotSpill(table);
}

std::optional<v1::Spill> DescribeSpill(Engine& engine) {
  Shard& shard = engine.shard();
  std::optional<v1::Spill> report;
  for (const Catalog::Table& table : shard.catalog().List()) {
    if (!Spills(shard, *table)) continue;
    v1::Spill& sum = report ? *report : report.emplace();
    const SpillCounts own(*table->rows);
    sum.set_hot_rows(sum.hot_rows() + own.hot_rows);
    sum.set_cold_rows(sum.cold_rows() + own.cold_rows);
    sum.set_hot_hits(sum.hot_hits() + own.hot_hits);
    sum.set_cold_hits(sum.cold_hits() + own.cold_hits);
    const ColdTable::Counters& files = table->rows->cold().counters();
    sum.set_disk_reads(sum.disk_reads() + files.read_records);
    sum.set_failed_reads(sum.failed_reads() + files.failed_reads);
    sum.set_written_bytes(sum.written_bytes() + files.written_bytes);
  }
  if (!report) return report;
  const ColdUsage usage = shard.cold_store().usage();
  report->set_disk_bytes(usage.file_bytes());
  report->set_disk_limit_bytes(usage.limit_bytes);
  report->set_full(WhyFull(engine));
  report->set_trouble(std::string(engine.spiller().trouble().message()));
  return report;
}

void ExplainFullness(Engine& engine, v1::WriteReply& reply) {
  reply.set_why_full(WhyFull(engine));
  if (reply.why_full().empty()) return;
  for (const Catalog::Table& table : engine.shard().catalog().List()) {
    if (Spills(engine.shard(), *table))
      reply.add_full_table_ids(table->record.id);
  }
}

}  // namespace sherwood
