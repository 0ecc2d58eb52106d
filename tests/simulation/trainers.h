#pragma once

#include <map>

#include "absl/functional/function_ref.h"
#include "sherwood/client.h"
#include "tests/simulation/world.h"

namespace sherwood::simulation {

// Real clients that add 1 to rows, and count what has been acknowledged. One
// more makes, saves, restores and drops tables, and if there are followers
// another assigns and erases rows. Any error that a fault does not excuse fails
// the simulation.
class Trainers {
 public:
  explicit Trainers(World& world);

  uint64_t pushes() const { return pushes_; }
  // Whether each trainer has made and finished a push since then.
  bool HaveAllPushedSince(Duration time) const;

  Admin admin() const { return Connect().admin(); }

  // Meanwhile they finish their calls, but begin no write.
  void HoldDuring(absl::FunctionRef<void()> action);
  void Stop();
  // Each row must equal its count, and each copy its primary.
  void Check() const;
  // The same rows must be in a checkpoint.
  void Check(const CheckpointDirectory& directory,
             const std::string& name) const;

 private:
  using Counts = std::map<Key, uint32_t>;

  TableConfig Counter(const std::string& name, uint32_t dim) const;
  Client Connect(std::chrono::seconds timeout = std::chrono::minutes(20)) const;
  void Fill(const Table& wide);
  void Train(size_t trainer, bool in_step);
  void Count(const std::string& table, std::span<const Key> keys,
             const Receipt& receipt);
  void Churn();
  void Administer();
  absl::Status TryTable(const Client& client, const std::string& name) const;
  // Sleeps for up to that long, and then for as long as they are held.
  void Rest(Duration most) const;
  void CheckRows(const std::string& table, const Counts& found) const;

  World& world_;
  bool is_held_ = false;
  bool must_stop_ = false;
  uint64_t pushes_ = 0;
  std::vector<Duration> last_began_;  // Of each trainer's finished pushes.
  std::map<std::string, Counts> counts_;
  std::vector<Fiber*> threads_;
};

}  // namespace sherwood::simulation
