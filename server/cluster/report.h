#pragma once

#include <set>

#include "server/state/cluster_state.h"

namespace sherwood {

// What a server tells the others of itself, through etcd. It is how they learn
// of troubles that leave a server alive.
struct Report {
  static constexpr uint32_t kUntroubled = UINT32_MAX;

  // A server's *standing* says which side of a broken link is to give up its
  // slots. It counts the servers that it talks with both ways and, between
  // equals, whether clients reach it. With 0, it reaches only etcd.
  static uint32_t StandingOf(uint32_t contacts, bool has_clients) {
    return 2 * contacts + (has_clients ? 1 : 0);
  }
  bool has_contacts() const { return standing >= StandingOf(1, false); }

  bool operator==(const Report&) const = default;

  std::vector<std::byte> Encode() const;
  static absl::StatusOr<Report> Decode(Bytes bytes);

  ClusterState::Server server;  // Its names, its zone and whether it drains.
  std::set<uint64_t> silent;    // The servers that do not answer it.
  uint32_t standing = kUntroubled;  // kUntroubled if all its links work.
  bool is_short_of_memory = false;
  bool disk_is_full = false;
  uint64_t memory_bytes = 0;  // Its memory for rows. With 0, it gets no slots.
  uint64_t disk_bytes = UINT64_MAX;  // The most that its snapshots could hold.
  // What it has for the rows of tables that spill, on its disk and in memory.
  uint64_t spill_bytes = 0;
  // What one of its slots needs on average, as SlotNeeds counts.
  uint64_t slot_bytes = 0;
  uint64_t slot_spill_bytes = 0;
};

// Returns the server's report, or null.
const Report* ReportOf(std::span<const Report> reports, uint64_t server);

}  // namespace sherwood
