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
    RETURN_IF_ERROR(AskFirst<v1::WriteAttachedReply>(cluster,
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
    ASSIGN_OR_RETURN(const auto reply, AskFirst<v1::ReadAttachedReply>(
                                           cluster, method::kReadAttached,
                                           request, cluster.Deadline()));
    const v1::AttachedPiece& piece = reply.piece();
    bytes += piece.data();
    if (bytes.size() == reply.attached_bytes()) return bytes;
    if (piece.data().size() != kAttachedPieceBytes ||
        bytes.size() > kMaxAttachedBytes)
      return WrongReplySize();
    *request.mutable_checkpoint() = piece.checkpoint();
  }
}

}  // namespace sherwood::internal
