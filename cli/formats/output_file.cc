#include "cli/formats/output_file.h"

#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>

#include "core/invariant.h"
#include "core/random_id.h"
#include "core/status.h"

namespace sherwood::formats {

absl::StatusOr<std::unique_ptr<OutputFile>> OutputFile::Create(
    const std::string& path, absl::string_view head) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const fs::file_status old = fs::status(path, ignored);
  if (fs::exists(old) && !fs::is_regular_file(old))
    return Invalid(path, " is not a regular file, so it cannot be replaced");
  auto file = std::make_unique<OutputFile>(
      path, fs::exists(old) ? fs::canonical(path, ignored).string() : path);

  // A private file stays private.
  const auto mode =
      fs::exists(old) ? static_cast<mode_t>(old.permissions()) : 0666;
  file->descriptor_ = open(file->temporary_.c_str(),
                           O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  RETURN_IF_ERROR(file->Check(file->descriptor_ >= 0));
  file->head_bytes_ = head.size();
  RETURN_IF_ERROR(file->WriteHead(head));
  // Floats hardly compress better at the slower levels.
  RETURN_IF_ERROR(file->OpenStream("w1"));
  return file;
}

OutputFile::OutputFile(std::string path, std::string target)
    : path_(std::move(path)),
      target_(std::move(target)),
      temporary_(absl::StrCat(target_, ".partial-", absl::Hex(RandomId()))) {}

OutputFile::~OutputFile() {
  if (stream_ != nullptr) gzclose(stream_);
  if (descriptor_ < 0) return;
  close(descriptor_);
  unlink(temporary_.c_str());  // It is gone already if it was published.
}

absl::Status OutputFile::Append(absl::string_view bytes) {
  return Check(gzfwrite(bytes.data(), 1, bytes.size(), stream_) ==
               bytes.size());
}

absl::Status OutputFile::Finish(absl::string_view head) {
  SHERWOOD_INVARIANT(head.size() == head_bytes_);
  RETURN_IF_ERROR(CloseStream());
  RETURN_IF_ERROR(WriteHead(head));
  return Check(fsync(descriptor_) == 0);
}

absl::Status OutputFile::Publish() {
  return Check(std::rename(temporary_.c_str(), target_.c_str()) == 0);
}

absl::Status OutputFile::RemoveOld() {
  return Check(unlink(target_.c_str()) == 0 || errno == ENOENT);
}

absl::Status OutputFile::OpenStream(const char* gzip_mode) {
  stream_ = gzdopen(fcntl(descriptor_, F_DUPFD_CLOEXEC, 0),
                    path_.ends_with(".gz") ? gzip_mode : "wT");
  return Check(stream_ != nullptr);
}

absl::Status OutputFile::CloseStream() {
  return Check(gzclose(std::exchange(stream_, nullptr)) == Z_OK);
}

absl::Status OutputFile::WriteHead(absl::string_view head) {
  if (head.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(Check(lseek(descriptor_, 0, SEEK_SET) == 0));
  RETURN_IF_ERROR(OpenStream("w0"));
  RETURN_IF_ERROR(Append(head));
  return CloseStream();
}

absl::Status OutputFile::Check(bool succeeded) const {
  if (succeeded) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("cannot write ", path_, ": ", std::strerror(errno)));
}

}  // namespace sherwood::formats
