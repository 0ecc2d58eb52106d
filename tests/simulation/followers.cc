#include "tests/simulation/followers.h"

#include <map>

#include "sherwood/client.h"

namespace sherwood::simulation {
namespace {

// Each row's bytes, by key and by table.
using TableBytes = std::map<Key, std::string>;
using AllBytes = std::map<std::string, TableBytes>;

absl::StatusOr<AllBytes> ReadAll(const std::deque<Host>& hosts) {
  ASSIGN_OR_RETURN(const Client client,
                   Client::Connect(AddressesOf(hosts),
                                   {.timeout = std::chrono::seconds(1)}));
  ASSIGN_OR_RETURN(const auto tables, client.admin().ListTables());
  AllBytes all;
  for (const TableInfo& info : tables) {
    ASSIGN_OR_RETURN(const Table table, client.OpenTable(info.config.name));
    TableBytes& rows = all[info.config.name];
    RETURN_IF_ERROR(table.Scan([&](const ScanPage& page) {
      for (const float* row = page.rows.data(); const Key key : page.keys) {
        rows[key].assign(reinterpret_cast<const char*>(row),
                         table.dim() * sizeof(float));
        row += table.dim();
      }
      return true;
    }));
  }
  return all;
}

// The first key that the two maps differ in, which they must.
template <typename Map>
auto FirstDifference(const Map& one, const Map& other) {
  const auto [here, there] = std::ranges::mismatch(one, other);
  if (here == one.end()) return there->first;
  return there == other.end() ? here->first
                              : std::min(here->first, there->first);
}

absl::Status CheckFollowers(const World& world) {
  ASSIGN_OR_RETURN(const auto servers,
                   DescribeServers(AddressesOf(world.followers)));
  for (const ServerInfo& server : servers) {
    RETURN_IF_ERROR(server.status);
    const FollowerInfo follower = server.follower.value_or(FollowerInfo());
    if (!follower.ready || !follower.trouble.empty() ||
        follower.lag > std::chrono::seconds(1))
      return Invalid(server.address, " says that it lags: ", follower.trouble);
  }
  ASSIGN_OR_RETURN(const AllBytes source, ReadAll(world.hosts));
  ASSIGN_OR_RETURN(const AllBytes served, ReadAll(world.followers));
  if (served == source) return absl::OkStatus();
  const std::string name = FirstDifference(source, served);
  if (!source.contains(name) || !served.contains(name))
    return Invalid(source.contains(name) ? "they lack" : "only they have",
                   " table ", name);
  return Invalid("they differ in key ",
                 FirstDifference(source.at(name), served.at(name)),
                 " of table ", name);
}

}  // namespace

void ExpectFollowersToCatchUp(const World& world) {
  if (world.followers.empty()) return;
  // One that has long been short of memory waits up to a minute to try again.
  const Duration end = Elapsed() + std::chrono::seconds(70);
  while (true) {
    SleepFor(std::chrono::milliseconds(500));
    const absl::Status status = CheckFollowers(world);
    if (status.ok()) return;
    if (Elapsed() > end)
      Fail(absl::StrCat("the followers do not catch up: ", status.message()));
  }
}

}  // namespace sherwood::simulation
