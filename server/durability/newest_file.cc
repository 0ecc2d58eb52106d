#include "server/durability/newest_file.h"

#include "base/status.h"
#include "storage/file/encoding.h"
#include "storage/file/frames.h"

namespace sherwood {
namespace {

constexpr FileKind kNewestKind = "newe";

}  // namespace

absl::StatusOr<std::optional<NewestFile>> NewestFile::Read(
    FileSystem& files, const std::string& directory) {
  const std::string path = NotePath(directory);
  const auto bytes = ReadSmallFile(files, path, kNewestKind);
  if (absl::IsNotFound(bytes.status())) return std::nullopt;
  RETURN_IF_ERROR(bytes.status());
  Decoder in = bytes->decoder();
  const NewestFile newest = {in.Get<uint64_t>(), in.GetBool(), in.GetBool()};
  RETURN_IF_ERROR(CheckDecoded(in, path));
  return newest;
}

absl::Status NewestFile::Write(FileSystem& files,
                               const std::string& directory) const {
  Encoder out;
  out.Put(number);
  out.Put(is_segment);
  out.Put(complete);
  return WriteSmallFile(files, NotePath(directory), kNewestKind, out.bytes);
}

}  // namespace sherwood
