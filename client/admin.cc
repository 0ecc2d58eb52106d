#include "sherwood/admin.h"

#include <algorithm>
#include <thread>

#include "client/alter_table.h"
#include "client/attachment_calls.h"
#include "client/checkpoint_calls.h"
#include "client/copy_call.h"
#include "client/session.h"
#include "client/table_registry.h"
#include "client/transport/ask.h"
#include "client/transport/interruption.h"
#include "core/settings.h"
#include "proto/methods.h"
#include "sherwood/v1/admin.pb.h"

namespace sherwood {

using internal::TableRegistry;

namespace {

absl::Status Shrink(const internal::Cluster& cluster,
                    const internal::SharedRoutes& routes,
                    const v1::ShrinkTableRequest& first, bool dry_run,
                    Shrunk& shrunk) {
  if (dry_run) shrunk = {};  // An earlier pass would be counted again.
  std::map<const internal::Channel*, v1::ShrinkTableRequest> requests;
  for (const auto& shard : routes->shards) requests[shard.get()] = first;
  while (!requests.empty()) {
    std::vector<internal::Exchange> exchanges;
    for (const auto& entry : requests) {
      const auto on_reply = [&, shard = entry.first](const Rope& message) {
        v1::ShrinkTableReply reply;
        RETURN_IF_ERROR(Decode(message, kMaxHeadBytes, reply));
        shrunk.removed_rows += reply.removed_rows();
        shrunk.removed_waiting_keys += reply.removed_waiting_keys();
        *requests[shard].mutable_cursor() = reply.next();
        if (!reply.has_next()) requests.erase(shard);
        return absl::OkStatus();
      };
      exchanges.push_back(
          {entry.first, dry_run ? method::kPreviewShrink : method::kShrinkTable,
           [&] { return Encode(entry.second); }, on_reply});
    }
    RETURN_IF_ERROR(RunExchanges(exchanges, cluster.Deadline(),
                                 cluster.router->Watch(routes)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<TableInfo>> Admin::ListTables() const {
  return TableRegistry(*cluster_).List();
}

absl::StatusOr<TableInfo> Admin::DescribeTable(const std::string& name) const {
  const TableRegistry registry(*cluster_);
  ASSIGN_OR_RETURN(const TableRecord record, registry.Open(name));
  return registry.Describe(std::make_shared<const TableRecord>(record));
}

absl::Status internal::AlterTable(const Client& client, const std::string& name,
                                  const Alteration& alteration) {
  return TableRegistry(*Internals::Of(client).cluster).Alter(name, alteration);
}

absl::Status Admin::AlterTable(const std::string& name,
                               const Optimizer& optimizer) const {
  return TableRegistry(*cluster_).Alter(name, {.optimizer = optimizer});
}

absl::Status Admin::AlterTable(const std::string& name,
                               const Retention& retention) const {
  return TableRegistry(*cluster_).Alter(name, {.retention = retention});
}

absl::Status Admin::SetSpill(const std::string& name, bool spill) const {
  return TableRegistry(*cluster_).Alter(name, {.spill = spill});
}

absl::StatusOr<Shrunk> Admin::ShrinkTable(const std::string& name,
                                          const ShrinkOptions& options) const {
  RETURN_IF_ERROR(CheckShrink(options.max_age_seconds, options.min_count));
  ASSIGN_OR_RETURN(const TableRecord record,
                   TableRegistry(*cluster_).Open(name));
  v1::ShrinkTableRequest first;
  first.set_id(record.id);
  first.set_max_age_seconds(options.max_age_seconds);
  first.set_min_count(options.min_count);
  Shrunk shrunk;
  RETURN_IF_ERROR(
      cluster_->Rerouting([&](const internal::SharedRoutes& routes) {
        first.set_slot_map_epoch(routes->map.epoch);
        return Shrink(*cluster_, routes, first, options.dry_run, shrunk);
      }));
  return shrunk;
}

absl::StatusOr<std::vector<GroupInfo>> Admin::ListGroups() const {
  ASSIGN_OR_RETURN(const auto replies,
                   internal::AskAll<v1::ListGroupsReply>(
                       cluster_->all(), method::kListGroups,
                       v1::ListGroupsRequest(), cluster_->Deadline()));
  const auto merge = [](std::vector<uint32_t>& workers, const auto& more) {
    std::vector<uint32_t> all;
    std::ranges::set_union(workers, more, std::back_inserter(all));
    workers = std::move(all);
  };
  std::map<std::pair<std::string, uint64_t>, GroupInfo> merged;
  for (const v1::ListGroupsReply& reply : replies) {
    for (const v1::Group& share : reply.groups()) {
      const v1::Member& member = share.member();
      const GroupInfo blank = {
          member.group(), member.size(),
          member.sum() ? Reduction::kSum : Reduction::kMean,
          member.generation()};
      GroupInfo& group =
          merged.try_emplace({blank.name, blank.generation}, blank)
              .first->second;
      group.step = std::max(group.step, share.step());
      merge(group.left, share.left());
      merge(group.missing, share.missing());
      if (group.broken.empty()) group.broken = share.broken();
    }
  }
  std::vector<GroupInfo> groups;
  groups.reserve(merged.size());
  for (auto& [name, group] : merged) groups.push_back(std::move(group));
  return groups;
}

absl::Status Admin::CopyTable(const std::string& name,
                              const std::string& new_name,
                              const OnProgress& on_progress,
                              const std::stop_token& stop) const {
  ASSIGN_OR_RETURN(const TableRecord source,
                   TableRegistry(*cluster_).Open(name));
  TableConfig config = source.config;
  config.name = new_name;
  return internal::CopyTable(*cluster_, source, config, on_progress, stop);
}

absl::Status Admin::CopyTable(const std::string& name,
                              const TableConfig& config,
                              const OnProgress& on_progress,
                              const std::stop_token& stop) const {
  ASSIGN_OR_RETURN(const TableRecord source,
                   TableRegistry(*cluster_).Open(name));
  return internal::CopyTable(*cluster_, source, config, on_progress, stop);
}

absl::Status Admin::RenameTable(const std::string& name,
                                const std::string& new_name) const {
  return TableRegistry(*cluster_).Alter(name, {.name = new_name});
}

absl::Status Admin::DropTable(const std::string& name) const {
  return TableRegistry(*cluster_).Drop(name);
}

absl::StatusOr<std::vector<CheckpointInfo>> Admin::ListCheckpoints() const {
  return internal::ListCheckpoints(*cluster_);
}

absl::StatusOr<std::string> Admin::ReadAttachment(
    const std::string& name) const {
  return internal::ReadAttachment(*cluster_, name);
}

absl::Status Admin::DeleteCheckpoint(const std::string& name) const {
  return internal::DeleteCheckpoint(*cluster_, name);
}

absl::Status Admin::Drain(const std::string& address,
                          const OnProgress& on_progress) const {
  constexpr auto kLookEvery = std::chrono::milliseconds(50);
  v1::DrainRequest request;
  request.set_address(address);
  auto deadline = cluster_->Deadline();
  for (uint32_t most = 0, last = 0;; std::this_thread::sleep_for(kLookEvery)) {
    ASSIGN_OR_RETURN(const auto reply, internal::AskFirst<v1::DrainReply>(
                                           *cluster_, method::kDrain, request,
                                           cluster_->Deadline()));
    const uint32_t left = reply.copies();
    most = std::max(most, left);
    if (on_progress) on_progress(most - left, most);
    if (left == 0) return absl::OkStatus();
    if (std::exchange(last, left) != left || reply.moving())
      deadline = cluster_->Deadline();
    if (SteadyClock::now() > deadline)
      return absl::DeadlineExceededError(absl::StrCat(
          "timed out: no other server is taking the last ", left, " slots of ",
          address,
          ", since they are full, cut off from it, or busy with a restore. It "
          "goes on draining"));
    if (internal::Interruption::Asked(SteadyClock::now()))
      return absl::CancelledError("interrupted");
  }
}

absl::Status Admin::Abandon(const std::string& address) const {
  v1::DrainRequest request;
  request.set_address(address);
  request.set_abandon(true);
  // While etcd has no state, the map may still have that server.
  const auto shards = cluster_->router->routes()->shards;
  const bool is_first = shards.size() > 1 && shards[0]->address() == address;
  return internal::AskAll<v1::DrainReply>(
             internal::Cluster::Shards{*cluster_, is_first ? 1U : 0U, 1},
             method::kDrain, request, cluster_->Deadline())
      .status();
}

}  // namespace sherwood
