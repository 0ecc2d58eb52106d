#pragma once

#include <string>

#include "absl/strings/str_cat.h"
#include "base/random_id.h"
#include "cli/server_process.h"

namespace sherwood {

// As in "127.1.2.". All of loopback is ours, so ports there need not be picked.
inline std::string RandomLoopbackNetwork() {
  return absl::StrCat("127.", 1 + RandomId() % 250, ".", RandomId() % 256, ".");
}

// An etcd at HOST:2379, with its files in `folder`. Servers wait until it is
// up.
inline absl::StatusOr<std::unique_ptr<ServerProcess>> StartEtcd(
    const std::string& host, const std::string& folder,
    const std::string& scheme = "http://", const std::string& flags = "") {
  const std::string client = scheme + host + ":2379";
  const std::string peer = "http://" + host + ":2380";
  return ServerProcess::Start(
      {"sh", "-c",
       absl::StrCat(
           "command -v etcd || exit; exec etcd --data-dir=\"$0/etcd\"",
           " --listen-client-urls=", client,
           " --advertise-client-urls=", client, " --listen-peer-urls=", peer,
           " --initial-advertise-peer-urls=", peer,
           " --initial-cluster=default=", peer, " --enable-grpc-gateway=false ",
           flags, " 2>>\"$0/etcd.log\""),
       folder},
      "etcd");
}

}  // namespace sherwood
