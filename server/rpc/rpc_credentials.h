#pragma once

#include <grpcpp/security/server_credentials.h>

#include <memory>

#include "server/access/access.h"
#include "server/rpc/rpc_metrics.h"

namespace sherwood {

// Makes gRPC turn strangers away before any service sees their calls, its own
// health and reflection included. The arguments must outlive the server.
std::shared_ptr<grpc::ServerCredentials> CredentialsFor(const Access& access,
                                                        RpcMetrics& metrics);

}  // namespace sherwood
