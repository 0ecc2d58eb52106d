#include "cli/formats/frozen_writer.h"

#include "base/status.h"
#include "frozen/writer.h"

namespace sherwood::formats {
namespace {

class FrozenWriter : public RowWriter {
 public:
  explicit FrozenWriter(const Columns& columns)
      : RowWriter(Format::kFrozen, columns) {}

  absl::Status Open(const std::string& path, const Freezing& freezing) {
    ASSIGN_OR_RETURN(const Replacement* file, AddFile(path));
    const WeightCodec codec(
        freezing.precision.value_or(PrecisionOf(freezing.dtype)),
        columns().dim);
    writer_ =
        std::make_unique<frozen::Writer>(file->draft(), freezing.table, codec);
    return absl::OkStatus();
  }

 private:
  absl::Status Write(const Page& page) override {
    return Within(paths().front(), writer_->Append(page.keys, page.weights));
  }

  absl::Status Finish(Progress progress) override {
    return Within(paths().front(), writer_->Finish(progress));
  }

  std::unique_ptr<frozen::Writer> writer_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RowWriter>> CreateFrozenWriter(
    const std::string& path, const Columns& columns, const Freezing& freezing) {
  if (path.ends_with(".gz"))
    return Invalid("frozen files are not gzipped; leave out .gz");
  if (columns.counts || columns.ages || columns.state_width > 0) {
    return Invalid("frozen has no place for counts, ages or state; ",
                   "export to another format, such as csv or npy");
  }
  auto writer = std::make_unique<FrozenWriter>(columns);
  RETURN_IF_ERROR(writer->Open(path, freezing));
  return writer;
}

}  // namespace sherwood::formats
