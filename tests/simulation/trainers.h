#pragma once

#include <map>

#include "sherwood/client.h"
#include "tests/simulation/world.h"

namespace sherwood::simulation {

// Real clients that add 1 to rows, and count what has been acknowledged. One
// more makes, saves, restores and drops tables. Any error that a fault does not
// excuse fails the simulation.
class Trainers {
 public:
  explicit Trainers(World& world);

  uint64_t pushes() const { return pushes_; }
  // Whether each trainer has made and finished a push since then.
  bool HaveAllPushedSince(Duration time) const;

  Admin admin() const { return Connect().admin(); }

  void Stop();
  // Each row must equal its count, and each copy its primary.
  void Check() const;
  // The same rows must be in a checkpoint.
  void Check(const CheckpointDirectory& directory,
             const std::string& name) const;

 private:
  using Counts = std::map<Key, uint32_t>;

  Client Connect(std::chrono::seconds timeout = std::chrono::minutes(20)) const;
  void Train(size_t trainer, bool in_step);
  void Count(const std::string& table, std::span<const Key> keys,
             const Receipt& receipt);
  void Administer();
  static absl::Status TryTable(const Client& client, const std::string& name);
  void CheckRows(const std::string& table, const Counts& found) const;

  World& world_;
  bool must_stop_ = false;
  uint64_t pushes_ = 0;
  std::vector<Duration> last_began_;  // Of each trainer's finished pushes.
  std::map<std::string, Counts> counts_;
  std::vector<Fiber*> threads_;
};

}  // namespace sherwood::simulation
