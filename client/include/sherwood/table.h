#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sherwood/bags.h"
#include "sherwood/key.h"
#include "sherwood/receipt.h"
#include "sherwood/table_config.h"

namespace sherwood {

namespace internal {
struct Internals;
struct OpenTable;
}  // namespace internal

// What a pull gives for a key that has no row.
enum class PullMode : uint8_t {
  kTraining,    // Its initial value, which its row will start from.
  kEvaluation,  // Zeros.
};

struct PullOptions {
  Bags bags;
  // Receives whether each key has a row. Leave it empty if that is not wanted.
  std::span<bool> found;
};

struct PushOptions {
  // The bags that the pull had. The gradients are then those of the pooled
  // rows.
  Bags bags;
  // How often each key occurred, if the caller has removed duplicates.
  std::span<const uint32_t> counts;
  // Replaces the table's learning rate for this step. Zero is a valid rate.
  std::optional<float> learning_rate;
  // When the batch's events happened. The table's clock then follows this in
  // place of the time of day. It must be after 1970, and at most a day ahead.
  // The clock advances only as far as two pushes agree, so one wrong time
  // expires nothing.
  std::optional<std::chrono::system_clock::time_point> event_time;
};

struct ScanOptions {
  bool ages = false;    // Fills ScanPage::ages.
  bool states = false;  // Fills ScanPage::states.
  // A fraction below 1 scans a fair sample, which has each row with this
  // probability.
  double fraction = 1;
  // If this is not 0, each page has only this many rows: those with the highest
  // counts among many that the server has compared. The table's hottest rows
  // are then among the pages. It is at most 64, and cannot be combined with
  // `fraction`.
  uint32_t hottest = 0;
};

// Some of a table's rows. The spans are valid until the function that was given
// the page returns.
struct ScanPage {
  std::span<const Key> keys;
  std::span<const float> rows;
  // How often each key had occurred in pushes at its last write, up to 65,535.
  std::span<const uint32_t> counts;
  // Seconds since each row's last write, on the table's clock.
  std::span<const float> ages;
  // Each row's optimizer state: nothing for Sgd, dim sums for Adagrad, one for
  // RowwiseAdagrad, dim of z and dim of n for Ftrl, and for Adam dim of each
  // moment and then its number of steps, as the bits of a uint32_t.
  std::span<const float> states;
  // How many rows the server compared, for ScanOptions::hottest.
  uint64_t compared_rows = 0;
};

// A handle on a table, from Client::CreateTable or OpenTable. It is cheap to
// copy, thread-safe, and may outlive its Client.
//
// Keys may repeat and come in any order. Rows and gradients are row-major, with
// dim() floats for each key, or for each bag. After a failed pull the buffers'
// contents are unspecified; after a failed write, the receipt says what was
// applied.
class Table {
 public:
  Table(const Table&) = default;
  Table& operator=(const Table&) = default;

  // Returns the settings as they were when this handle was made.
  const TableConfig& config() const;
  uint32_t dim() const { return config().dim; }

  // Reads the keys' rows. It never creates a row, and it sees every write that
  // has been acknowledged.
  absl::Status Pull(std::span<const Key> keys, std::span<float> rows,
                    PullMode mode = PullMode::kTraining,
                    const PullOptions& options = {}) const;

  // Sums the gradients of equal keys and takes one optimizer step for each,
  // exactly once. If a sum is not finite, nothing is sent. Fails with
  // RESOURCE_EXHAUSTED if the servers had no room for some new keys, which the
  // receipt lists.
  absl::Status Push(std::span<const Key> keys, std::span<const float> gradients,
                    const PushOptions& options = {},
                    Receipt* receipt = nullptr) const;

  // Sets weights and resets optimizer state. If a key is repeated, its last row
  // wins.
  absl::Status Assign(std::span<const Key> keys, std::span<const float> rows,
                      Receipt* receipt = nullptr) const;

  // Removes the keys' rows. A key that has none is ignored.
  absl::Status Erase(std::span<const Key> keys,
                     Receipt* receipt = nullptr) const;

  // Returns the number of rows.
  absl::StatusOr<uint64_t> Size() const;

  // Gives `visit` every row, in no useful order, until it returns false. Writes
  // may go on: a key that is present throughout appears exactly once. The
  // timeout applies to each page.
  absl::Status Scan(const std::function<bool(const ScanPage&)>& visit,
                    const ScanOptions& options = {}) const;

 private:
  friend internal::Internals;
  explicit Table(std::shared_ptr<const internal::OpenTable> table)
      : table_(std::move(table)) {}

  std::shared_ptr<const internal::OpenTable> table_;
};

}  // namespace sherwood
