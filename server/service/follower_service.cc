#include "server/service/follower_service.h"

#include <algorithm>

#include "core/weight_codec.h"
#include "proto/methods.h"
#include "proto/table_codec.h"
#include "server/service/admin_service.h"
#include "server/service/read_methods.h"
#include "server/service/unary.h"
#include "sherwood/v1/checkpoints.pb.h"

namespace sherwood {
namespace {

absl::Status ReadOnly() {
  return absl::FailedPreconditionError(
      "this server is a follower, and is read-only: ask the training servers");
}

absl::Status CheckEpoch(const Follower& follower, uint64_t map_epoch) {
  const SlotMap& map = follower.slot_map();
  if (map_epoch == 0 || map_epoch == map.epoch) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("the follower now has --shards ", map.shards, " --slots ",
                   map.slots(), ", so connect again"));
}

// Like Model::Find, but it says why a table has not come.
template <typename NameOrId>
absl::StatusOr<const Model::Table*> FindServed(const Follower& follower,
                                               const Model& model,
                                               const NameOrId& table) {
  auto found = model.Find(table);
  if (!absl::IsUnavailable(found.status())) return found;
  RETURN_IF_ERROR(follower.CheckReady());
  if (const std::string why = follower.standing().trouble; !why.empty())
    return absl::UnavailableError("the follower cannot load the table: " + why);
  return found;
}

class FollowerReader final : public RowReader {
 public:
  explicit FollowerReader(const Follower& follower) : follower_(follower) {}

  uint32_t slots() const override { return follower_.slot_map().slots(); }
  uint64_t version() const override { return model_->version(); }
  uint32_t DimOf(uint64_t table_id) const override {
    const auto table = model_->Find(table_id);
    return table.ok() ? (*table)->record.config.dim : 0;
  }

  absl::Status Begin(uint64_t map_epoch, const v1::Marks&) override {
    return CheckEpoch(follower_, map_epoch);
  }

  absl::StatusOr<const TableConfig*> Open(uint64_t table_id) override {
    ASSIGN_OR_RETURN(const Model::Table* table,
                     FindServed(follower_, *model_, table_id));
    tables_.push_back(table);
    return &table->record.config;
  }

  // The follower has no rows in another shard's slots, so those read as zeros.
  absl::StatusOr<std::vector<SlotFailure>> Pull(
      const RoutedKeys& routed, bool, Engine::PullOutput output) override {
    Model::Read(tables_, routed, output.rows, output.found);
    std::vector<SlotFailure> failures;
    for (uint32_t slot = 0; slot < slots(); ++slot) {
      if (routed.KeysIn(slot) > 0 && !Owns(slot))
        failures.push_back(
            {slot, absl::FailedPreconditionError(absl::StrCat(
                       "this is shard ", follower_.shard(),
                       ", and some of the keys belong to another"))});
    }
    return failures;
  }

  absl::StatusOr<uint64_t> CheckScan(const v1::ScanRequest& request) override {
    if (request.with_ages() || request.with_states() || request.only_hottest())
      return absl::FailedPreconditionError(
          "a follower keeps only weights, and has no ages, counts or optimizer "
          "state to scan");
    const uint64_t id = tables_[0]->rows->order_id() ^ tables_[0]->origin;
    if (request.has_cursor() && request.cursor().process() != id)
      return absl::AbortedError(
          "the follower has loaded the table anew since the scan began");
    return id;
  }

  absl::StatusOr<std::optional<ScanCursor>> Scan(const v1::ScanRequest&,
                                                 const PageWanted& wanted,
                                                 RowPage& page,
                                                 uint64_t&) override {
    for (ScanCursor cursor = wanted.cursor; cursor.slot < wanted.end_slot;
         cursor = {cursor.slot + 1}) {
      if (!Owns(cursor.slot)) continue;
      const std::vector<Key> keys = tables_[0]->rows->Scan(
          cursor.slot, cursor.after, LastHashOf(wanted.fraction),
          wanted.limit - page.keys.size(), page.rows);
      page.keys.insert(page.keys.end(), keys.begin(), keys.end());
      page.counts.resize(page.keys.size());
      if (page.keys.size() == wanted.limit)
        return ScanCursor{cursor.slot, page.keys.back()};
    }
    return std::nullopt;
  }

 private:
  bool Owns(uint32_t slot) const {
    return follower_.slot_map().owners[slot] == follower_.shard();
  }

