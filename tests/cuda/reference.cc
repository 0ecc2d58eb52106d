#include "tests/cuda/reference.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <random>
#include <stdexcept>
#include <unordered_map>

namespace sherwood::cuda {
namespace {

constexpr uint8_t kUntouched = 0xff;  // A NaN in every dtype.

struct Format {
  size_t bytes;
  int mantissa_bits;
  int bias;
};

Format FormatOf(Dtype dtype) {
  if (dtype == Dtype::kFloat32) return {4, 23, 127};
  return dtype == Dtype::kFloat16 ? Format{2, 10, 15} : Format{2, 7, 127};
}

// A host copy of one feature's output or gradient.
struct HostMatrix {
  HostMatrix(const TestBatch& batch, const TestFeature& feature)
      : format(FormatOf(batch.dtype)),
        rows(feature.pooling == Pooling::kNone ? feature.keys.size()
                                               : feature.offsets.size() - 1),
        dim(batch.dims[feature.table]),
        lead(batch.lead),
        stride(dim + batch.gap),
        bytes((lead + rows * stride) * format.bytes, kUntouched) {}

  uint8_t* Element(size_t row, size_t column) {
    return &bytes[(lead + row * stride + column) * format.bytes];
  }

  double At(size_t row, size_t column) {
    uint32_t bits = 0;
    std::memcpy(&bits, Element(row, column), format.bytes);
    const uint32_t sign = 1U << (format.bytes * 8 - 1);
    const uint32_t one = 1U << format.mantissa_bits;
    const int exponent = static_cast<int>((bits & ~sign) / one);
    if (exponent > 2 * format.bias) return NAN;
    const double size =
        std::ldexp(bits % one + (exponent > 0 ? one : 0),
                   std::max(exponent, 1) - format.bias - format.mantissa_bits);
    return bits & sign ? -size : size;
  }

  // Numbers from 1/8 to 2 in size, with every mantissa bit in use.
  void Randomize(std::mt19937_64& random) {
    for (size_t row = 0; row < rows; ++row) {
      for (size_t column = 0; column < dim; ++column) {
        const uint64_t r = random();
        const uint64_t bits = (r >> 63) << (format.bytes * 8 - 1) |
                              (format.bias - (r >> 32) % 4)
                                  << format.mantissa_bits |
                              r % (1U << format.mantissa_bits);
        std::memcpy(Element(row, column), &bits, format.bytes);
      }
    }
  }

  Matrix Over(uint8_t* device) const {
    return {device ? device + lead * format.bytes : nullptr,
            static_cast<int64_t>(stride)};
  }

