#include "server/follower/mirror.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <ranges>

#include "base/status.h"

namespace sherwood {
namespace {

const std::string& NameOf(const Mirror::Table& table) {
  return table.record.config.name;
}

bool IsBehind(const Mirror::Table& table) {
  return table.unfinished > 0 && table.record.ready && !table.is_gone;
}

}  // namespace

void Mirror::SetSlots(uint32_t slots) {
  if (slots == this->slots()) return;
  slots_.assign(slots, {});
  needed_slots_.clear();
  const KeyRange& own = follower_.own_keys();
  own.ForEachSlot(slots, [&](uint32_t slot) { needed_slots_.push_back(slot); });
  is_wholly_own_.assign(slots, true);
  (~own).ForEachSlot(slots,
                     [&](uint32_t slot) { is_wholly_own_[slot] = false; });
  for (auto& [id, table] : tables_) StartOver(table);
}

void Mirror::StartOver(Table& table) {
  table.cells.assign(slots(), kWhole);
  for (const uint32_t slot : needed_slots_) table.cells[slot] = kUnfollowed;
  if (std::exchange(table.unfinished, needed_slots_.size()) == 0)
    table.stale_since = ReportedFreshAt();
}

Mirror::Table* Mirror::Find(uint64_t id) {
  const auto table = tables_.find(id);
  return table == tables_.end() ? nullptr : &table->second;
}

void Mirror::Learn(std::span<const TableRecord> list) {
  for (const TableRecord& record : list) LearnOne(record);
  has_changed_ = true;
}

void Mirror::LearnOne(const TableRecord& record) {
  Table* table = Find(record.id);
  if (table != nullptr && record.version < table->record.version) return;
  if (!follower_.options().Wants(record.config.name)) {
    tables_.erase(record.id);  // It may have been renamed.
  } else if (table == nullptr) {
    StartOver(tables_[record.id] = {record, follower_.NewTable(record.config)});
  } else if (record.config.dim == table->rows->dim()) {
    const bool was_ready = table->record.ready;
    table->is_renamed |= record.config.name != NameOf(*table);
    table->record = record;
    table->record.ready |= was_ready;
    // No write to it was acknowledged while it was being made or restored.
    if (record.ready && !was_ready) table->stale_since = ReportedFreshAt();
  }
}

bool Mirror::LearnAbsence(Table& table, const absl::Status& why) {
  if (!absl::IsNotFound(why) && !absl::IsAborted(why)) return true;
  has_changed_ = true;
  table.is_gone = true;
  if (absl::IsNotFound(why)) {
    if (table.is_loaded) spdlog::info("dropped table '{}'", NameOf(table));
    table.is_loaded = false;
  }
  return false;
}

void Mirror::Set(Table& table, uint32_t slot, CellState state) {
  const bool was_whole = std::exchange(table.cells[slot], state) == kWhole;
  if (was_whole == (state == kWhole)) return;
  if (state == kWhole) {
    --table.unfinished;
    return;
  }
  const auto since = slots_[slot].fresh_at.value_or(ReportedFreshAt());
  if (table.unfinished++ == 0 || since < table.stale_since)
    table.stale_since = since;
}

void Mirror::EndWalk(Table& table, uint32_t slot, bool all_fit) {
  if (table.cells[slot] == kUnwalked)
    Set(table, slot, all_fit ? kWhole : kShort);
  retried_at_ = SteadyClock::now();
}

bool Mirror::Put(Table& table, uint32_t slot, std::span<const Key> keys,
                 const float* weights) {
  const bool had_clamped = table.rows->clamped() > 0;
  absl::Status put;
  if (is_wholly_own_[slot]) {
    put = table.rows->Put(keys, weights);
  } else {
    for (size_t i = 0; i < keys.size(); ++i) {
      if (follower_.own_keys().Has(keys[i]))
        put.Update(
            table.rows->Put({&keys[i], 1}, weights + i * table.rows->dim()));
    }
  }
  if (!had_clamped && table.rows->clamped() > 0)
    spdlog::warn("table '{}' has weights too large for {}, which are clamped",
                 NameOf(table), ToString(table.rows->codec().precision()));
  if (put.ok()) return true;
  shortage_ = put;
  // A walk goes on, since only its end erases the rows that have gone.
  if (table.cells[slot] == kWhole) Set(table, slot, kShort);
  if (!table.is_loaded) MakeRoomFor(table);
  return false;
}

// A table that is to replace another is loaded beside it. If the two do not
// fit, serving a mix of them for a while is better than never catching up.
void Mirror::MakeRoomFor(Table& table) {
  Table* const old = RivalOf(table);
  if (old == nullptr || old->rows == table.rows) return;
  spdlog::warn(
      "no memory for two of table '{}', so the new one is loaded over the old",
      NameOf(table));
  old->is_gone = true;
  if (old->rows->codec() == table.rows->codec()) {
    table.rows = old->rows;
  } else {
    old->is_loaded = false;
    has_changed_ = true;
  }
  StartOver(table);
}

void Mirror::RetryShort() {
  const auto now = SteadyClock::now();
  if (shortage_.ok()) has_fitted_at_ = retried_at_ = now;
  // Walks cost the cluster time, so they get rarer while the shortage lasts.
  const auto pause = std::clamp<SteadyClock::duration>(
      retried_at_ - has_fitted_at_, std::chrono::seconds(1),
      std::chrono::minutes(1));
  if (now < retried_at_ + pause) return;
  retried_at_ = now;
  follower_.store().Tighten();
  for (auto& [id, table] : tables_)
    std::ranges::replace(table.cells, kShort, kUnfollowed);
}

void Mirror::TakeName(Table& table) {
  while (Table* old = RivalOf(table)) {
    old->is_loaded = false;
    old->is_gone = true;
  }
}

void Mirror::Prune(absl::FunctionRef<bool(uint64_t)> is_listed) {
  std::erase_if(tables_, [&](const auto& entry) {
    const auto& [id, table] = entry;
    return !table.is_loaded && (table.is_gone || !is_listed(id));
  });
  std::set<std::string> successors;
  for (const auto& [id, table] : tables_) {
    if (!table.is_gone) successors.insert(NameOf(table));
  }
  std::erase_if(tables_, [&](const auto& entry) {
    return entry.second.is_gone && !successors.contains(NameOf(entry.second));
  });
}

void Mirror::Publish(absl::FunctionRef<bool(uint64_t)> is_listed) {
  const auto is_coming = [](const Table& table) {
    return !table.is_loaded && !table.is_gone && table.record.ready;
  };
  for (auto& [id, table] : tables_) {
    if (std::exchange(table.is_renamed, false) && table.is_loaded)
      TakeName(table);
    if (!is_coming(table) || table.unfinished > 0) continue;
    TakeName(table);
    table.is_loaded = has_changed_ = true;
    spdlog::info("loaded table '{}': {} rows in {}", NameOf(table),
                 table.rows->size(), ToString(table.rows->codec().precision()));
  }
  const auto all = std::views::values(tables_);
  if (std::ranges::none_of(all, IsBehind)) shortage_ = absl::OkStatus();
  if (!is_complete_ && FreshAt() && MissingName() == nullptr &&
      std::ranges::none_of(all, is_coming)) {
    is_complete_ = has_changed_ = true;
    spdlog::info("ready");
  }
  if (!std::exchange(has_changed_, false)) return;

  Prune(is_listed);
  Model model;
  for (const Table& table : all) {
    if (table.is_loaded) {
      model.Add(table.record, table.rows, table.record.id);
    } else {
      model.Expect(NameOf(table), table.rows->dim());
    }
  }
  if (is_complete_) model.Complete();
  follower_.Publish(std::move(model));
}

std::optional<SteadyClock::time_point> Mirror::FreshAt() const {
  std::optional<SteadyClock::time_point> oldest;
  for (const uint32_t slot : needed_slots_) {
    const auto& time = slots_[slot].fresh_at;
    if (!time) return std::nullopt;
    oldest = std::min(oldest.value_or(*time), *time);
  }
  for (const auto& [id, table] : tables_) {
    if (IsBehind(table))
      oldest = std::min(oldest, std::optional(table.stale_since));
  }
  return oldest;
}

Follower::Standing Mirror::CurrentStanding() const {
  uint64_t mutations = 0;
  for (const uint32_t slot : needed_slots_)
    mutations += slots_[slot].bookmark.position();
  return {FreshAt().value_or(ReportedFreshAt()), mutations};
}

absl::Status Mirror::Trouble() const {
  const std::string* name = FreshAt() ? MissingName() : nullptr;
  if (name == nullptr) return shortage_;
  return absl::NotFoundError(absl::StrCat("the cluster has no table '", *name,
                                          "', which --tables names"));
}

Mirror::Table* Mirror::RivalOf(const Table& table) {
  for (auto& [id, other] : tables_) {
    if (&other != &table && other.is_loaded && NameOf(other) == NameOf(table))
      return &other;
  }
  return nullptr;
}

const std::string* Mirror::MissingName() const {
  for (const std::string& name : follower_.options().tables) {
    if (std::ranges::none_of(std::views::values(tables_),
                             [&](const Table& table) {
                               return NameOf(table) == name &&
                                      (table.record.ready || table.is_loaded);
                             }))
      return &name;
  }
  return nullptr;
}

}  // namespace sherwood
