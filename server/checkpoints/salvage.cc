#include "server/checkpoints/salvage.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/random_id.h"
#include "core/settings.h"
#include "os/machine.h"
#include "server/checkpoints/saver.h"
#include "server/durability/catalog_file.h"
#include "server/durability/data_directory.h"
#include "server/engine/replay.h"
#include "server/state/server_files.h"

namespace sherwood {
namespace {

// One data directory.
struct Source {
  std::string path;
  ServerFiles::Ids ids;
  // For each slot, its writes and then its keys. Without a cluster state, only
  // the keys tell a complete copy from a half-made one.
  std::vector<std::pair<uint64_t, uint64_t>> extents;
  std::vector<uint32_t> chosen_slots;
};

class Salvager {
 public:
  explicit Salvager(FileSystem& files) : files_(files) {}

  absl::Status Add(const std::string& path) {
    const ServerFiles own(files_, path);
    ASSIGN_OR_RETURN(const auto ids, own.ReadIds());
    if (!ids)
      return Invalid(path, " is not the data directory of an elastic server");
    for (const Source& other : sources_) {
      if (other.ids.cluster != ids->cluster)
        return Invalid(path, " and ", other.path, " are of different clusters");
      if (other.ids.server == ids->server)
        return Invalid(path, " and ", other.path, " are of the same server");
    }
    ASSIGN_OR_RETURN(const SharedState state, own.ReadState());
    if (state != nullptr && (state_ == nullptr || state->epoch > state_->epoch))
      state_ = state;
    sources_.push_back({path, *ids});
    return absl::OkStatus();
  }

  absl::Status Choose(bool partial, Salvaged& result) {
    if (state_ != nullptr) tables_ = state_->tables;
    for (Source& source : sources_) RETURN_IF_ERROR(Measure(source));
    for (uint32_t slot = 0; slot < slots_; ++slot) {
      Source* best = nullptr;
      for (Source& source : sources_) {
        if (HasCopy(source, slot) &&
            (best == nullptr || source.extents[slot] > best->extents[slot]))
          best = &source;
      }
      if (best != nullptr) best->chosen_slots.push_back(slot);
      if (best == nullptr && !state_->slots[slot].copies.empty())
        ++result.lost_slots;
    }
    const std::string missing = MissingServers();
    const std::string loss =
        result.lost_slots > 0
            ? absl::StrCat(result.lost_slots, " of ", slots_,
                           " slots have no copy without the directory of ",
                           missing)
            : absl::StrCat("Each slot has a copy, but the directory of ",
                           missing,
                           " has later writes if that server outlived these");
    if (!missing.empty() && !partial)
      return absl::FailedPreconditionError(
          loss + ". Add it, or give --partial to do without");
    if (!missing.empty()) result.warnings.push_back(loss);
    if (state_ == nullptr)
      result.warnings.emplace_back(
          "Directories of format version 1 do not name the other servers, so "
          "rows are missing if one was left out");
    return absl::OkStatus();
  }

