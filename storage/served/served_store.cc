#include "storage/served/served_store.h"

#include "storage/served/served_table.h"

namespace sherwood {

std::shared_ptr<ServedTable> ServedStore::NewTable(WeightCodec codec,
                                                   Layout layout) {
  auto table = std::make_shared<ServedTable>(*this, codec, layout);
  tables_.push_back(table);
  return table;
}

std::shared_ptr<ServedTable> ServedStore::NewOverlay(
    std::shared_ptr<ServedTable> base) {
  auto table = std::make_shared<ServedTable>(std::move(base));
  tables_.push_back(table);
  return table;
}

bool ServedStore::Tighten() {
  if (!memory_.loose().Take()) return false;
  for (const auto& table : LiveTables()) table->Tighten();
  return true;
}

void ServedStore::CloseHoles() {
  const auto tables = LiveTables();
  for (bool has_moved = true; has_moved && memory_.ShouldMove();) {
    const RowMemory::Moves moves = memory_.PlanMoves();
    has_moved = false;
    for (const auto& table : tables) has_moved |= table->MoveBlocks(moves);
    memory_.Trim();
  }
}

std::vector<std::shared_ptr<ServedTable>> ServedStore::LiveTables() {
  std::vector<std::shared_ptr<ServedTable>> live;
  std::erase_if(tables_, [&](const std::weak_ptr<ServedTable>& table) {
    if (auto held = table.lock()) live.push_back(std::move(held));
    return table.expired();
  });
  return live;
}

}  // namespace sherwood
