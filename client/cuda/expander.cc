#include "client/cuda/expander.h"

namespace sherwood::cuda {

MaybeError Expander::ReserveHostRows() {
  if (host_rows_.Reserve(backend_, row_bytes())) return {};
  return backend_.TakeError();
}

MaybeError Expander::UploadRows(Stream stream) {
  backend_.Begin(stream);
  backend_.Copy(rows_.Reserve(backend_, row_bytes()), host_rows_.data(),
                row_bytes());
  return backend_.End();
}

MaybeError Expander::Expand(Dtype dtype, std::span<const Matrix> outputs,
                            Stream stream) {
  if (auto error = index_.layout().Check(dtype, outputs)) return error;
  if (auto error = backend_.Await(Backend::kPullPlanned)) return error;
  Plan(dtype, outputs);
  backend_.Begin(stream);
  if (upload_.Send(backend_)) {
    backend_.Mark(Backend::kPullPlanned);
    WithType(dtype, [&]<typename T>(T) {
      WithType(row_dtype_, [&]<typename Row>(Row) {
        backend_.Launch(PullSparseKernel<T, Row>{jobs_.OnDevice(upload_)},
                        jobs_.blocks());
      });
    });
  }
  return backend_.End();
}

void Expander::Plan(Dtype dtype, std::span<const Matrix> outputs) {
  const Layout& layout = index_.layout();
  jobs_.Clear();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Layout::Feature& feature = layout.features[i];
    const Layout::Table& table = layout.tables[feature.table];
    const RowShape shape =
        ShapeFor(table.dim, WidthFor(table.dim, dtype, outputs[i]));
    const bool long_bags = feature.key_count / 3 > feature.bag_count / 2;
    jobs_.Add({.rows = rows_.data() + table.first_value * BytesOf(row_dtype_),
               .ids = index_.ids() + feature.first_position,
               .offsets = index_.offsets(feature),
               .weights = index_.weights(feature),
               .output = outputs[i].data,
               .output_stride = outputs[i].row_stride,
               .first_id = table.first_id,
               .bag_count = feature.bag_count,
               .shape = shape,
               .mean = feature.mean,
               .long_bags = long_bags},
              feature.bag_count,
              shape.rows_per_block() * (long_bags ? 1 : kRowsAtOnce));
  }
  upload_.Clear();
  jobs_.AddTo(upload_);
}

}  // namespace sherwood::cuda
