#pragma once

#include <map>

#include "tests/support/test_cluster.h"

namespace sherwood {

// A table's weights, by key.
inline std::map<Key, Floats> WeightsOf(const Table& table) {
  std::map<Key, Floats> all;
  Must(table.Scan([&](const ScanPage& page) {
    for (size_t i = 0; i < page.keys.size(); ++i) {
      const auto row = page.rows.subspan(i * table.dim(), table.dim());
      all[page.keys[i]].assign(row.begin(), row.end());
    }
    return true;
  }));
  return all;
}

// Every table's, by name.
inline std::map<std::string, std::map<Key, Floats>> TablesOf(
    const Client& client) {
  std::map<std::string, std::map<Key, Floats>> tables;
  for (const TableInfo& info : Must(client.admin().ListTables())) {
    const std::string& name = info.config.name;
    tables[name] = WeightsOf(Must(client.OpenTable(name)));
  }
  return tables;
}

// Real followers, one for each shard.
class TestFollower : public TestCluster {
 public:
  // `source` is --follow=SERVERS or --follow-checkpoints=DIR.
  explicit TestFollower(const std::string& source, uint32_t shards = 1,
                        std::vector<std::string> flags = {})
      : TestCluster(shards, (flags.push_back(source), flags)) {}
};

}  // namespace sherwood
