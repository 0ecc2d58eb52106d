#include "server/cluster/etcd.h"

#include <algorithm>

#include "core/limits.h"
#include "core/status.h"
#include "etcd.pb.h"
#include "proto/wire.h"

namespace sherwood {
namespace {

constexpr auto kEtcdTimeout = std::chrono::seconds(1);

Etcd::Entry EntryOf(const etcd::KeyValue& stored) {
  return {stored.value(), stored.create_revision(), stored.mod_revision()};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Etcd>> Etcd::Open(
    const ClusterOptions& options) {
  ASSIGN_OR_RETURN(const auto identity,
                   internal::Identity::Load(options.to_etcd));
  auto etcd = std::make_unique<Etcd>();
  etcd->prefix_ = "sherwood/" + options.name + "/";
  for (const std::string& address : options.etcd)
    etcd->endpoints_.emplace_back(address, identity);
  return etcd;
}

template <typename Reply>
absl::StatusOr<Reply> Etcd::Call(const char* method,
                                 const google::protobuf::MessageLite& request) {
  size_t tried = current_;
  const internal::Channel& endpoint = endpoints_[tried];
  const absl::StatusOr<Rope> message = internal::CallOnce(
      endpoint, method, Encode(request), SteadyClock::now() + kEtcdTimeout);
  Reply reply;
  const absl::Status status = message.ok()
                                  ? Decode(*message, kMaxMessageBytes, reply)
                                  : message.status();
  if (status.ok()) return reply;
  current_.compare_exchange_strong(tried, (tried + 1) % endpoints_.size());
  return absl::UnavailableError(absl::StrCat(
      "etcd at ", endpoint.address(), ": ",
      status.message().empty() ? "it is not etcd" : status.message()));
}

absl::StatusOr<std::optional<Etcd::Entry>> Etcd::Get(const std::string& key,
                                                     int64_t known) {
  etcd::RangeRequest request;
  request.set_key(prefix_ + key);
  request.set_min_mod_revision(known + 1);
  ASSIGN_OR_RETURN(const auto reply, Call<etcd::RangeResponse>(
                                         "/etcdserverpb.KV/Range", request));
  if (reply.count() == 0)
    return absl::NotFoundError("etcd has no key " + request.key());
  if (reply.kvs().empty()) return std::nullopt;
  return EntryOf(reply.kvs(0));
}

absl::StatusOr<std::vector<Etcd::Entry>> Etcd::List(const std::string& folder) {
  etcd::RangeRequest request;
  request.set_key(prefix_ + folder + "/");
  request.set_range_end(prefix_ + folder + static_cast<char>('/' + 1));
  ASSIGN_OR_RETURN(const auto reply, Call<etcd::RangeResponse>(
                                         "/etcdserverpb.KV/Range", request));
  std::vector<Entry> entries(reply.kvs_size());
  std::ranges::transform(reply.kvs(), entries.begin(), EntryOf);
  std::ranges::sort(entries, {}, &Entry::created);
  return entries;
}

absl::StatusOr<bool> Etcd::Put(const std::string& key, std::string value,
                               std::optional<int64_t> modified, int64_t lease) {
  constexpr int kModRevision = 2;
  etcd::TxnRequest request;
  if (modified) {
    etcd::Compare& compare = *request.add_compare();
    compare.set_target(kModRevision);
    compare.set_key(prefix_ + key);
    compare.set_mod_revision(*modified);
  }
  etcd::PutRequest& put = *request.add_success()->mutable_put();
  put.set_key(prefix_ + key);
  put.set_value(std::move(value));
  put.set_lease(lease);
  ASSIGN_OR_RETURN(const auto reply,
                   Call<etcd::TxnResponse>("/etcdserverpb.KV/Txn", request));
  return reply.succeeded();
}

absl::StatusOr<int64_t> Etcd::Grant(std::chrono::seconds time) {
  etcd::LeaseGrantRequest request;
  request.set_ttl(time.count());
  ASSIGN_OR_RETURN(
      const auto reply,
      Call<etcd::LeaseResponse>("/etcdserverpb.Lease/LeaseGrant", request));
  return reply.id();
}

// It is a stream, and on the wire a unary call is a stream of one message.
absl::StatusOr<bool> Etcd::Renew(int64_t lease) {
  etcd::LeaseRequest request;
  request.set_id(lease);
  ASSIGN_OR_RETURN(
      const auto reply,
      Call<etcd::LeaseResponse>("/etcdserverpb.Lease/LeaseKeepAlive", request));
  return reply.ttl() > 0;
}

absl::Status Etcd::Revoke(int64_t lease) {
  etcd::LeaseRequest request;
  request.set_id(lease);
  return Call<etcd::LeaseResponse>("/etcdserverpb.Lease/LeaseRevoke", request)
      .status();
}

}  // namespace sherwood
