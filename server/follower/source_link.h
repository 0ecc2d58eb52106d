#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/follower/change_reader.h"
#include "transport/channel.h"

namespace sherwood {

// A follower's calls to one training server, which it makes one at a time. It
// reads the changes of the server's slots in *rounds*, and walks in between.
class SourceLink {
 public:
  // A round begins this often, unless the server's notes fill faster. A longer
  // period would merge more of a hot key's writes, and serve them later.
  static constexpr std::chrono::milliseconds kPeriod{500};
  static constexpr std::chrono::milliseconds kShortestPeriod{10};

  SourceLink(std::string address, const internal::Identity& identity,
             Mirror& mirror)
      : channel_(std::move(address), identity),
        walker_(mirror),
        reader_(mirror, walker_) {}

  const std::string& address() const { return channel_.address(); }
  // The *greeting* is the server's last answer to GetServer. It is empty if the
  // last such call failed.
  const std::optional<v1::Server>& greeting() const { return greeting_; }
  // Sets the age at which a greeting is asked for again.
  void GreetAfter(SteadyClock::duration age) { greeting_lasts_ = age; }
  bool Lists(uint64_t table_id) const { return reader_.Lists(table_id); }

  // Sets the slots to read from this server. A reply that was asked for before
  // a change of slots is ignored, and a cell that is half read starts again,
  // since another server may have overtaken both.
  void Assign(std::vector<uint32_t> slots);
  bool has_slots() const { return !slots_.empty(); }

  // Starts the next call, if one is due and none is under way.
  void Ask(internal::RpcQueue& queue, size_t tag);
  // Returns whether the call was a greeting.
  bool Receive(const absl::StatusOr<Rope>& reply);
  bool is_busy() const { return method_ != nullptr; }

  // Returns OK, or why the server does not give all that is wanted of it.
  absl::Status Trouble() const;

 private:
  void ReceiveGreeting(const absl::StatusOr<Rope>& reply);
  void ReceiveChanges(const absl::StatusOr<Rope>& reply);
  void ReceiveWalk(const absl::StatusOr<Rope>& reply);
  void EndRound();

  const internal::Channel channel_;
  Walker walker_;
  ChangeReader reader_;
  std::vector<uint32_t> slots_;
  absl::Status trouble_;  // From the last round, or a call since.

  std::optional<v1::Server> greeting_;
  std::optional<SteadyClock::time_point> greeted_at_;
  SteadyClock::duration greeting_lasts_{};

  // The call that is under way.
  const char* method_ = nullptr;
  SteadyClock::time_point asked_at_;
  bool is_outdated_ = false;

  struct Round {
    std::span<const uint32_t> slots;  // Those of `slots_` that are left.
    SteadyClock::time_point began;
    bool is_urgent = false;
    absl::Status trouble;
  };
  Round round_;
  SteadyClock::time_point next_round_;
  SteadyClock::duration period_ = kPeriod;
  bool may_walk_ = false;  // Until the next round.
};

}  // namespace sherwood
