#pragma once

#include <map>
#include <optional>

#include "etcd.pb.h"
#include "tests/simulation/network.h"

namespace sherwood::simulation {

// As much of etcd as Sherwood uses, behind etcd's own protocol.
class FakeEtcd {
 public:
  struct Data {
    struct Entry {
      etcd::KeyValue stored;
      int64_t lease = 0;
    };
    struct Lease {
      Duration time;
      Duration end;
    };

    int64_t revision = 1;
    std::map<std::string, Entry> entries;
    std::map<int64_t, Lease> leases;
  };

  FakeEtcd();

  // As when etcd starts, every lease then has its whole time again.
  void Restore(Data data);
  const Data& data() const { return data_; }

  Machine machine = {"etcd"};
  Process process = {machine};
  bool is_full = false;  // It is over its quota, and takes no puts or grants.

 private:
  template <typename Request, typename Reply>
  Method MethodFor(absl::StatusOr<Reply> (FakeEtcd::*answer)(const Request&));

  absl::StatusOr<etcd::RangeResponse> Range(const etcd::RangeRequest& request);
  absl::StatusOr<etcd::TxnResponse> Txn(const etcd::TxnRequest& request);
  absl::StatusOr<etcd::LeaseResponse> Grant(
      const etcd::LeaseGrantRequest& request);
  absl::StatusOr<etcd::LeaseResponse> Renew(const etcd::LeaseRequest& request);
  absl::StatusOr<etcd::LeaseResponse> Revoke(const etcd::LeaseRequest& request);
  void EndLeases();

  Data data_;
  std::optional<Listener> listener_;
};

}  // namespace sherwood::simulation
