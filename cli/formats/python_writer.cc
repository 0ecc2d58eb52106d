#include "cli/formats/python_writer.h"

#include "base/status.h"
#include "cli/formats/converter.h"

namespace sherwood::formats {
namespace {

class PythonWriter : public RowWriter {
 public:
  PythonWriter(Format format, const Columns& columns)
      : RowWriter(format, columns) {}

  absl::Status Open(const std::string& path) {
    ASSIGN_OR_RETURN(const Replacement* file, AddFile(path));
    ASSIGN_OR_RETURN(
        converter_, Converter::Start(format(), {"write", path, file->draft()}));
    return converter_->Send("columns " + columns().ToString() + "\n");
  }

 private:
  absl::Status Write(const Page& page) override {
    RETURN_IF_ERROR(
        converter_->Send(absl::StrCat("rows ", page.keys.size(), "\n")));
    for (const Column& column : columns().Of(page))
      RETURN_IF_ERROR(converter_->Send(column.bytes));
    return absl::OkStatus();
  }

  absl::Status Finish(Progress) override {
    RETURN_IF_ERROR(converter_->Send("rows 0\n"));
    return converter_->Expect("written").status();
  }

  std::unique_ptr<Converter> converter_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RowWriter>> CreatePythonWriter(
    Format format, const std::string& path, const Columns& columns) {
  if (path.ends_with(".gz"))
    return Invalid(ToString(format), " files are not gzipped; leave out .gz");
  auto writer = std::make_unique<PythonWriter>(format, columns);
  RETURN_IF_ERROR(writer->Open(path));
  return writer;
}

}  // namespace sherwood::formats
