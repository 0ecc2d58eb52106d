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
void ForKeys(const TestFeature& feature, size_t bag, Visit visit) {
  if (feature.pooling == Pooling::kNone) return visit(feature.keys[bag], 1.0);
  const int64_t begin = feature.offsets[bag];
  const int64_t end = feature.offsets[bag + 1];
  for (int64_t i = begin; i < end; ++i) {
    const double share = feature.pooling == Pooling::kMean
                             ? 1.0 / static_cast<double>(end - begin)
                             : 1;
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
        ForKeys(feature, bag, [&](uint64_t key, double scale) {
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
    gradients.push_back({matrix.data, matrix.row_stride});
    ExpectedTable& table = expected[feature.table];
    for (size_t bag = 0; bag < host.rows; ++bag) {
      ForKeys(feature, bag, [&](uint64_t key, double scale) {
        const auto [entry, is_new] =
            table.id_of.try_emplace(key, table.keys.size());
        if (is_new) {
          table.keys.push_back(key);
          table.counts.push_back(0);
          table.gradients.resize(table.keys.size() * host.dim);
        }
        ++table.counts[entry->second];
        for (size_t column = 0; column < host.dim; ++column) {
          table.gradients[entry->second * host.dim + column].Add(
              scale * host.At(bag, column));
        }
      });
    }
  }

  rig.reducer.Reset();
  for (const int passes : {1, 2}) {
    Must(rig.reducer.Reduce(batch.dtype, gradients, nullptr));
    Must(rig.reducer.Download(nullptr));
    Must(rig.backend.Await(Backend::kGradientsDownloaded));
    for (uint32_t t = 0; t < expected.size(); ++t) {
      Expect(std::ranges::equal(rig.index.host_keys(t), expected[t].keys),
             "the unique keys are wrong");
      Expect(std::ranges::equal(rig.reducer.host_counts(t), expected[t].counts),
             "a count is wrong");
      const std::span<const float> actual = rig.reducer.host_gradients(t);
      Absorb(digest, std::as_bytes(actual));
      for (size_t i = 0; i < actual.size(); ++i) {
        Expect(expected[t].gradients[i].Near(double{actual[i]} / passes,
                                             FormatOf(Dtype::kFloat32)),
               "a gradient is wrong");
      }
    }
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
    inputs.push_back(
        {feature.table,
         {.keys = memory.Put(feature.keys),
          .key_count = std::ssize(feature.keys),
          .pooling = feature.pooling,
          .offsets = memory.Put(feature.offsets),
          .bag_count = std::max<int64_t>(std::ssize(feature.offsets) - 1, 0),
          .weights = memory.Put(feature.weights)}});
  }
  return inputs;
}

void Rig::Fetch(const TestBatch& batch) {
  Must(index.Build(batch.dims, Put(batch), nullptr));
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
