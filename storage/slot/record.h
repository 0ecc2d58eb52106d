// A mutation as the log holds it, and as it goes to a slot's other copies.
//
// A record is a header, a part for each table that has keys, and then the
// slot's keys, values and counts as they lie in the batch.

#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "storage/file/encoding.h"
#include "storage/slot/mutation.h"
#include "storage/slot/slot_history.h"

namespace sherwood {

// Returns a table of this server, or null if it has been dropped.
using FindTable = absl::FunctionRef<StoredTable*(uint64_t id)>;

// A decoded record. It points into the decoder's input, and at itself.
class LogRecord {
 public:
  enum Purpose : uint8_t {
    kMutation,
    kChunk,  // Rows of a slot that is being copied, as they were at `mark`.
    kReset,  // The slot starts again, with no rows and with `history`.
  };

  // Reads the next record, and leaves out the keys of dropped tables.
  void Decode(Decoder& in, FindTable find);
  // Sets TableWrite::ceiling for each table. Decode leaves none.
  void SetCeiling(size_t bytes) {
    for (TableWrite& write : tables_) write.ceiling = bytes;
  }

  uint32_t slot() const { return mutation.batch.slot; }

  Purpose purpose = kMutation;
  SlotHistory history;
  Mark mark;
  Mutation mutation;
  std::vector<bool> turned_away;  // The keys that a retry reports.

 private:
  // One table's keys. Its arrays are in the input.
  struct Part {
    StoredTable* table;
    size_t key_count;
    uint32_t width;
    SlotBatch arrays;
  };

  void DecodeParts(Decoder& in, FindTable find);
  void DecodePartsOfVersion1(Decoder& in, FindTable find);
  void AddPart(Decoder& in, const Part& part, const WriteParams& params);
  void JoinParts();

  std::vector<Part> parts_;
  std::vector<TableWrite> tables_;
  std::vector<TableIndex> indices_;
  // These hold the arrays, if the input does not have them in one run.
  std::vector<Key> keys_;
  std::vector<float> values_;
  std::vector<uint32_t> counts_;
};

// Encodes the records of one write. What its slots share is encoded once. It is
// for one thread.
class RecordEncoder {
 public:
  explicit RecordEncoder(const WriteHead& head) : head_(head) {}

  // The record lasts until the next call. It leaves out the keys that were
  // turned away, so a replay need not choose.
  Bytes Encode(Mark mark, const SlotBatch& batch, const Skipped& skipped,
               LogRecord::Purpose purpose = LogRecord::kMutation);

 private:
  void EncodeSettings();
  void PutParts(const SlotBatch& batch, const std::vector<bool>& turned_away);
  void PutArrays(const SlotBatch& batch, const std::vector<bool>& turned_away);

  const WriteHead head_;
  // Each table's settings. Neighbours that have equal ones share their bytes.
  std::vector<Bytes> settings_;
  Encoder settings_bytes_;
  std::vector<uint32_t> ends_;  // Where each table's keys end in the batch.
  Encoder out_;
};

void EncodeReset(uint32_t slot, const SlotHistory& history, Encoder& out);

}  // namespace sherwood
