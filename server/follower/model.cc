#include "server/follower/model.h"

#include "base/mix.h"
#include "base/status.h"

namespace sherwood {
namespace {

uint64_t ServedId(const std::string& name, uint32_t dim) {
  return Mix64(KeyOf(name) + dim) | 1;
}

absl::Status StillLoading() {
  return absl::UnavailableError("the follower is still loading its tables");
}

}  // namespace

void Model::Add(const TableRecord& source,
                std::shared_ptr<const ServedTable> rows, uint64_t origin) {
  const TableConfig& config = source.config;
  const TableRecord record = {.id = ServedId(config.name, config.dim),
                              .version = 1,
                              .ready = true,
                              .config = config,
                              .altered = source.altered};
  names_[record.id] = config.name;
  tables_[config.name] = {record, std::move(rows), origin};
  version_ += Mix64(record.id ^ origin);
}

void Model::Expect(const std::string& name, uint32_t dim) {
  expected_.insert(name);
  names_[ServedId(name, dim)] = name;
}

absl::StatusOr<const Model::Table*> Model::Find(uint64_t id) const {
  const auto name = names_.find(id);
  if (name == names_.end()) {
    if (!is_complete_) return StillLoading();
    return absl::NotFoundError(
        "the follower no longer has the table, or has it with another dim");
  }
  ASSIGN_OR_RETURN(const Table* table, Find(name->second));
  if (table->record.id != id) return StillLoading();
  return table;
}

absl::StatusOr<const Model::Table*> Model::Find(const std::string& name) const {
  if (const auto table = tables_.find(name); table != tables_.end())
    return &table->second;
  if (!is_complete_ || expected_.contains(name)) return StillLoading();
  return absl::NotFoundError(
      absl::StrCat("the follower has no table '", name, "'"));
}

void Model::Read(std::span<const Table* const> tables, const RoutedKeys& routed,
                 std::span<float> rows, bool* found) {
  std::vector<const ServedTable*> served;
  served.reserve(tables.size());
  for (const Table* table : tables) served.push_back(table->rows.get());
  ServedTable::Read(served, routed, rows, found);
}

}  // namespace sherwood
