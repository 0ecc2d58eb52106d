#include "server/follower/checkpoint_load.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/saturating.h"
#include "base/status.h"
#include "batch/finite.h"
#include "server/memory/kept_keys.h"
#include "storage/checkpoint/checkpoint.h"

namespace sherwood {
namespace {

constexpr std::chrono::seconds kLoadProgressPeriod{10};

// One load of some of a checkpoint's tables.
class ServedLoad {
 public:
  ServedLoad(Follower& follower, Checkpoint checkpoint, std::stop_token stop)
      : follower_(follower),
        checkpoint_(std::move(checkpoint)),
        stop_(std::move(stop)) {}

  // `served` is the table of that name that is in service, or null.
  absl::Status Add(const std::string& name, const LoadedTable* served) {
    ASSIGN_OR_RETURN(const Manifest::Table* saved, checkpoint_.Find(name));
    const TableConfig& config = saved->config;
    Checkpoint::Selection selection = {name, follower_.own_keys()};
    std::shared_ptr<ServedTable> rows;
    if (served != nullptr && !served->rows->base() &&
        served->rows->dim() == config.dim) {
      selection.since = served->from.id;
      ASSIGN_OR_RETURN(const bool builds, checkpoint_.BuildsOnSince(selection));
      if (builds) rows = follower_.store().NewOverlay(served->rows);
    }
    if (!rows) {
      rows = follower_.NewTable(config);
      selection.since = 0;
      least_bytes_ += static_cast<double>(saved->usage.rows) *
                      selection.keys.share() *
                      static_cast<double>(sizeof(Key) + rows->codec().bytes());
    }
    selections_.push_back(std::move(selection));
    const TableRecord record = {.config = config, .altered = saved->altered};
    tables_[name] = {record, std::move(rows), checkpoint_.ref(),
                     checkpoint_.manifest().time_us};
    return absl::OkStatus();
  }

  absl::StatusOr<LoadedTables> Run() && {
    RETURN_IF_ERROR(CheckMayFit());
    RETURN_IF_ERROR(checkpoint_.OpenParts(selections_));
    ASSIGN_OR_RETURN(total_bytes_, checkpoint_.FileBytes(selections_));
    for (const Checkpoint::Selection& selection : selections_)
      RETURN_IF_ERROR(Fill(selection, tables_[selection.table]));
    if (least_bytes_ > 0) follower_.store().Tighten();
    return std::move(tables_);
  }

 private:
  // This spares reading most of a checkpoint that is far too large.
  absl::Status CheckMayFit() const {
    if (least_bytes_ == 0) return absl::OkStatus();
    follower_.store().Tighten();
    const RowMemory& memory = follower_.store().memory();
    const size_t limit = memory.limits().soft_bytes;
    const size_t room = SaturatingSub(limit, memory.used_bytes());
    if (least_bytes_ <= static_cast<double>(room)) return absl::OkStatus();
    return absl::ResourceExhaustedError(absl::StrCat(
        "its rows need over ", static_cast<uint64_t>(least_bytes_) >> 20,
        " MiB of memory, and there are ", room >> 20,
        " MiB beside those in service: raise --memory-limit, add shards or "
        "choose a smaller --dtype"));
  }

  absl::Status Fill(Checkpoint::Selection selection, const LoadedTable& table) {
    ServedTable& rows = *table.rows;
    const uint64_t clamped = rows.clamped();
    if (!rows.base()) RETURN_IF_ERROR(Reserve(selection, rows));
    selection.most_keys = MostKeysToKeep(follower_.store().memory());
    RETURN_IF_ERROR(Checkpoint::InParts(selection, [&](const auto& part) {
      return FillPart(part, RowFormat(table.record.config), rows);
    }));
    if (rows.clamped() > clamped) {
      spdlog::warn(
          "{} rows of table '{}' in checkpoint '{}' are too large for {}, and "
          "are clamped",
          rows.clamped() - clamped, selection.table, table.from.name,
          ToString(rows.codec().precision()));
    }
    return absl::OkStatus();
  }

