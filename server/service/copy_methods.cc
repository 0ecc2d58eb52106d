#include "server/service/copy_methods.h"

#include <spdlog/spdlog.h>

#include "proto/methods.h"
#include "proto/table_codec.h"
#include "server/checkpoints/copier.h"
#include "server/service/progress_reply.h"
#include "server/service/shard_checks.h"
#include "server/service/spill_report.h"
#include "server/service/unary.h"
#include "server/slots/shared_tables.h"

namespace sherwood {
namespace {

absl::StatusOr<v1::TableRecord> BeginCopy(Shard& shard,
                                          const v1::BeginCopyRequest& request) {
  RETURN_IF_ERROR(CheckDecides(shard, "begins copies"));
  ASSIGN_OR_RETURN(const TableConfig config, FromProto(request.config()));
  if (request.config().new_id() == 0) return Invalid("the copy has no id");
  if (config.spill) RETURN_IF_ERROR(CheckCanSpill(shard, config.name));
  ASSIGN_OR_RETURN(const TableRecord draft,
                   Decided(shard, [&](Catalog& catalog) {
                     return catalog.CreateDraft(request.source_id(), config,
                                                shard.stored().map.shards <= 1,
                                                request.config().new_id());
                   }));
  return ToProto(draft);
}

absl::StatusOr<v1::Progress> FillCopy(Shard& shard,
                                      const v1::FillCopyRequest& request,
                                      Copier& copier) {
  RETURN_IF_ERROR(CheckHasSeen(shard, request.seen()));
  return ProgressReply(
      copier.Fill({request.source_id(), request.source_restore_id(),
                   request.id(), request.slot_map_epoch(), request.start()}));
}

absl::StatusOr<v1::TableRecord> PublishCopy(
    Shard& shard, const v1::PublishCopyRequest& request) {
  RETURN_IF_ERROR(CheckDecides(shard, "publishes copies"));
  ASSIGN_OR_RETURN(const Catalog::Table draft,
                   shard.catalog().Find(request.id()));
  if (!shard.is_elastic() && !draft->loading.available)
    return absl::FailedPreconditionError("the draft has not been filled");
  ASSIGN_OR_RETURN(const TableRecord record,
                   Decided(shard, [&](Catalog& catalog) {
                     return catalog.Publish(request.id());
                   }));
  spdlog::info("finished the copy to table '{}'", record.config.name);
  return ToProto(record);
}

}  // namespace

Service CopyMethods(Engine& engine, const Durability& durability) {
  Shard& shard = engine.shard();
  const auto copier = std::make_shared<Copier>(engine, durability);
  const Handler fill = [copier, handler = HandlerFor(shard, FillCopy, *copier)](
                           const Rope& request, const Respond& respond) {
    handler(request, respond);
  };
  return {
      {method::kBeginCopy, {Role::kWriter, HandlerFor(shard, BeginCopy)}},
      {method::kFillCopy, {Role::kWriter, fill}},
      {method::kPublishCopy, {Role::kWriter, HandlerFor(shard, PublishCopy)}}};
}

}  // namespace sherwood
