// Pulls whose rows stay in the type that they had on the wire, for the GPU.

#pragma once

#include "sherwood/client.h"

namespace sherwood::internal {

struct WireBatch {
  Table table;
  std::span<const Key> keys;
  std::span<std::byte> rows;  // Of the right size.
};

Dtype WireTypeOf(const Client& client);

absl::Status PullInWireType(const Client& client,
                            std::span<const WireBatch> batches, PullMode mode);

}  // namespace sherwood::internal
