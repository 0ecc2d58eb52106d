#include "client/copy_call.h"

#include "client/checkpoint_calls.h"
#include "client/table_registry.h"
#include "client/transport/interruption.h"
#include "core/settings.h"
#include "proto/methods.h"
#include "proto/table_codec.h"

namespace sherwood::internal {
namespace {

// A server that does not answer by then drops its draft later.
constexpr SteadyClock::duration kLongestDiscard = std::chrono::seconds(3);

template <typename Request>
absl::StatusOr<TableRecord> AskToDecide(const Cluster& cluster,
                                        const char* method,
                                        const Request& request) {
  ASSIGN_OR_RETURN(
      const auto reply,
      AskFirst<v1::TableRecord>(cluster, method, request, cluster.Deadline()));
  return FromProto(reply);
}

absl::Status FillDraft(Cluster& cluster, const TableRecord& source,
                       const TableConfig& config, uint64_t id,
                       const OnProgress& on_progress) {
  v1::BeginCopyRequest begin;
  begin.set_source_id(source.id);
  *begin.mutable_config() = ToProto(config);
  begin.mutable_config()->set_new_id(id);
  ASSIGN_OR_RETURN(const TableRecord draft,
                   AskToDecide(cluster, method::kBeginCopy, begin));
  RETURN_IF_ERROR(TableRegistry(cluster).Spread(draft).status());

  v1::FillCopyRequest fill;
  fill.set_id(id);
  fill.set_source_id(source.id);
  fill.set_source_restore_id(source.origin.restore_id);
  cluster.AddMarksToCheck(fill);
  return cluster.Rerouting([&](const SharedRoutes& routes) {
    fill.set_slot_map_epoch(routes->map.epoch);
    for (const bool start : {false, true}) {
      fill.set_start(start);
      RETURN_IF_ERROR(PollAll(cluster, *routes, cluster.router->Watch(routes),
                              method::kFillCopy, fill,
                              start ? on_progress : nullptr)
                          .status());
    }
    return absl::OkStatus();
  });
}

// Nobody else publishes the draft, so the order of the shards does not matter.
void DiscardDraft(const Cluster& cluster, uint64_t id) {
  v1::DropTableRequest request;
  request.set_id(id);
  AskEach<v1::DropTableReply>(
      cluster.all(), method::kDropTable, request,
      std::min(cluster.Deadline(), SteadyClock::now() + kLongestDiscard));
}

absl::Status PublishDraft(Cluster& cluster, uint64_t id) {
  v1::PublishCopyRequest request;
  request.set_id(id);
  const absl::StatusOr<TableRecord> table =
      AskToDecide(cluster, method::kPublishCopy, request);
  RETURN_IF_ERROR(
      Within("the copy failed at its last step, so the table is either whole "
             "or absent",
             table.status()));
  return Within(
      "the copy is whole, but a server has yet to hear so, which it will when "
      "the table is next opened",
      TableRegistry(cluster).Spread(*table).status());
}

}  // namespace

absl::Status CopyTable(Cluster& cluster, const TableRecord& source,
                       TableConfig config, const OnProgress& on_progress,
                       const std::stop_token& stop) {
  if (!config.seed) config.seed = source.config.seed;
  ASSIGN_OR_RETURN(config, Complete(std::move(config)));
  RETURN_IF_ERROR(TableRegistry(cluster).CheckFree(config.name));
  if (config.spill)
    RETURN_IF_ERROR(TableRegistry(cluster).CheckCanSpill(config.name));
  // An abandoned draft may hold memory that this copy needs.
  RETURN_IF_ERROR(TableRegistry(cluster).FreeOldNames().status());
  const uint64_t id = RandomId();
  std::optional<Interruption> stoppable;
  if (stop.stop_possible())
    stoppable.emplace([&] { return stop.stop_requested(); });
  absl::Status filled = FillDraft(cluster, source, config, id, on_progress);
  if (filled.ok() && Interruption::AskedNow())
    filled = absl::CancelledError("interrupted");

  const Interruption no_more([] { return false; });
  if (filled.ok()) return PublishDraft(cluster, id);
  if (absl::IsAlreadyExists(filled)) return filled;
  DiscardDraft(cluster, id);
  return Within(absl::StrCat("table '", config.name, "' was not made"), filled);
}

}  // namespace sherwood::internal
