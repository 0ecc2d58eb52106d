// The pin of a CheckpointDirectory.

#include "base/status.h"
#include "storage/checkpoint/checkpoint_directory.h"

namespace sherwood {
namespace {

// No checkpoint can have this folder's name.
BlobName PinBlob() { return {"@pinned", "pin"}; }

}  // namespace

absl::StatusOr<CheckpointRef> CheckpointDirectory::Pinned() const {
  const std::string path = store_->PathOf(PinBlob());
  auto blob = store_->Open(PinBlob());
  if (absl::IsNotFound(blob.status())) return CheckpointRef();
  RETURN_IF_ERROR(blob.status());
  ASSIGN_OR_RETURN(FrameReader frames,
                   FrameReader::Open(*std::move(blob), path, kPinKind));
  ASSIGN_OR_RETURN(const VersionedBytes stored, frames.OnlyPayload());
  Decoder in = stored.decoder();
  CheckpointRef pinned = in.GetCheckpointRef();
  in.Require(pinned.id != 0);
  RETURN_IF_ERROR(CheckDecoded(in, path));
  return pinned;
}

// Pin checks again after it has written the pin. RemoveManifest explains why.
absl::Status CheckpointDirectory::Pin(const CheckpointRef& checkpoint) const {
  const auto check = [&] {
    std::set<CheckpointRef> sound;
    return CheckChain(checkpoint, sound);
  };
  RETURN_IF_ERROR(check());
  const CheckpointRef before = Pinned().value_or(CheckpointRef());
  RETURN_IF_ERROR(WritePin(checkpoint));
  absl::Status whole = check();
  if (!whole.ok()) RETURN_IF_ERROR(before.id != 0 ? WritePin(before) : Unpin());
  return whole;
}

absl::Status CheckpointDirectory::Unpin() const {
  RETURN_IF_ERROR(store_->Remove(PinBlob()));
  return store_->SyncFolder(PinBlob().folder);
}

absl::Status CheckpointDirectory::WritePin(
    const CheckpointRef& checkpoint) const {
  const BlobName blob = PinBlob();
  const absl::Status made = store_->MakeFolder(blob.folder);
  if (!absl::IsAlreadyExists(made)) RETURN_IF_ERROR(made);
  Encoder out;
  out.Put(checkpoint);
  const std::vector<std::byte> bytes = SmallFile(kPinKind, out.bytes);
  ASSIGN_OR_RETURN(const auto writer, store_->Create(blob, bytes.size()));
  RETURN_IF_ERROR(writer->Append(bytes));
  RETURN_IF_ERROR(writer->Commit());
  return store_->SyncFolder(blob.folder);
}

absl::Status CheckpointDirectory::CheckUnpinned(const std::string& name) const {
  const absl::StatusOr<CheckpointRef> pinned = Pinned();
  if (pinned.ok() && pinned->name != name) return absl::OkStatus();
  return absl::FailedPreconditionError(
      pinned.ok()
          ? absl::StrCat("checkpoint '", name,
                         "' is pinned for followers: pin another first, or run "
                         "`sherwood unpin ",
                         store_->location(), "`")
          : absl::StrCat("cannot tell if the checkpoint is pinned: ",
                         pinned.status().message()));
}

}  // namespace sherwood
