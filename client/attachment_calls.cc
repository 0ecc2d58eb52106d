#include "client/attachment_calls.h"

#include "client/transport/ask.h"
#include "core/settings.h"
#include "proto/methods.h"
#include "proto/table_codec.h"
#include "sherwood/v1/checkpoints.pb.h"

namespace sherwood::internal {

absl::Status WriteAttachment(const Cluster& cluster,
                             const CheckpointRef& checkpoint,
                             std::string_view bytes) {
  v1::AttachedPiece piece;
  *piece.mutable_checkpoint() = ToProto(checkpoint);
  for (; !bytes.empty(); piece.set_number(piece.number() + 1)) {
    piece.set_data(bytes.data(), std::min(bytes.size(), kAttachedPieceBytes));
    bytes.remove_prefix(piece.data().size());
    RETURN_IF_ERROR(AskAll<v1::WriteAttachedReply>(cluster.first(),
                                                   method::kWriteAttached,
                                                   piece, cluster.Deadline())
                        .status());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadAttachment(const Cluster& cluster,
                                           const std::string& name) {
  RETURN_IF_ERROR(CheckName(name, "checkpoint"));
  v1::ReadAttachedRequest request;
  request.mutable_checkpoint()->set_name(name);
  for (std::string bytes;; request.set_number(request.number() + 1)) {
    ASSIGN_OR_RETURN(
        const auto replies,
        AskAll<v1::ReadAttachedReply>(cluster.first(), method::kReadAttached,
                                      request, cluster.Deadline()));
    const v1::AttachedPiece& piece = replies[0].piece();
    bytes += piece.data();
    if (bytes.size() == replies[0].attached_bytes()) return bytes;
    if (piece.data().size() != kAttachedPieceBytes ||
        bytes.size() > kMaxAttachedBytes)
      return absl::InternalError("the reply's size does not match the request");
    *request.mutable_checkpoint() = piece.checkpoint();
  }
}

}  // namespace sherwood::internal