  absl::Status Save(const CheckpointDirectory& directory,
                    const CheckpointRef& checkpoint, Salvaged& result) {
    SavePlan plan = {checkpoint};
    for (const auto& [name, table] : tables_.by_name()) {
      if (table->loaded()) plan.tables.push_back({table->record.id});
      if (!table->loaded())
        result.warnings.push_back("Table '" + name +
                                  "' is left out, since it was being restored");
    }
    if (plan.tables.empty())
      return absl::FailedPreconditionError("there are no tables to save");
    std::erase_if(sources_,
                  [](const Source& one) { return one.chosen_slots.empty(); });
    if (sources_.empty())
      return absl::FailedPreconditionError("these directories have no slots");
    SlotMap map = SlotMap::Unassigned(slots_);
    for (const Source& source : sources_) {
      for (const uint32_t slot : source.chosen_slots)
        map.owners[slot] = map.shards;
      ++map.shards;
    }
    for (uint32_t part = 0; part < map.shards; ++part)
      RETURN_IF_ERROR(SavePart(directory, map, part, plan));
    ASSIGN_OR_RETURN(result.manifest, directory.Publish(checkpoint));
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<std::unique_ptr<Shard>> Load(const Source& source) const {
    auto shard =
        std::make_unique<Shard>(0, SlotMap::Unassigned(slots_), SystemMicros);
    Engine engine(*shard);
    RETURN_IF_ERROR(DataDirectory::Read(files_, source.path, engine));
    return shard;
  }

  absl::Status Measure(Source& source) {
    if (slots_ == 0) {
      ASSIGN_OR_RETURN(const CatalogFile catalog,
                       CatalogFile::Read(files_, source.path));
      slots_ = catalog.place.slots;
    }
    if (state_ != nullptr && state_->slots.size() != slots_)
      return Damaged(source.path, "it does not fit the cluster's state");
    ASSIGN_OR_RETURN(const auto shard, Load(source));
    const std::vector<Catalog::Table> tables = shard->catalog().List();
    for (uint32_t index = 0; index < slots_; ++index) {
      const Slot& slot = shard->slot(index);
      TableUsage usage;
      for (const Catalog::Table& table : tables)
        usage += slot.Usage(*table->rows);
      const Mark end = slot.end();
      source.extents.emplace_back(end.position,
                                  usage.rows + usage.waiting_keys);
    }
    // The state on a disk is a moment behind its catalog.
    for (const Catalog::Table& table : tables) {
      const TableRecord& record = table->record;
      const Catalog::Table known = tables_.Find(record.config.name);
      if (absl::IsDataLoss(tables_.Find(record.id).status()) &&
          (known == nullptr ||
           known->record.origin.time_us < record.origin.time_us))
        RETURN_IF_ERROR(tables_.Put({record, nullptr, table->loading}));
    }
    return absl::OkStatus();
  }

  // A directory may also have rows that are out of date, or half copied.
  bool HasCopy(const Source& source, uint32_t slot) const {
    return state_ == nullptr ||
           state_->slots[slot].Of(source.ids.server) != nullptr;
  }

  std::string MissingServers() const {
    std::vector<std::string> missing;
    if (state_ == nullptr) return "";
    for (const ClusterState::Server& server : state_->servers) {
      if (state_->CopiesOn(server.id) > 0 &&
          std::ranges::none_of(sources_, [&](const Source& source) {
            return source.ids.server == server.id;
          }))
        missing.push_back(server.address);
    }
    return absl::StrJoin(missing, " and ");
  }

  // A slot that has no copy is part 0's, and is empty there.
  absl::Status SavePart(const CheckpointDirectory& directory,
                        const SlotMap& map, uint32_t part, SavePlan& plan) {
    const Source& source = sources_[part];
    ASSIGN_OR_RETURN(const auto shard, Load(source));
    RETURN_IF_ERROR(shard->catalog().Follow(tables_));
    SlotAssignment assignment = {map, part};
    for (uint32_t slot = 0; slot < slots_; ++slot) {
      if (map.owners[slot] != part) continue;
      assignment.own_slots.push_back(slot);
      if (!std::ranges::binary_search(source.chosen_slots, slot))
        ResetSlot(*shard, slot);
    }
    shard->set_assignment(std::move(assignment));
    Saver saver(*shard, directory);
    ASSIGN_OR_RETURN(plan, saver.Begin(plan));
    while (true) {
      ASSIGN_OR_RETURN(const TaskProgress progress,
                       saver.Poll(plan.checkpoint));
      if (progress.finished) return absl::OkStatus();
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }

  FileSystem& files_;
  std::vector<Source> sources_;
  SharedState state_;  // The latest in any directory. Version 1 kept none.
  uint32_t slots_ = 0;
  TableList tables_;
};

}  // namespace

absl::StatusOr<Salvaged> SalvageCluster(FileSystem& files,
                                        std::span<const std::string> data_dirs,
                                        const CheckpointDirectory& directory,
                                        const std::string& name, bool partial) {
  RETURN_IF_ERROR(CheckName(name, "checkpoint"));
  if (const auto names = directory.store().Folders();
      names.ok() && std::ranges::count(*names, name) > 0)
    return absl::AlreadyExistsError(absl::StrCat(
        "'", name, "' exists already: name the new checkpoint's folder first"));
  AllowManyOpenFiles();  // For those of cold rows.
  Salvager salvager(files);
  Salvaged result;
  absl::Status read;
  for (const std::string& path : data_dirs) read.Update(salvager.Add(path));
  if (read.ok()) read = salvager.Choose(partial, result);
  if (absl::IsDataLoss(read))
    return Within("a directory is damaged, and with --partial can be left out",
                  read);
  RETURN_IF_ERROR(read);
  const CheckpointRef checkpoint = {name, RandomId()};
  if (absl::Status saved = salvager.Save(directory, checkpoint, result);
      !saved.ok()) {
    directory.Discard(checkpoint).IgnoreError();
    return saved;
  }
  return result;
}

}  // namespace sherwood
