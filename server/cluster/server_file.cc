#include "server/cluster/server_file.h"

#include "core/random_id.h"
#include "core/status.h"
#include "storage/file/encoding.h"
#include "storage/file/frames.h"

namespace sherwood {
namespace {

constexpr FileKind kServerKind = "serv";

absl::StatusOr<VersionedBytes> ReadServerFile(const std::string& folder) {
  return ReadSmallFile(FileSystem::Real(), folder + "/server", kServerKind);
}

}  // namespace

absl::StatusOr<uint64_t> ServerIdIn(const std::string& data_dir,
                                    uint64_t cluster_id) {
  const auto bytes = ReadServerFile(data_dir);
  if (absl::IsNotFound(bytes.status())) {
    const uint64_t id = RandomId();
    Encoder out;
    out.Put(cluster_id);
    out.Put(id);
    RETURN_IF_ERROR(WriteSmallFile(FileSystem::Private(), data_dir + "/server",
                                   kServerKind, out.bytes));
    return id;
  }
  RETURN_IF_ERROR(bytes.status());
  Decoder in = bytes->decoder();
  const uint64_t ids[] = {in.Get<uint64_t>(), in.Get<uint64_t>()};
  if (!in.ok() || !in.done())
    return Damaged(data_dir + "/server", "its contents make no sense");
  if (ids[0] == cluster_id) return ids[1];
  return absl::FailedPreconditionError(
      data_dir +
      " belongs to another cluster, or to one that etcd has forgotten. To join "
      "this one, which would erase its rows, empty it first");
}

bool HasServerId(const std::string& data_dir) {
  return !data_dir.empty() && ReadServerFile(data_dir).ok();
}

}  // namespace sherwood
