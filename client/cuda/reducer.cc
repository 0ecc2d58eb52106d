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

MaybeError Reducer::Reduce(Dtype dtype, std::span<const ConstMatrix> gradients,
                           Stream stream) {
  if (auto error = index_.layout().Check(dtype, gradients)) return error;
  if (auto error = backend_.Await(Backend::kReducePlanned)) return error;
  backend_.Begin(stream);
  if (Reserve()) {
    // The sort needs no plan, so the device works on it while we make one.
    if (!reduced_) SortOccurrences();
    Plan(dtype, gradients);
    if (upload_.Send(backend_)) {
      backend_.Mark(Backend::kReducePlanned);
      WithType(dtype, [&]<typename T>(T) { Sum<T>(); });
    }
  }
  MaybeError error = backend_.End();
  if (!error) reduced_ = true;
  return error;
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

bool Reducer::Reserve() {
  const Layout& layout = index_.layout();
  size_t partial_values = 0;
  for (const Layout::Table& table : layout.tables)
    partial_values += PartialValues(table);
  return positions_.Reserve(backend_, layout.key_count) &&
         sorted_positions_.Reserve(backend_, layout.key_count) &&
         sorted_ids_.Reserve(backend_, layout.key_count) &&
         run_starts_.Reserve(backend_, layout.unique_count + 1) &&
         sources_.Reserve(backend_, layout.key_count) &&
         partials_.Reserve(backend_, partial_values) &&
         gradients_.Reserve(backend_, layout.value_count) &&
         counts_.Reserve(backend_, layout.unique_count);
}

void Reducer::Plan(Dtype dtype, std::span<const ConstMatrix> gradients) {
  const Layout& layout = index_.layout();
  trace_jobs_.Clear();
  table_widths_.assign(layout.tables.size(), kAccessBytes);
  for (size_t i = 0; i < gradients.size(); ++i) {
    const Layout::Feature& feature = layout.features[i];
    if (feature.key_count == 0) continue;
    uint32_t& width = table_widths_[feature.table];
    width = std::min(
        width, WidthFor(layout.tables[feature.table].dim, dtype, gradients[i]));
    // A few keys for each lane: writing a source is too little work for one.
    const RowShape shape = {
        .lane_bits = LaneBitsFor(feature.key_count / feature.bag_count / 4)};
    trace_jobs_.Add({.gradients = static_cast<const char*>(gradients[i].data),
                     .stride_bytes = gradients[i].row_stride *
                                     static_cast<int64_t>(BytesOf(dtype)),
                     .offsets = index_.offsets(feature),
                     .weights = index_.weights(feature),
                     .sources = sources_.data() + feature.first_position,
                     .bag_count = feature.bag_count,
                     .shape = shape,
                     .mean = feature.pooling == Pooling::kMean},
                    feature.bag_count, shape.rows_per_block());
  }

  for (auto& jobs : fold_jobs_) jobs.Clear();
  push_jobs_.Clear();
  float* partials = partials_.data();
  for (const uint32_t t : layout.order) {
    const Layout::Table& table = layout.tables[t];
    if (table.key_count == 0) continue;
    const TableJob job = {.partials = partials,
                          .gradients = gradients_.data() + table.first_value,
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
    push_jobs_.Add(job, table.unique_count, job.shape.rows_per_block());
  }

  upload_.Clear();
  trace_jobs_.AddTo(upload_);
  for (auto& jobs : fold_jobs_) jobs.AddTo(upload_);
  push_jobs_.AddTo(upload_);
}

void Reducer::SortOccurrences() {
  const Layout& layout = index_.layout();
  const uint32_t count = layout.key_count;
  if (count == 0) return;
  const uint32_t blocks = BlocksFor(count, kKeysPerBlock);
  backend_.Launch(SequenceKernel{positions_.data(), count}, blocks);
  backend_.SortPairs(index_.ids(), positions_.data(), count,
                     static_cast<int>(std::bit_width(layout.unique_count)),
                     sorted_ids_.data(), sorted_positions_.data());
  backend_.Launch(FindRunsKernel{sorted_ids_.data(), run_starts_.data(), count},
                  blocks);
}

template <typename T>
void Reducer::Sum() {
  backend_.Launch(TraceKernel{trace_jobs_.OnDevice(upload_)},
                  trace_jobs_.blocks());
  const Occurrences<T> occurrences = {sorted_positions_.data(),
                                      sources_.data()};
  for (uint32_t level = 1; level <= kFoldLevels; ++level) {
    const JobList<TableJob>& jobs = fold_jobs_[level - 1];
    backend_.Launch(FoldKernel<T>{jobs.OnDevice(upload_), occurrences,
                                  sorted_ids_.data(), level},
                    jobs.blocks());
  }
  backend_.Launch(
      PushSparseKernel<T>{push_jobs_.OnDevice(upload_), occurrences,
                          run_starts_.data(), counts_.data(), reduced_},
      push_jobs_.blocks());
}

}  // namespace sherwood::cuda
