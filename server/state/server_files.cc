#include "server/state/server_files.h"

#include "base/random_id.h"
#include "base/status.h"
#include "server/state/packed_state.h"

namespace sherwood {
namespace {

constexpr FileKind kServerKind = "serv";
constexpr FileKind kClusterKind = "clus";

}  // namespace

absl::StatusOr<std::optional<ServerFiles::Ids>> ServerFiles::ReadIds() const {
  ASSIGN_OR_RETURN(const auto stored, Read("/server", kServerKind));
  if (!stored) return std::nullopt;
  Decoder in = stored->decoder();
  const Ids ids = {in.Get<uint64_t>(), in.Get<uint64_t>()};
  RETURN_IF_ERROR(CheckDecoded(in, data_dir_ + "/server"));
  return ids;
}

absl::StatusOr<uint64_t> ServerFiles::Enroll(uint64_t cluster_id) const {
  ASSIGN_OR_RETURN(const std::optional<Ids> ids, ReadIds());
  if (ids && ids->cluster == cluster_id) return ids->server;
  if (ids)
    return absl::FailedPreconditionError(
        data_dir_ +
        " belongs to another cluster, or to one that etcd has forgotten. "
        "`sherwood salvage` makes a checkpoint of that one's rows. To join "
        "this one, which would erase them, empty the directory first");
  const uint64_t id = RandomId();
  Encoder out;
  out.Put(cluster_id);
  out.Put(id);
  RETURN_IF_ERROR(
      WriteSmallFile(files_, data_dir_ + "/server", kServerKind, out.bytes));
  return id;
}

absl::StatusOr<SharedState> ServerFiles::ReadState() const {
  ASSIGN_OR_RETURN(const auto stored, Read("/cluster", kClusterKind));
  if (!stored) return nullptr;
  ASSIGN_OR_RETURN(const auto encoded, UnpackState(stored->decoder().rest()));
  ASSIGN_OR_RETURN(ClusterState state, ClusterState::Decode(encoded));
  return std::make_shared<const ClusterState>(std::move(state));
}

absl::Status ServerFiles::WriteState(const ClusterState& state) const {
  if (data_dir_.empty()) return absl::OkStatus();
  return WriteSmallFile(files_, data_dir_ + "/cluster", kClusterKind,
                        PackState(state.Encode()));
}

absl::StatusOr<std::optional<VersionedBytes>> ServerFiles::Read(
    const char* name, FileKind kind) const {
  if (data_dir_.empty()) return std::nullopt;
  auto stored = ReadSmallFile(files_, data_dir_ + name, kind);
  if (absl::IsNotFound(stored.status())) return std::nullopt;
  return stored;
}

}  // namespace sherwood
