#include "client/cuda/reducer.h"

#include <algorithm>
#include <bit>

namespace sherwood::cuda {
namespace {

size_t PartialValues(const Layout::Table& table) {
  size_t rows = 0;
  for (uint32_t level = 1; level <= kFoldLevels; ++level)
    rows += TermsAtLevel(table.key_count, level);
  return rows * table.dim;
}

}  // namespace

MaybeError Reducer::Sort(Stream stream) {
  const uint32_t count = index_.layout().key_count;
  if (sorted_ || count == 0) return {};
  backend_.Begin(stream);
  if (ranks_.Reserve(backend_, count) &&
      sorted_positions_.Reserve(backend_, count) &&
      sorted_ids_.Reserve(backend_, count) &&
      run_starts_.Reserve(backend_, count + 1)) {
    const uint32_t blocks = BlocksFor(count, kKeysPerBlock);
    backend_.Launch(SequenceKernel{ranks_.data(), count}, blocks);
    backend_.SortPairs(index_.ids(), ranks_.data(), count,
                       static_cast<int>(std::bit_width(count)),
                       sorted_ids_.data(), sorted_positions_.data());
    backend_.Launch(FindRunsKernel{sorted_ids_.data(), sorted_positions_.data(),
                                   run_starts_.data(), ranks_.data(), count},
                    blocks);
  }
  MaybeError error = backend_.End();
  sorted_ = !error;
  return error;
}

MaybeError Reducer::Reduce(Dtype dtype, std::span<const ConstMatrix> gradients,
                           Stream stream) {
  const Layout& layout = index_.layout();
  if (auto error = layout.Check(dtype, gradients)) return error;
  if (auto error = Sort(stream)) return error;
  if (auto error = backend_.Await(Backend::kReducePlanned)) return error;
  backend_.Begin(stream);
  if (gradients_.Reserve(backend_, layout.value_count) &&
      counts_.Reserve(backend_, layout.unique_count))
    Queue(dtype, gradients, {gradients_.data(), counts_.data(), reduced_});
  MaybeError error = backend_.End();
  if (!error) reduced_ = true;
  return error;
}

MaybeError Reducer::ReduceInto(Dtype dtype,
                               std::span<const ConstMatrix> gradients,
                               float* values, uint32_t* counts, Stream stream) {
  const Layout& layout = index_.layout();
  if (auto error = layout.Check(dtype, gradients, /*may_be_null=*/true))
    return error;
  if (layout.unique_count > 0 &&
      (values == nullptr || counts == nullptr ||
       reinterpret_cast<uintptr_t>(values) % kAccessBytes != 0))
    return Error{Error::kBadInput,
                 "values or counts is null, or values is not aligned to 16 "
                 "bytes"};
  if (auto error = Sort(stream)) return error;
  if (auto error = backend_.Await(Backend::kReducePlanned)) return error;
  backend_.Begin(stream);
  Queue(dtype, gradients, {values, counts, false});
  return backend_.End();
}

MaybeError Reducer::Download(Stream stream) {
  const Layout& layout = index_.layout();
  backend_.Begin(stream);
  backend_.Copy(host_gradients_.Reserve(backend_, layout.value_count),
                gradients_.data(), layout.value_count * sizeof(float));
  backend_.Copy(host_counts_.Reserve(backend_, layout.unique_count),
                counts_.data(), layout.unique_count * sizeof(uint32_t));
  backend_.Mark(Backend::kGradientsDownloaded);
  return backend_.End();
}

void Reducer::Queue(Dtype dtype, std::span<const ConstMatrix> gradients,
                    const Target& target) {
  const Layout& layout = index_.layout();
  size_t partial_values = 0;
  for (const Layout::Table& table : layout.tables)
    partial_values += PartialValues(table);
  if (!sources_.Reserve(backend_, layout.key_count) ||
      !partials_.Reserve(backend_, partial_values))
    return;
  upload_.Clear();
  PlanTraces(dtype, gradients);
  PlanSums(target.values);
  if (!upload_.Send(backend_)) return;
  backend_.Mark(Backend::kReducePlanned);
  WithType(dtype, [&]<typename T>(T) { Sum<T>(target); });
}

void Reducer::PlanTraces(Dtype dtype, std::span<const ConstMatrix> gradients) {
  const Layout& layout = index_.layout();
  trace_jobs_.Clear();
  uncount_jobs_.Clear();
  table_widths_.assign(layout.tables.size(), kAccessBytes);
  for (size_t i = 0; i < gradients.size(); ++i) {
    const Layout::Feature& feature = layout.features[i];
    if (feature.key_count == 0) continue;
    const bool is_used = gradients[i].data != nullptr;
    const ConstMatrix gradient = is_used ? gradients[i] : ConstMatrix();
    if (!is_used)
      uncount_jobs_.Add(
          {index_.ids() + feature.first_position, feature.key_count},
          feature.key_count, kKeysPerBlock);
    uint32_t& width = table_widths_[feature.table];
    width = std::min(
        width, WidthFor(layout.tables[feature.table].dim, dtype, gradient));
    // A few keys for each lane: writing a source is too little work for one.
    const RowShape shape = {
        .lane_bits = LaneBitsFor(feature.key_count / feature.bag_count / 4)};
    trace_jobs_.Add({.gradients = static_cast<const char*>(gradient.data),
                     .stride_bytes = gradient.row_stride *
                                     static_cast<int64_t>(BytesOf(dtype)),
                     .offsets = index_.offsets(feature),
                     .weights = index_.weights(feature),
                     .first_position = feature.first_position,
                     .bag_count = feature.bag_count,
                     .shape = shape,
                     .mean = feature.mean},
                    feature.bag_count, shape.rows_per_block());
  }
  trace_jobs_.AddTo(upload_);
  uncount_jobs_.AddTo(upload_);
}

void Reducer::PlanSums(float* values) {
  const Layout& layout = index_.layout();
  for (auto& jobs : fold_jobs_) jobs.Clear();
  push_jobs_.Clear();
  float* partials = partials_.data();
  for (const uint32_t t : layout.order) {
    const Layout::Table& table = layout.tables[t];
    if (table.key_count == 0) continue;
    const TableJob job = {.partials = partials,
                          .gradients = values + table.first_value,
                          .first_position = table.first_position,
                          .key_count = table.key_count,
                          .first_id = table.first_id,
                          .unique_count = table.unique_count,
                          .shape = ShapeFor(table.dim, table_widths_[t])};
    partials += PartialValues(table);
    for (uint32_t level = 1; level <= kFoldLevels; ++level) {
      fold_jobs_[level - 1].Add(job, TermsAtLevel(table.key_count, level),
                                job.shape.rows_per_block());
    }
    push_jobs_.Add(job, PushSparseKernel<float>::StepFor(table.unique_count),
                   job.shape.rows_per_block());
  }
  for (auto& jobs : fold_jobs_) jobs.AddTo(upload_);
  push_jobs_.AddTo(upload_);
}

template <typename T>
void Reducer::Sum(const Target& target) {
  const Padding padding = index_.layout().padding;
  backend_.Launch(TraceKernel{trace_jobs_.OnDevice(upload_), ranks_.data(),
                              sources_.data()},
                  trace_jobs_.blocks());
  for (uint32_t level = 1; level <= kFoldLevels; ++level) {
    const JobList<TableJob>& jobs = fold_jobs_[level - 1];
    backend_.Launch(FoldKernel<T>{jobs.OnDevice(upload_), sources_.data(),
                                  sorted_ids_.data(), level},
                    jobs.blocks());
  }
  backend_.Launch(
      PushSparseKernel<T>{push_jobs_.OnDevice(upload_), sources_.data(),
                          run_starts_.data(), index_.unique_keys(),
                          target.counts, padding, target.accumulate},
      push_jobs_.blocks());
  backend_.Launch(UncountKernel{uncount_jobs_.OnDevice(upload_),
                                index_.unique_keys(), target.counts, padding},
                  uncount_jobs_.blocks());
}

}  // namespace sherwood::cuda
