#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "sherwood/bags.h"
#include "sherwood/key.h"
#include "sherwood/precision.h"

namespace sherwood {

struct LookupOptions {
  Bags bags;
  // Receives whether each key has a row. Leave it empty if that is not wanted.
  std::span<bool> found;
};

// A read-only table in a file that `sherwood export` has written. It is cheap
// to copy and thread-safe. The file stays mapped until the last copy has gone,
// and until then it may be removed or renamed over, but not written to.
//
// Each page of the file is checked when it is first used. A call that meets
// damage fails with DATA_LOSS, and its buffers' contents are then unspecified.
class FrozenTable {
 public:
  // A position in a walk over the rows. A new cursor is at the start.
  class Cursor {
    friend FrozenTable;
    uint64_t slot_ = 0;
  };

  // Opens a file, and reads only its header and its list of partitions.
  static absl::StatusOr<FrozenTable> Open(const std::string& path);

  FrozenTable(const FrozenTable&) = default;
  FrozenTable& operator=(const FrozenTable&) = default;

  const std::string& name() const;  // The exported table's name.
  uint32_t dim() const;
  Precision precision() const;
  uint64_t rows() const;

  // Fills `rows` with dim() floats for each key, or for each bag. Keys may
  // repeat and come in any order, and an unknown one reads as zeros. A call
  // with many keys costs much less per key, since their cache misses overlap.
  absl::Status Lookup(std::span<const Key> keys, std::span<float> rows,
                      const LookupOptions& options = {}) const;

  // Fills `keys` and `rows` with the next rows, which come in no useful order.
  // Returns how many it has read, which is less than keys.size() only at the
  // end.
  absl::StatusOr<size_t> Read(Cursor& cursor, std::span<Key> keys,
                              std::span<float> rows) const;

  // Reads and checks all of the file, so that no lookup finds damage later.
  // `progress` is called now and then with counts of bytes, and cancels the
  // check by returning false.
  absl::Status Verify(const std::function<bool(uint64_t done, uint64_t total)>&
                          progress = nullptr) const;

 private:
  struct State;
  explicit FrozenTable(std::shared_ptr<const State> state)
      : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace sherwood
