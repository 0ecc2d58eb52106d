#include "server/cluster/etcd.h"

#include <algorithm>

#include "base/status.h"
#include "core/limits.h"
#include "etcd.pb.h"
#include "proto/wire.h"

namespace sherwood {
namespace {

constexpr auto kEtcdTimeout = std::chrono::seconds(1);

template <typename Request>
void SetKeysThatStart(std::string start, Request& request) {
  request.set_key(start);
  ++start.back();
  request.set_range_end(start);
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
                                 const google::protobuf::MessageLite& request,
                                 bool is_stream) {
  size_t tried = current_;
  const internal::Channel& endpoint = endpoints_[tried];
  const auto deadline = SteadyClock::now() + kEtcdTimeout;
  const absl::StatusOr<Rope> message =
      is_stream ? endpoint.AskOnStream(method, Encode(request), deadline)
                : CallOnce(endpoint, method, Encode(request), deadline);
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

absl::StatusOr<Etcd::Listing> Etcd::List(const std::string& start,
                                         int64_t known) {
  etcd::RangeRequest request;
  SetKeysThatStart(FullKey(start), request);
  request.set_min_mod_revision(known + 1);
  ASSIGN_OR_RETURN(const auto reply, Call<etcd::RangeResponse>(
                                         "/etcdserverpb.KV/Range", request));
  Listing listing = {.count = static_cast<size_t>(reply.count()),
                     .revision = reply.header().revision()};
  for (const etcd::KeyValue& stored : reply.kvs()) {
    const Bytes value = std::as_bytes(std::span(stored.value()));
    listing.entries.push_back({{value.begin(), value.end()},
                               stored.create_revision(),
                               stored.mod_revision()});
  }
  return listing;
}

absl::StatusOr<int64_t> Etcd::Put(const Swap& swap) {
  constexpr int kModRevision = 2;
  etcd::TxnRequest request;
  for (const auto& [key, modified] : swap.expected) {
    etcd::Compare& compare = *request.add_compare();
    compare.set_target(kModRevision);
    compare.set_key(FullKey(key));
    compare.set_mod_revision(modified);
  }
  etcd::PutRequest& put = *request.add_success()->mutable_put();
  put.set_key(FullKey(swap.key));
  put.set_value(swap.value.data(), swap.value.size());
  put.set_lease(swap.lease);
  if (!swap.removed.empty())
    SetKeysThatStart(FullKey(swap.removed),
                     *request.add_success()->mutable_delete_range());
  ASSIGN_OR_RETURN(const auto reply,
                   Call<etcd::TxnResponse>("/etcdserverpb.KV/Txn", request));
  return reply.succeeded() ? reply.header().revision() : 0;
}

absl::StatusOr<int64_t> Etcd::Grant(std::chrono::seconds time) {
  etcd::LeaseGrantRequest request;
  request.set_ttl(time.count());
  ASSIGN_OR_RETURN(
      const auto reply,
      Call<etcd::LeaseResponse>("/etcdserverpb.Lease/LeaseGrant", request));
  return reply.id();
}

// etcd's proxy drops the reply to a caller that has closed its side.
absl::StatusOr<bool> Etcd::Renew(int64_t lease) {
  etcd::LeaseRequest request;
  request.set_id(lease);
  ASSIGN_OR_RETURN(const auto reply, Call<etcd::LeaseResponse>(
                                         "/etcdserverpb.Lease/LeaseKeepAlive",
                                         request, /*is_stream=*/true));
  return reply.ttl() > 0;
}

absl::Status Etcd::Revoke(int64_t lease) {
  etcd::LeaseRequest request;
  request.set_id(lease);
  return Call<etcd::LeaseResponse>("/etcdserverpb.Lease/LeaseRevoke", request)
      .status();
}

}  // namespace sherwood
