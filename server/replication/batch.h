// What a server sends to another, and hears back. A batch may arrive twice, or
// late.

#pragma once

#include <optional>
#include <vector>

#include "core/slot_map.h"
#include "storage/file/encoding.h"

namespace sherwood {

// No record is added to a batch that has this much.
inline constexpr size_t kBatchBytes = 4 << 20;
// With at most this many sections, the answers, with the largest record, fit a
// message.
inline constexpr size_t kBatchSections = 2048;

// What a slot holds, in a form that ignores order.
struct SlotDigest {
  uint64_t tables = 0;
  uint64_t rows = 0;
};

// One slot's part of a batch, from its primary to another copy.
struct Section {
  enum Purpose : uint8_t {
    kRecords,
    kAsk,         // Where do you end, and what have you past `position`?
    kLastOfCopy,  // The records complete a learner.
    kDigest,      // What do you hold, once at `position`?
  };

  uint32_t slot = 0;
  uint64_t term = 0;
  uint64_t since = 0;  // ClusterState::Copy::since of the receiver's copy.
  Purpose purpose = kRecords;
  uint64_t position = 0;  // Where the records end.
  uint64_t floor = 0;     // Every other copy has this much.
  uint32_t bytes = 0;     // The size of its records.
};

// Another copy's reply to a section.
struct Answer {
  enum Result : uint8_t { kDone, kNotYet, kFailed };

  Result result = kNotYet;
  Mark end;
  SlotDigest digest;
  uint32_t bytes = 0;  // The size of the records that answer a kAsk.
};

// A batch's sections, or their answers. The parts' log records follow each
// other in `records`.
template <typename Part>
struct Parts {
  // Encodes all but the records, which are to follow.
  void EncodeHead(Encoder& out) const;
  // Points `records` into the input.
  static Parts Decode(Decoder& in);

  std::vector<Part> parts;
  Bytes records;
};

}  // namespace sherwood
