#include "client/cuda/key_index.h"

#include <algorithm>
#include <string>

namespace sherwood::cuda {

MaybeError KeyIndex::Build(std::span<const uint32_t> dims,
                           std::span<const FeatureInput> inputs, Stream stream,
                           Padding padding) {
  if (auto error = backend_.Await(Backend::kKeysExported)) return error;
  if (auto error = layout_.PlaceKeys(dims, inputs, padding)) return error;
  Plan(inputs);
  backend_.Begin(stream);
  if (Reserve() && upload_.Send(backend_)) Launch();
  backend_.Mark(Backend::kKeysExported);
  return backend_.End();
}

MaybeError KeyIndex::Await() {
  if (auto error = backend_.Await(Backend::kKeysExported)) return error;
  if (const uint32_t bad = *host_bad_feature_.data(); bad != kVacant) {
    return BadFeature(bad,
                      "offsets must start at 0, never decrease and end at the "
                      "number of keys, " +
                          std::to_string(layout_.features[bad].key_count));
  }
  layout_.PlaceRows(host_table_ids_.data());
  return {};
}

bool KeyIndex::Reserve() {
  const size_t count = layout_.key_count;
  const bool weighted =
      std::ranges::any_of(layout_.features, &Layout::Feature::weighted);
  return keys_.Reserve(backend_, count) &&
         offsets_.Reserve(backend_, layout_.offset_count) &&
         weights_.Reserve(backend_, weighted ? count : 0) &&
         buckets_.Reserve(backend_, count * kBucketsPerKey) &&
         firsts_before_.Reserve(backend_, count + 1) &&
         ids_.Reserve(backend_, count) &&
         unique_keys_.Reserve(backend_, count) &&
         host_keys_.Reserve(backend_, count) &&
         host_table_ids_.Reserve(backend_, layout_.tables.size() + 1) &&
         host_bad_feature_.Reserve(backend_, 1);
}

void KeyIndex::Plan(std::span<const FeatureInput> inputs) {
  jobs_.Clear();
  for (uint32_t i = 0; i < inputs.size(); ++i) {
    const Bags& bags = inputs[i].bags;
    const Layout::Feature& feature = layout_.features[i];
    const Layout::Table& table = layout_.tables[feature.table];
    const uint32_t offset_count = feature.has_bags ? feature.bag_count + 1 : 0;
    const uint32_t given_offsets =
        bags.offsets == nullptr
            ? 0
            : offset_count - (bags.omits_last_offset ? 1 : 0);
    jobs_.Add({.keys = bags.keys,
               .offsets = bags.offsets,
               .weights = bags.weights,
               .offset_base = bags.first_offset,
               .given_offsets = given_offsets,
               .has_bags = feature.has_bags,
               .mean = bags.pooling == Pooling::kMean,
               .key_count = feature.key_count,
               .bag_count = feature.bag_count,
               .first_position = feature.first_position,
               .first_offset = feature.first_offset,
               .first_bucket = table.first_position * kBucketsPerKey,
               .bucket_count = table.key_count * kBucketsPerKey,
               .feature = i},
              std::max(feature.key_count, offset_count), kKeysPerBlock);
  }
  table_positions_.clear();
  for (const uint32_t table : layout_.order)
    table_positions_.push_back(layout_.tables[table].first_position);
  table_positions_.push_back(layout_.key_count);

  upload_.Clear();
  jobs_.AddTo(upload_);
  table_positions_place_ = upload_.Add<uint32_t>(table_positions_);
  bad_feature_place_ = upload_.Add<uint32_t>({&kVacant, 1});
}

void KeyIndex::Launch() {
  const uint32_t count = layout_.key_count;
  const Jobs<FeatureJob> jobs = jobs_.OnDevice(upload_);
  uint32_t* bad_feature = upload_.At(bad_feature_place_);
  backend_.Launch(GatherKernel{jobs, keys_.data(), offsets_.data(),
                               weights_.data(), buckets_.data(), bad_feature},
                  jobs_.blocks());
  if (layout_.padding.exists)
    backend_.Launch(PadKernel{jobs, keys_.data(), offsets_.data(),
                              weights_.data(), layout_.padding},
                    jobs_.blocks());
  backend_.Launch(
      InsertKernel{jobs, keys_.data(), buckets_.data(), ids_.data(), seed_},
      jobs_.blocks());
  backend_.Launch(
      ResolveKernel{buckets_.data(), ids_.data(), firsts_before_.data(), count},
      BlocksFor(count + 1, kKeysPerBlock));
  backend_.ExclusiveSum(firsts_before_.data(), count + 1);
  backend_.Launch(NumberKernel{keys_.data(), firsts_before_.data(), ids_.data(),
                               unique_keys_.data(), count},
                  BlocksFor(count, kKeysPerBlock));
  backend_.Launch(
      ExportKernel{.unique_keys = unique_keys_.data(),
                   .firsts_before = firsts_before_.data(),
                   .table_positions = upload_.At(table_positions_place_),
                   .bad_feature = bad_feature,
                   .table_count = static_cast<uint32_t>(layout_.tables.size()),
                   .host_keys = host_keys_.data(),
                   .host_table_ids = host_table_ids_.data(),
                   .host_bad_feature = host_bad_feature_.data()},
      ExportKernel::kBlocks);
}

}  // namespace sherwood::cuda
