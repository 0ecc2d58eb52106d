// A table's settings. docs/tables.md has the formulas.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "sherwood/dtype.h"

namespace sherwood {

// Stochastic gradient descent, which keeps no optimizer state.
struct Sgd {
  float lr = 0.01F;
  // This fraction of each weight is added to its gradient.
  float weight_decay = 0;
  bool operator==(const Sgd&) const = default;
};

// Adagrad keeps one float of state for each weight.
struct Adagrad {
  float lr = 0.01F;
  float eps = 1e-10F;
  float initial_accumulator = 0;
  float weight_decay = 0;  // As Sgd's.
  bool operator==(const Adagrad&) const = default;
};

// Row-wise Adagrad keeps one float of state for each row.
struct RowwiseAdagrad {
  float lr = 0.01F;
  float eps = 1e-10F;
  float initial_accumulator = 0;
  float weight_decay = 0;  // As Sgd's.
  bool operator==(const RowwiseAdagrad&) const = default;
};

// Adam keeps two floats of state for each weight, and counts steps for each
// row.
struct Adam {
  float lr = 0.001F;
  float beta1 = 0.9F;
  float beta2 = 0.999F;
  float eps = 1e-8F;
  float weight_decay = 0;  // Decoupled, as in AdamW.
  bool operator==(const Adam&) const = default;
};

// FTRL-Proximal keeps two floats of state for each weight.
struct Ftrl {
  float lr = 0.05F;
  float beta = 1;
  float l1 = 0;
  float l2 = 0;
  bool operator==(const Ftrl&) const = default;
};

using Optimizer = std::variant<Sgd, Adagrad, RowwiseAdagrad, Adam, Ftrl>;

struct Uniform {
  float low = -0.01F;
  float high = 0.01F;
  bool operator==(const Uniform&) const = default;
};

struct Constant {
  float value = 0;
  bool operator==(const Constant&) const = default;
};

struct Normal {
  float mean = 0;
  float stddev = 0.01F;
  bool operator==(const Normal&) const = default;
};

// A normal distribution cut off at two `stddev` from the mean.
struct TruncatedNormal {
  float mean = 0;
  float stddev = 0.01F;
  bool operator==(const TruncatedNormal&) const = default;
};

// Gives a row its first weights, which depend only on the key and the table's
// seed.
using Initializer = std::variant<Uniform, Constant, Normal, TruncatedNormal>;

// How a server lays out a table's rows. It affects only speed and memory.
enum class Layout : uint8_t {
  kAuto,    // Rows of up to 144 bytes are inline in their buckets.
  kPacked,  // Buckets hold an index into packed rows, whatever the width.
};

// Which rows are evicted when a table is at `max_rows`, or a server at its
// memory limit.
enum class Eviction : uint8_t {
  kNone,  // None. At the memory limit, new keys are turned away.
  kLru,   // Those written longest ago.
  kLfu,   // Those whose keys have occurred least, by counts that decay.
};

// Which keys get a row, and for how long. By default every key gets one, and
// keeps it. Times are on the table's clock, which stands still while nothing
// writes.
struct Retention {
  // A key is admitted by `min_count` or by `admit_probability`, but not both.
  // Until a key is admitted it has no row, and its gradients are dropped. An
  // assign admits it at once.
  uint32_t min_count = 1;       // Occurrences in pushes, up to 65,535.
  float admit_probability = 1;  // For each occurrence.

  // A row expires this long after its last write. 0 means never.
  uint32_t ttl_seconds = 0;
  uint64_t max_rows = 0;  // The most rows over all servers. 0 means no limit.
  Eviction eviction = Eviction::kNone;  // With `max_rows`, kNone becomes kLru.
  // How fast counts decay, for kLfu. 0 means an hour.
  uint32_t half_life_seconds = 0;

  bool operator==(const Retention&) const = default;
};

// Only the name, the optimizer's hyperparameters, the retention and `spill` can
// change once the table exists.
struct TableConfig {
  // 1 to 128 of A-Z, a-z, 0-9, '_', '-' and '.', not starting with '-' or '.'.
  std::string name;
  uint32_t dim = 0;  // 1 to 4,096.
  Optimizer optimizer;
  Initializer initializer;
  std::optional<uint64_t> seed;  // KeyOf(name) if not given.
  Layout layout = Layout::kAuto;
  // The type of the stored weights. Optimizer state is always fp32.
  Dtype dtype = Dtype::kFloat32;
  Retention retention;
  // If this is set, rows that do not fit in memory are kept on the servers'
  // disks.
  bool spill = false;

  bool operator==(const TableConfig&) const = default;
};

}  // namespace sherwood