  absl::Status FillPart(const Checkpoint::Selection& part,
                        const RowFormat& format, ServedTable& rows) {
    const auto take = [&](const RowsChunk& chunk) {
      RETURN_IF_ERROR(Advance(chunk.file_bytes));
      if (chunk.key_state == kRows && !chunk.rows.empty())
        return Put(part.table, format, chunk, rows);
      if (rows.base()) rows.Erase(chunk.keys);
      return absl::OkStatus();
    };
    if (!rows.base()) return checkpoint_.Read(part, take);
    Checkpoint::Stale stale;
    RETURN_IF_ERROR(checkpoint_.Read(part, take, &stale));
    const uint32_t slots = follower_.store().slots();
    stale.range.ForEachSlot(slots, [&](uint32_t slot) {
      std::vector<Key> gone = rows.base()->KeysIn(slots, slot);
      std::erase_if(gone, [&](Key key) { return !stale.Has(key); });
      rows.Erase(gone);
    });
    return absl::OkStatus();
  }

  absl::Status Reserve(const Checkpoint::Selection& selection,
                       ServedTable& rows) {
    ASSIGN_OR_RETURN(const auto* saved, checkpoint_.Find(selection.table));
    const uint32_t slots = follower_.store().slots();
    const size_t each = saved->usage.rows / slots;
    selection.keys.ForEachSlot(slots, [&](uint32_t slot) {
      if (each > 0) rows.Reserve(slot, each);
      follower_.NoteProgress();
    });
    return absl::OkStatus();
  }

  absl::Status Put(const std::string& table, const RowFormat& format,
                   const RowsChunk& chunk, ServedTable& rows) {
    places_.clear();
    for (size_t i = 0; const Key key : chunk.keys)
      places_.emplace_back(SlotOf(key, follower_.store().slots()), key, i++);
    std::ranges::sort(places_);
    keys_.clear();
    weights_.resize(places_.size() * format.dim());
    for (const auto& [slot, key, index] : places_) {
      if (!keys_.empty() && keys_.back() == key)
        return Damaged(checkpoint_.ref().name, "it has a key twice");
      const std::span row(&weights_[keys_.size() * format.dim()], format.dim());
      format.GetWeights(&chunk.rows[index * format.bytes()], row.data());
      RETURN_IF_ERROR(CheckFinite({table, Dtype::kFloat32}, key, row));
      keys_.push_back(key);
    }
    return rows.Put(keys_, weights_.data());
  }

  absl::Status Advance(uint64_t bytes) {
    if (stop_.stop_requested()) return absl::CancelledError("it is stopping");
    follower_.NoteProgress();
    done_bytes_ += bytes;
    if (SteadyClock::now() - logged_at_ > kLoadProgressPeriod) {
      logged_at_ = SteadyClock::now();
      spdlog::info("loading checkpoint '{}': {} of about {} MiB",
                   checkpoint_.ref().name, done_bytes_ >> 20,
                   std::max(done_bytes_, total_bytes_) >> 20);
    }
    return absl::OkStatus();
  }

  Follower& follower_;
  Checkpoint checkpoint_;
  const std::stop_token stop_;
  std::vector<Checkpoint::Selection> selections_;
  LoadedTables tables_;
  double least_bytes_ = 0;  // The memory for tables that are not overlays.

  uint64_t done_bytes_ = 0;
  uint64_t total_bytes_ = 0;
  SteadyClock::time_point logged_at_ = SteadyClock::now();

  // These hold one chunk. A place is a slot, a key and its index in the chunk.
  std::vector<std::tuple<uint32_t, Key, size_t>> places_;
  std::vector<Key> keys_;
  std::vector<float> weights_;
};

}  // namespace

absl::StatusOr<LoadedTables> LoadTables(Follower& follower,
                                        const CheckpointDirectory& directory,
                                        const ListedCheckpoint& choice,
                                        const LoadedTables& served,
                                        const std::stop_token& stop) {
  ASSIGN_OR_RETURN(Checkpoint checkpoint,
                   Checkpoint::Open(directory, choice.ref));
  ServedLoad load(follower, std::move(checkpoint), stop);
  for (const std::string& name : choice.tables) {
    const auto old = served.find(name);
    RETURN_IF_ERROR(
        load.Add(name, old != served.end() ? &old->second : nullptr));
  }
  return std::move(load).Run();
}

}  // namespace sherwood
