#include "server/slots/shared_tables.h"

#include <algorithm>

#include "base/status.h"

namespace sherwood {

absl::Status DecideTables(Shard& shard,
                          absl::FunctionRef<absl::Status(Catalog&)> decide) {
  if (shard.keeper() == nullptr) return decide(shard.catalog());
  return shard.keeper()->Change([&](ClusterState& state) {
    Catalog cluster(/*slots=*/0, shard.memory());
    const size_t before = state.tables.by_name().size();
    cluster.Recover(state.tables, [&](const TableList& list) {
      state.tables = list;
      // Servers hear of a record from the state, and need no client to bring
      // it.
      for (const auto& [name, table] : list.by_name()) {
        Catalog::Entry entry = {table->record, nullptr, table->loading};
        entry.record.ready = true;
        RETURN_IF_ERROR(state.tables.Put(entry));
      }
      const size_t after = list.by_name().size();
      return after > before ? shard.catalog().CheckRoomFor(after)
                            : absl::OkStatus();
    });
    return decide(cluster);
  });
}

std::vector<uint32_t> SlotsToLoad(const Shard& shard,
                                  const TableRecord& table) {
  std::vector<uint32_t> slots = shard.own_slots();
  if (shard.keeper() == nullptr) return slots;
  const auto state = shard.keeper()->state();
  const auto shared = state->tables.Find(table.id);
  if (!shared.ok() ||
      (*shared)->record.origin.restore_id != table.origin.restore_id)
    return {};
  std::erase_if(
      slots, [&](uint32_t slot) { return !state->AwaitsLoad(**shared, slot); });
  return slots;
}

absl::Status NoteLoaded(StateKeeper& keeper,
                        std::span<const LoadedShare> shares) {
  return keeper.Change([&](ClusterState& state) {
    for (const auto& [table, origin, slots] : shares) {
      const auto shared = state.tables.Find(table);
      if (!shared.ok() || (*shared)->loaded() ||
          (*shared)->record.origin.restore_id != origin.restore_id)
        continue;
      std::vector<bool>& done = state.loaded[{table, origin.restore_id}];
      done.resize(state.slots.size());
      for (const uint32_t slot : slots) done[slot] = true;
      if (std::ranges::count(done, false) > 0) continue;
      RETURN_IF_ERROR(
          state.tables.Put({(*shared)->record,
                            nullptr,
                            {true, origin.checkpoint.id, origin.restore_id}}));
    }
    return absl::OkStatus();
  });
}

}  // namespace sherwood
