#include "server/checkpoints/lineage.h"

#include <algorithm>
#include <utility>

namespace sherwood {

void Lineage::Add(const CheckpointRef& checkpoint, const std::string& job,
                  const std::string& table_name, uint64_t base_id) {
  entries_.insert(entries_.begin(), {checkpoint, job, table_name, ++saves_});
  for (Entry& entry : entries_) {
    if (entry.checkpoint.id == base_id) entry.last_use = saves_;
  }
  const bool has_too_many = std::cmp_greater(
      std::ranges::count(entries_, job, &Entry::job), kMostOfAJob);
  if (!has_too_many && entries_.size() <= kMostInAll) return;
  const auto worth = [&](const Entry& entry) {
    return has_too_many && entry.job != job ? UINT64_MAX : entry.last_use;
  };
  entries_.erase(std::ranges::min_element(entries_, {}, worth));
}

std::vector<CheckpointRef> Lineage::BasesFor(
    const std::string& job, const std::string& table_name) const {
  std::vector<CheckpointRef> bases;
  for (const Entry& entry : entries_) {
    if ((entry.job == job || entry.job.empty()) &&
        entry.table_name == table_name)
      bases.push_back(entry.checkpoint);
  }
  return bases;
}

bool Lineage::Has(uint64_t id, const std::string& table_name) const {
  return std::ranges::any_of(entries_, [&](const Entry& entry) {
    return entry.checkpoint.id == id && entry.table_name == table_name;
  });
}

std::vector<uint64_t> Lineage::ids() const {
  std::vector<uint64_t> all;
  all.reserve(entries_.size());
  for (const Entry& entry : entries_) all.push_back(entry.checkpoint.id);
  return all;
}

}  // namespace sherwood
