#pragma once

#include <map>
#include <memory>
#include <thread>

#include "server/groups/barrier.h"
#include "server/groups/rendezvous.h"

namespace sherwood {

// The synchronous groups on one server: the latest generation of each, and a
// thread that times their steps out. Thread-safe.
class Groups {
 public:
  // Pieces that wait usually take up to `bytes`. Those that a step cannot do
  // without may take `most_bytes`.
  Groups(Engine& engine, size_t bytes, size_t most_bytes);

  // Joins a group. A member that already has its generation only announces it
  // to this server.
  absl::StatusOr<Rendezvous::Answer> Join(Member member, uint64_t ticket);
  // Returns a size at which one piece from each worker fits the memory.
  size_t PieceBytesFor(const Member& member) const {
    return bytes_ / 3 / member.size;
  }

  // `done` is called once, on any thread, and must not call back. The step has
  // then been applied, and has yet to be committed.
  void Push(const Member& member, StepPiece piece, const Barrier::Done& done);
  absl::Status Leave(const Member& member, uint64_t last_step);

  // Tells the pieces that wait, and all later ones, to try again.
  void Stop();

  // Lists the groups, including those that are forming, whose generation is 0.
  std::vector<Barrier::State> List();
  const GroupResources& resources() const { return resources_; }

 private:
  struct Group {
    Mutex mutex;  // Held through a step. Only `mutex_` is ever taken before it.
    std::unique_ptr<Barrier> barrier ABSL_GUARDED_BY(mutex);
    SteadyClock::time_point opened;  // Guarded by `mutex_`.
  };

  absl::Status With(const Member& member,
                    const std::function<absl::Status(Barrier&)>& body);
  absl::StatusOr<std::shared_ptr<Group>> Open(const std::string& name)
      ABSL_LOCKS_EXCLUDED(mutex_);
  void ForEach(const std::function<void(Barrier&)>& visit)
      ABSL_LOCKS_EXCLUDED(mutex_);

  Engine& engine_;
  Shard& shard_;
  const size_t bytes_;
  GroupResources resources_;
  Rendezvous rendezvous_;
  std::atomic<bool> stopped_ = false;
  // The next generation is higher than this, even if the clock has been set
  // back.
  std::atomic<uint64_t> last_generation_ = 0;
  Mutex mutex_;
  std::map<std::string, std::shared_ptr<Group>> groups_ ABSL_GUARDED_BY(mutex_);
  std::jthread timer_;
};

}  // namespace sherwood