  Format format;
  size_t rows, dim, lead, stride;
  std::vector<uint8_t> bytes;
};

// A sum, with what fp32 arithmetic may lose of it.
struct Sum {
  void Add(double term) {
    value += term;
    size += std::abs(term);
  }
  bool Near(double actual, const Format& format) const {
    const double rounding =
        std::ldexp(std::abs(value), -format.mantissa_bits - 1) + 1e-7;
    return std::abs(actual - value) <= rounding + 2e-6 * size;
  }
  double value = 0;
  double size = 0;
};

// Calls visit(key, scale) for each key of a bag.
template <typename Visit>
void ForKeys(const TestBatch& batch, const TestFeature& feature, size_t bag,
             Visit visit) {
  const bool pooled = feature.pooling != Pooling::kNone;
  const size_t begin = pooled ? feature.offsets[bag] : bag;
  const size_t end = pooled ? feature.offsets[bag + 1] : bag + 1;
  double kept = 0;
  for (size_t i = begin; i < end; ++i)
    kept += batch.padding.Is(feature.keys[i]) ? 0 : 1;
  for (size_t i = begin; i < end; ++i) {
    if (batch.padding.Is(feature.keys[i])) continue;
    const double share = feature.pooling == Pooling::kMean ? 1 / kept : 1;
    visit(feature.keys[i],
          feature.weights.empty() ? share : feature.weights[i]);
  }
}

void Absorb(uint64_t& digest, std::span<const std::byte> bytes) {
  digest = Mix64(digest) ^
           std::hash<std::string_view>()(
               {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

void CheckPull(Rig& rig, const TestBatch& batch, uint64_t& digest) {
  std::vector<HostMatrix> hosts;
  std::vector<uint8_t*> devices;
  std::vector<Matrix> outputs;
  for (const TestFeature& feature : batch.features) {
    devices.push_back(rig.memory.Put(hosts.emplace_back(batch, feature).bytes));
    outputs.push_back(hosts.back().Over(devices.back()));
  }
  Must(rig.expander.Expand(batch.dtype, outputs, nullptr));

  for (size_t f = 0; f < hosts.size(); ++f) {
    HostMatrix& output = hosts[f];
    const TestFeature& feature = batch.features[f];
    const std::vector<uint8_t> untouched = std::exchange(
        output.bytes, rig.memory.Get(devices[f], output.bytes.size()));
    Absorb(digest, std::as_bytes(std::span(output.bytes)));
    for (size_t bag = 0; bag < output.rows; ++bag) {
      for (uint32_t column = 0; column < output.dim; ++column) {
        Sum sum;
        ForKeys(batch, feature, bag, [&](uint64_t key, double scale) {
          sum.Add(scale * RowValue(feature.table, key, column));
        });
        Expect(sum.Near(output.At(bag, column), output.format),
               "an output is wrong");
      }
      std::memset(output.Element(bag, 0), kUntouched,
                  output.dim * output.format.bytes);
    }
    Expect(output.bytes == untouched, "memory beside the output changed");
  }
}

struct ExpectedTable {
  std::vector<uint64_t> keys;  // In order of first appearance.
  std::unordered_map<uint64_t, size_t> id_of;
  std::vector<uint32_t> counts;
  std::vector<Sum> gradients;
};

void CheckPush(Rig& rig, const TestBatch& batch, uint64_t& digest) {
  std::mt19937_64 random(1);
  std::vector<ExpectedTable> expected(batch.dims.size());
  std::vector<ConstMatrix> gradients;
  for (const TestFeature& feature : batch.features) {
    HostMatrix host(batch, feature);
    host.Randomize(random);
    const Matrix matrix = host.Over(rig.memory.Put(host.bytes));
    gradients.push_back(
        {feature.unused ? nullptr : matrix.data, matrix.row_stride});
    ExpectedTable& table = expected[feature.table];
    for (const uint64_t key : feature.keys) {
      if (table.id_of.try_emplace(key, table.keys.size()).second)
        table.keys.push_back(key);
    }
    table.counts.resize(table.keys.size());
    table.gradients.resize(table.keys.size() * host.dim);
    for (size_t bag = 0; bag < host.rows && !feature.unused; ++bag) {
      ForKeys(batch, feature, bag, [&](uint64_t key, double scale) {
        const size_t id = table.id_of[key];
        ++table.counts[id];
        for (size_t column = 0; column < host.dim; ++column)
          table.gradients[id * host.dim + column].Add(scale *
                                                      host.At(bag, column));
      });
    }
  }

  const auto check = [&](uint32_t t, std::span<const float> values,
                         std::span<const uint32_t> counts, int passes) {
    Expect(std::ranges::equal(rig.index.host_keys(t), expected[t].keys),
           "the unique keys are wrong");
    Expect(std::ranges::equal(counts, expected[t].counts), "a count is wrong");
    Absorb(digest, std::as_bytes(values));
    for (size_t i = 0; i < values.size(); ++i) {
      Expect(expected[t].gradients[i].Near(double{values[i]} / passes,
                                           FormatOf(Dtype::kFloat32)),
             "a gradient is wrong");
    }
  };

  rig.reducer.Reset();
  if (std::ranges::any_of(batch.features, &TestFeature::unused)) {
    const Layout& layout = rig.index.layout();
    auto* values = rig.memory.TryAllocate<float>(layout.value_count);
    auto* counts = rig.memory.TryAllocate<uint32_t>(layout.unique_count);
    Must(rig.reducer.ReduceInto(batch.dtype, gradients, values, counts,
                                nullptr));
    for (uint32_t t = 0; const Layout::Table& table : layout.tables) {
      check(t++,
            rig.memory.Get(values + table.first_value,
                           size_t{table.unique_count} * table.dim),
            rig.memory.Get(counts + table.first_id, table.unique_count), 1);
    }
    return;
  }
  for (const int passes : {1, 2}) {
    Must(rig.reducer.Reduce(batch.dtype, gradients, nullptr));
    Must(rig.reducer.Download(nullptr));
    Must(rig.backend.Await(Backend::kGradientsDownloaded));
    for (uint32_t t = 0; t < expected.size(); ++t)
      check(t, rig.reducer.host_gradients(t), rig.reducer.host_counts(t),
            passes);
  }
}

}  // namespace

void Expect(bool holds, const char* what, std::source_location where) {
  if (!holds)
    throw std::runtime_error(std::string(where.file_name()) + ":" +
                             std::to_string(where.line()) + ": " + what);
}

// Multiples of 1/8, so that even a million of them add up exactly in fp32.
float RowValue(uint32_t table, uint64_t key, uint32_t column) {
  return static_cast<float>(
             static_cast<int>(Mix64(Mix64(key + table) + column) % 31) - 15) /
         8;
}

std::vector<FeatureInput> Rig::Put(const TestBatch& batch) {
  std::vector<FeatureInput> inputs;
  inputs.reserve(batch.features.size());
  for (const TestFeature& feature : batch.features) {
    const int64_t first_offset = feature.form == TestFeature::kShifted ? 7 : 0;
    std::vector<int64_t> offsets = feature.offsets;
    for (int64_t& offset : offsets) offset += first_offset;
    if (feature.form == TestFeature::kOpen) offsets.pop_back();
    if (feature.form == TestFeature::kEven) offsets.clear();
    inputs.push_back(
        {feature.table,
         {.keys = memory.Put(feature.keys),
          .key_count = std::ssize(feature.keys),
          .pooling = feature.pooling,
          .offsets = memory.Put(offsets),
          .bag_count = std::max<int64_t>(std::ssize(feature.offsets) - 1, 0),
          .weights = memory.Put(feature.weights),
          .first_offset = first_offset,
          .omits_last_offset = feature.form == TestFeature::kOpen}});
  }
  return inputs;
}

void Rig::Fetch(const TestBatch& batch) {
  Must(index.Build(batch.dims, Put(batch), nullptr, batch.padding));
  Must(index.Await());
  Must(expander.ReserveHostRows());
  for (uint32_t table = 0; table < batch.dims.size(); ++table) {
    float* value = expander.host_rows(table).data();
    for (const uint64_t key : index.host_keys(table)) {
      for (uint32_t column = 0; column < batch.dims[table]; ++column)
        *value++ = RowValue(table, key, column);
    }
  }
  Must(expander.UploadRows(nullptr));
}

uint64_t Rig::Check(const TestBatch& batch) {
  Fetch(batch);
  uint64_t digest = 0;
  CheckPull(*this, batch, digest);
  CheckPush(*this, batch, digest);
  return digest;
}

}  // namespace sherwood::cuda
