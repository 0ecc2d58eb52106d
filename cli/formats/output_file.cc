#include "cli/formats/output_file.h"

#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>

#include "base/invariant.h"
#include "base/status.h"

namespace sherwood::formats {

absl::StatusOr<std::unique_ptr<OutputFile>> OutputFile::Create(
    const Replacement& file, absl::string_view head) {
  auto output = std::make_unique<OutputFile>(file);
  output->descriptor_ =
      open(file.draft().c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  RETURN_IF_ERROR(file.Check(output->descriptor_ >= 0));
  output->head_bytes_ = head.size();
  RETURN_IF_ERROR(output->WriteHead(head));
  // Floats hardly compress better at the slower levels.
  RETURN_IF_ERROR(output->OpenStream("w1"));
  return output;
}

OutputFile::~OutputFile() {
  if (stream_ != nullptr) gzclose(stream_);
  if (descriptor_ >= 0) close(descriptor_);
}

absl::Status OutputFile::Append(absl::string_view bytes) {
  return file_.Check(gzfwrite(bytes.data(), 1, bytes.size(), stream_) ==
                     bytes.size());
}

absl::Status OutputFile::Finish(absl::string_view head) {
  SHERWOOD_INVARIANT(head.size() == head_bytes_);
  RETURN_IF_ERROR(CloseStream());
  RETURN_IF_ERROR(WriteHead(head));
  return file_.Check(close(std::exchange(descriptor_, -1)) == 0);
}

absl::Status OutputFile::OpenStream(const char* gzip_mode) {
  stream_ = gzdopen(fcntl(descriptor_, F_DUPFD_CLOEXEC, 0),
                    file_.path().ends_with(".gz") ? gzip_mode : "wT");
  return file_.Check(stream_ != nullptr);
}

absl::Status OutputFile::CloseStream() {
  return file_.Check(gzclose(std::exchange(stream_, nullptr)) == Z_OK);
}

absl::Status OutputFile::WriteHead(absl::string_view head) {
  if (head.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(file_.Check(lseek(descriptor_, 0, SEEK_SET) == 0));
  RETURN_IF_ERROR(OpenStream("w0"));
  RETURN_IF_ERROR(Append(head));
  return CloseStream();
}

}  // namespace sherwood::formats
