// Who is alive, by leases in etcd. A lapsed lease only suggests a failure, and
// no guarantee depends on it.

#pragma once

#include <map>
#include <thread>

#include "server/cluster/etcd.h"
#include "server/cluster/report.h"

namespace sherwood {

// Where in etcd the servers are listed.
inline constexpr char kServersFolder[] = "servers/";

// Keeps a server's report listed for as long as the server is fit to be in the
// cluster. Its thread touches no disk, and so notices when the others hang.
// Thread-safe.
class Presence {
 public:
  // A server that `may_step_out` has other copies to stand in for it.
  Presence(Etcd& etcd, Report first, bool may_step_out);

  // Call this several times a second. The server is taken off the list when the
  // calls stop, and while `fitness` is an error.
  void Vouch(Report report, absl::Status fitness) ABSL_LOCKS_EXCLUDED(mutex_);

  // Why the server is not listed, or empty if it is.
  std::string trouble() const ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  void Run(const std::stop_token& stop);
  absl::StatusOr<Report> ToList() const ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status List(const Report& report);
  absl::Status Renew();
  void Revoke();
  void Note(const absl::Status& listed, bool is_sure)
      ABSL_LOCKS_EXCLUDED(mutex_);

  Etcd& etcd_;
  const bool may_step_out_;
  mutable Mutex mutex_;  // Taken last.
  Report report_ ABSL_GUARDED_BY(mutex_);
  absl::Status fitness_ ABSL_GUARDED_BY(mutex_);
  SteadyClock::time_point vouched_ ABSL_GUARDED_BY(mutex_) = SteadyClock::now();
  std::string trouble_ ABSL_GUARDED_BY(mutex_);

  // Only the presence's thread uses these.
  int64_t lease_ = 0;
  bool is_listed_ = false;  // Whether it is listed under that lease.
  bool was_listed_ = false;
  SteadyClock::time_point last_listed_ = SteadyClock::now();
  std::jthread thread_;
};

// Reads the list of live servers. The server that has been on it for longest is
// the planner. For one thread.
class LiveServers {
 public:
  explicit LiveServers(Etcd& etcd) : etcd_(etcd) {}

  // Call this several times a second.
  absl::Status Read();

  // The listed servers, oldest first.
  const std::vector<Report>& listed() const { return listed_; }
  bool IsPlanner(uint64_t life) const {
    return !listed_.empty() && listed_[0].server.life == life;
  }
  // Returns the servers to plan for, which include those that may be about to
  // list themselves again.
  std::vector<Report> Living(const ClusterState& state) const;

 private:
  Etcd& etcd_;
  std::vector<Report> listed_;
  SteadyClock::time_point last_read_;
  SteadyClock::time_point steady_since_;
  std::map<uint64_t, SteadyClock::time_point> last_seen_;  // By server.
};

}  // namespace sherwood
