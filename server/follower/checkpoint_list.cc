#include "server/follower/checkpoint_list.h"

#include <algorithm>

#include "base/status.h"
#include "core/settings.h"
#include "storage/checkpoint/file_names.h"

namespace sherwood {

ListedCheckpoint ListedCheckpoint::Of(std::string name,
                                      const Manifest& manifest) {
  ListedCheckpoint listed = {
      .ref = {std::move(name), manifest.id},
      .time_us = manifest.time_us,
      .left_out = {manifest.left_out.begin(), manifest.left_out.end()}};
  for (const Manifest::Table& table : manifest.tables)
    listed.tables.insert(table.config.name);
  return listed;
}

absl::Status CheckpointList::Refresh() {
  ASSIGN_OR_RETURN(const auto digests,
                   directory_.store().Survey(file_names::kManifest));
  ++refreshes_;
  std::erase_if(entries_, [&](const auto& entry) {
    return !digests.contains(entry.first);
  });
  for (const auto& [name, digest] : digests) {
    if (!CheckName(name).ok()) continue;
    Entry& entry = entries_[name];
    if (entry.came_in == 0 || entry.digest != digest) {
      entry.digest = digest;
      entry.came_in = refreshes_;
    } else if (entry.status.ok() || absl::IsDataLoss(entry.status)) {
      continue;
    }
    const absl::StatusOr<Manifest> manifest = directory_.Read(name);
    entry.status = manifest.status();
    if (manifest.ok())
      entry.known = ListedCheckpoint::Of(directory_.RealName(name), *manifest);
  }
  return absl::OkStatus();
}

std::vector<const ListedCheckpoint*> CheckpointList::NewestFirst() const {
  std::vector<const ListedCheckpoint*> listed;
  for (const auto& [name, entry] : entries_) {
    // A link adds nothing to the checkpoint that it points to.
    if (entry.known.ref.name == name) listed.push_back(&entry.known);
  }
  std::ranges::sort(listed, std::greater(), [](const ListedCheckpoint* one) {
    return std::tie(one->time_us, one->ref);
  });
  return listed;
}

absl::Status CheckpointList::CheckKnowsNewest() const {
  const auto last = std::ranges::max_element(entries_, {}, [](const auto& one) {
    return std::pair(one.second.came_in, !one.second.status.ok());
  });
  return last == entries_.end() ? absl::OkStatus() : last->second.status;
}

absl::StatusOr<std::vector<ListedCheckpoint>> ChooseTables(
    std::span<const ListedCheckpoint* const> candidates,
    const std::set<std::string>& named) {
  std::set<std::string> wanted = named;
  if (named.empty() && !candidates.empty()) {
    wanted = candidates[0]->tables;
    wanted.insert(candidates[0]->left_out.begin(),
                  candidates[0]->left_out.end());
  }
  std::vector<ListedCheckpoint> chosen;
  for (const ListedCheckpoint* candidate : candidates) {
    ListedCheckpoint choice = {candidate->ref, candidate->time_us};
    std::erase_if(wanted, [&](const std::string& table) {
      if (candidate->tables.contains(table))
        return choice.tables.insert(table).second;
      // The table did not exist then, so any earlier one was another table.
      return named.empty() && !candidate->left_out.contains(table);
    });
    if (!choice.tables.empty() || (named.empty() && chosen.empty()))
      chosen.push_back(std::move(choice));
    if (wanted.empty()) break;
  }
  if (named.empty() || wanted.empty()) return chosen;
  return absl::NotFoundError(absl::StrCat(
      "no checkpoint that it may serve has table '", *wanted.begin(), "'"));
}

}  // namespace sherwood