  const Follower& follower_;
  const std::shared_ptr<const Model> model_ = follower_.model();
  std::vector<const Model::Table*> tables_;
};

absl::StatusOr<v1::Server> GetFollower(Follower& follower,
                                       const v1::GetServerRequest&,
                                       const MemoryPlan& memory,
                                       RpcMetrics& metrics) {
  v1::Server server =
      DescribeProcess(follower.shard(), follower.slot_map(),
                      follower.store().memory(), memory, metrics);
  server.set_time_us(SystemMicros());
  const FollowerOptions& options = follower.options();
  const Follower::Standing standing = follower.standing();
  v1::Follower& message = *server.mutable_follower();
  message.set_source(options.source());
  message.set_ready(follower.CheckReady().ok());
  message.set_lag_us(follower.lag() / std::chrono::microseconds(1));
  message.set_version(standing.version);
  message.set_checkpoint(standing.checkpoint);
  message.set_pinned(standing.is_pinned);
  message.set_trouble(standing.trouble);
  if (options.precision) message.set_dtype(ToString(*options.precision));
  return server;
}

v1::Table DescribeServed(const Model::Table& table) {
  v1::Table message;
  *message.mutable_record() = ToProto(table.record);
  message.set_rows(table.rows->size());
  message.set_bytes(table.rows->bytes());
  return message;
}

absl::StatusOr<v1::Table> DescribeServedTable(
    Follower& follower, const v1::DescribeTableRequest& request) {
  RETURN_IF_ERROR(CheckEpoch(follower, request.slot_map_epoch()));
  const std::shared_ptr<const Model> model = follower.model();
  // A request has at most one of these, and here they are the same.
  const uint64_t id = request.id() | request.identity();
  ASSIGN_OR_RETURN(const Model::Table* table,
                   id != 0 ? FindServed(follower, *model, id)
                           : FindServed(follower, *model, request.name()));
  return DescribeServed(*table);
}

absl::StatusOr<v1::ListTablesReply> ListServedTables(
    Follower& follower, const v1::ListTablesRequest& request) {
  RETURN_IF_ERROR(CheckEpoch(follower, request.slot_map_epoch()));
  // Whoever wants unfinished tables can make do with an unfinished list.
  if (!request.with_drafts()) RETURN_IF_ERROR(follower.CheckReady());
  const std::shared_ptr<const Model> model = follower.model();
  v1::ListTablesReply reply;
  for (const auto& [name, table] : model->tables())
    *reply.add_tables() = DescribeServed(table);
  return reply;
}

// CreateTable only finds a table here, so that a serving program can build its
// model as the trainer does.
absl::StatusOr<v1::TableRecord> CreateServedTable(
    Follower& follower, const v1::TableConfig& request) {
  if (request.new_id() != 0) return ReadOnly();
  ASSIGN_OR_RETURN(const TableConfig config, FromProto(request));
  if (!follower.options().Wants(config.name))
    return Within(absl::StrCat("table '", config.name, "' is not in --tables"),
                  ReadOnly());
  const std::shared_ptr<const Model> model = follower.model();
  const auto table = FindServed(follower, *model, config.name);
  if (absl::IsNotFound(table.status()))
    return absl::UnavailableError(absl::StrCat(
        "table '", config.name,
        "' has yet to come from the follower's source, and a follower cannot "
        "create it"));
  RETURN_IF_ERROR(table.status());
  const TableRecord& record = (*table)->record;
  if (record.config.dim == config.dim) return ToProto(record);
  return absl::AlreadyExistsError(
      absl::StrCat("table '", config.name, "' has dim ", record.config.dim,
                   " on the follower, not ", config.dim));
}

absl::StatusOr<v1::ListGroupsReply> ListNoGroups(Follower&,
                                                 const v1::ListGroupsRequest&) {
  return v1::ListGroupsReply();
}

// Adds a refusal for each other method of the service that `Message` goes with.
template <typename Message>
Service RefusingTheRest(Service service) {
  const auto& all = *Message::descriptor()->file()->service(0);
  for (int i = 0; i < all.method_count(); ++i) {
    service.try_emplace(
        absl::StrCat("/", all.full_name(), "/", all.method(i)->name()),
        Method{Role::kReader, [](const Rope&, const Respond& respond) {
                 respond(ReadOnly());
               }});
  }
  return service;
}

}  // namespace

std::vector<HostedService> FollowerServices(Follower& follower,
                                            const MemoryPlan& memory,
                                            RpcMetrics& metrics,
                                            unsigned threads) {
  const auto new_reader = [&follower] {
    return std::make_unique<FollowerReader>(follower);
  };
  Service admin;
  for (const auto& [path, handler] : std::map<std::string, Handler>{
           {method::kGetServer,
            HandlerFor(follower, GetFollower, memory, metrics)},
           {method::kCreateTable, HandlerFor(follower, CreateServedTable)},
           {method::kDescribeTable, HandlerFor(follower, DescribeServedTable)},
           {method::kListTables, HandlerFor(follower, ListServedTables)},
           {method::kListGroups, HandlerFor(follower, ListNoGroups)}})
    admin[path] = {Role::kReader, handler};
  return {{RefusingTheRest<v1::PullRequest>(ReadMethods(new_reader, metrics)),
           threads},
          {RefusingTheRest<v1::Server>(std::move(admin)), 1},
          {RefusingTheRest<v1::Checkpoint>({}), 1}};
}

}  // namespace sherwood
