// Protobuf's wire format, with a message's bulk fields kept apart from the rest
// of it, its *head*. What is on the wire is an ordinary message.

#pragma once

#include <google/protobuf/message_lite.h>

#include <initializer_list>

#include "absl/status/status.h"
#include "proto/rope.h"

namespace sherwood {

struct BulkField {
  int number;
  Rope& bytes;
};

Rope Encode(const google::protobuf::MessageLite& head,
            std::initializer_list<BulkField> bulk = {});

// Parses a message. For any input, it allocates no more than `max_head_bytes`
// can describe. The message's bytes may change meanwhile: the head is parsed
// from a copy, and the bulk fields are slices that nothing has read.
absl::Status Decode(const Rope& message, size_t max_head_bytes,
                    google::protobuf::MessageLite& head,
                    std::initializer_list<BulkField> bulk = {});

}  // namespace sherwood
