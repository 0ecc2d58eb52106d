#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "sherwood/dtype.h"

namespace sherwood {

// How a client and its servers prove who they are. The files are read once, on
// connecting. With nothing set, there is no TLS.
struct Credentials {
  // A PEM file of the authorities that vouch for the servers. It turns TLS on,
  // and the other fields need it.
  std::string tls_ca;
  // The name that servers' certificates must have, if not that of their host.
  std::string tls_server_name;
  // PEM files, for servers that have a --client-ca.
  std::string client_cert;
  std::string client_key;
  // A file with one bearer token.
  std::string token_file;
};

// With kAuto, pulls and writes go through shared memory to servers on this
// host, and by gRPC to the rest or where shared memory cannot be had.
enum class Transport : uint8_t { kAuto, kGrpc };

struct ClientOptions {
  // The time limit for connecting, and for each call. Until it passes, the
  // client retries by itself.
  std::chrono::milliseconds timeout = std::chrono::seconds(60);

  // How many asynchronous calls run at once, from 1 to 64. Each has a thread,
  // and a push holds a copy of its gradients. Starting one more blocks.
  int max_async_calls = 4;

  // When a server has restarted without its rows, calls fail with DATA_LOSS.
  // With this set they carry on, and the lost rows start again from their
  // initial values.
  bool accept_data_loss = false;

  // If this is absent, each field comes from its variable in the environment:
  // SHERWOOD_TLS_CA, SHERWOOD_TOKEN_FILE and so on.
  std::optional<Credentials> credentials;

  // How pulled rows travel, whatever their tables store. A 16-bit type halves
  // their bytes and rounds them, unless the table has that type. A weight that
  // is too large for it fails the pull with OUT_OF_RANGE.
  Dtype wire_dtype = Dtype::kFloat32;

  // How pushed gradients travel. Those of equal keys are summed in fp32 first,
  // and servers step in fp32. A 16-bit type halves their bytes and rounds each
  // sum once. A sum that is too large for it fails the push, with nothing sent.
  Dtype gradient_dtype = Dtype::kFloat32;

  // If this is absent, SHERWOOD_TRANSPORT decides: "auto", which is the
  // default, or "grpc".
  std::optional<Transport> transport;

  // Has the servers add up the bags of pulls, so that each shard sends one fp32
  // row for a bag, whatever `wire_dtype` is. The shards' sums are then added in
  // order, so the last bits of a result depend on the number of shards.
  bool pool_on_servers = false;
};

}  // namespace sherwood
