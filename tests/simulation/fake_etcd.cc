#include "tests/simulation/fake_etcd.h"

#include "core/limits.h"
#include "proto/wire.h"

namespace sherwood::simulation {
namespace {

absl::Status NoSpace() {
  return absl::ResourceExhaustedError(
      "etcdserver: mvcc: database space exceeded");
}

}  // namespace

template <typename Request, typename Reply>
Method FakeEtcd::MethodFor(
    absl::StatusOr<Reply> (FakeEtcd::*answer)(const Request&)) {
  return {Role::kWriter, [=, this](const Rope& bytes, const Respond& respond) {
            Request request;
            if (!Decode(bytes, kMaxMessageBytes, request).ok())
              Fail("etcd cannot read a request");
            EndLeases();
            const absl::StatusOr<Reply> reply = (this->*answer)(request);
            reply.ok() ? respond(Encode(*reply)) : respond(reply.status());
          }};
}

FakeEtcd::FakeEtcd() {
  const Service service = {
      {"/etcdserverpb.KV/Range", MethodFor(&FakeEtcd::Range)},
      {"/etcdserverpb.KV/Txn", MethodFor(&FakeEtcd::Txn)},
      {"/etcdserverpb.Lease/LeaseGrant", MethodFor(&FakeEtcd::Grant)},
      {"/etcdserverpb.Lease/LeaseKeepAlive", MethodFor(&FakeEtcd::Renew)},
      {"/etcdserverpb.Lease/LeaseRevoke", MethodFor(&FakeEtcd::Revoke)}};
  listener_.emplace(process, std::vector<HostedService>{{service, 1}});
}

void FakeEtcd::Restore(Data data) {
  data_ = std::move(data);
  for (auto& [id, lease] : data_.leases) lease.end = Elapsed() + lease.time;
}

absl::StatusOr<etcd::RangeResponse> FakeEtcd::Range(
    const etcd::RangeRequest& request) {
  etcd::RangeResponse reply;
  reply.mutable_header()->set_revision(data_.revision);
  for (const auto& [key, entry] : data_.entries) {
    if (key < request.key() || key >= request.range_end()) continue;
    reply.set_count(reply.count() + 1);
    if (entry.stored.mod_revision() >= request.min_mod_revision())
      *reply.add_kvs() = entry.stored;
  }
  return reply;
}

absl::StatusOr<etcd::TxnResponse> FakeEtcd::Txn(
    const etcd::TxnRequest& request) {
  if (is_full) return NoSpace();
  etcd::TxnResponse reply;
  for (const etcd::Compare& compare : request.compare()) {
    const auto found = data_.entries.find(compare.key());
    if (compare.mod_revision() != (found == data_.entries.end()
                                       ? 0
                                       : found->second.stored.mod_revision()))
      return reply;
  }
  if (const int64_t lease = request.success(0).put().lease();
      lease != 0 && !data_.leases.contains(lease))
    return absl::NotFoundError("etcdserver: requested lease not found");
  ++data_.revision;
  for (const etcd::RequestOp& operation : request.success()) {
    if (operation.has_delete_range()) {
      data_.entries.erase(
          data_.entries.lower_bound(operation.delete_range().key()),
          data_.entries.lower_bound(operation.delete_range().range_end()));
      continue;
    }
    auto& [stored, lease] = data_.entries[operation.put().key()];
    if (stored.create_revision() == 0)
      stored.set_create_revision(data_.revision);
    stored.set_mod_revision(data_.revision);
    stored.set_value(operation.put().value());
    lease = operation.put().lease();
  }
  reply.mutable_header()->set_revision(data_.revision);
  reply.set_succeeded(true);
  return reply;
}

absl::StatusOr<etcd::LeaseResponse> FakeEtcd::Grant(
    const etcd::LeaseGrantRequest& request) {
  if (is_full) return NoSpace();
  etcd::LeaseRequest lease;
  lease.set_id(static_cast<int64_t>(Random() / 2 + 1));
  data_.leases[lease.id()].time = std::chrono::seconds(request.ttl());
  return Renew(lease);
}

absl::StatusOr<etcd::LeaseResponse> FakeEtcd::Renew(
    const etcd::LeaseRequest& request) {
  etcd::LeaseResponse reply;
  reply.set_id(request.id());
  if (const auto found = data_.leases.find(request.id());
      found != data_.leases.end()) {
    found->second.end = Elapsed() + found->second.time;
    reply.set_ttl(found->second.time / std::chrono::seconds(1));
  }
  return reply;
}

absl::StatusOr<etcd::LeaseResponse> FakeEtcd::Revoke(
    const etcd::LeaseRequest& request) {
  data_.leases[request.id()].end = {};
  return etcd::LeaseResponse();
}

void FakeEtcd::EndLeases() {
  std::erase_if(data_.leases, [&](const auto& lease) {
    if (lease.second.end > Elapsed()) return false;
    std::erase_if(data_.entries, [&](const auto& entry) {
      return entry.second.lease == lease.first;
    });
    ++data_.revision;
    return true;
  });
}

}  // namespace sherwood::simulation
