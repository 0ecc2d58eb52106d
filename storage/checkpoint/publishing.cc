// The steps of a save in a CheckpointDirectory, from its note to its manifest.

#include <algorithm>

#include "base/status.h"
#include "storage/checkpoint/checkpoint_directory.h"
#include "storage/checkpoint/file_names.h"

namespace sherwood {

absl::StatusOr<uint64_t> CheckpointDirectory::Create(
    const CheckpointRef& checkpoint, bool overwrite, Bytes note) const {
  ASSIGN_OR_RETURN(const uint64_t replaces,
                   ClearFor(checkpoint.name, overwrite));
  // A trainer is waiting, and a save that loses its note merely fails.
  RETURN_IF_ERROR(
      store_->PutQuickly({checkpoint.name, file_names::Note(checkpoint.id)},
                         SmallFile(kBegunKind, note)));
  return replaces;
}

absl::StatusOr<uint64_t> CheckpointDirectory::Begun(
    const std::string& name) const {
  const auto files = FilesOf(name);
  if (absl::IsNotFound(files.status())) return 0;
  RETURN_IF_ERROR(files.status());
  for (const std::string& file : *files) {
    const uint64_t id = file_names::IdOf(file);
    if (file == file_names::Note(id) && !Read(CheckpointRef{name, id}).ok())
      return id;
  }
  return 0;
}

absl::StatusOr<VersionedBytes> CheckpointDirectory::ReadNote(
    const CheckpointRef& checkpoint) const {
  return ReadSmall({checkpoint.name, file_names::Note(checkpoint.id)},
                   kBegunKind);
}

absl::Status CheckpointDirectory::WriteAttached(const CheckpointRef& checkpoint,
                                                uint64_t piece,
                                                Bytes bytes) const {
  if (piece >= kMaxAttachedBytes / kAttachedPieceBytes ||
      bytes.size() > kAttachedPieceBytes)
    return Invalid("an attachment has at most ", kMaxAttachedBytes >> 30,
                   " GiB, in pieces of ", kAttachedPieceBytes >> 20, " MiB");
  ASSIGN_OR_RETURN(const auto files, FilesOf(checkpoint.name));
  // The piece is there already, and a published checkpoint never changes.
  if (file_names::HasManifest(files) && Read(checkpoint).ok())
    return absl::OkStatus();
  if (!std::ranges::binary_search(files, file_names::Note(checkpoint.id)))
    return absl::AbortedError("the save failed or was cancelled");
  const absl::Status put =
      store_->Put({checkpoint.name, file_names::Attached(checkpoint.id, piece)},
                  SmallFile(kAttachedKind, bytes), "");
  // An earlier try has written it.
  return absl::IsAborted(put) ? store_->SyncFolder(checkpoint.name) : put;
}

absl::StatusOr<Manifest> CheckpointDirectory::Publish(
    const CheckpointRef& checkpoint) const {
  return Publish(checkpoint, /*needs_note=*/true);
}

absl::StatusOr<Manifest> CheckpointDirectory::Publish(
    const CheckpointRef& checkpoint, bool needs_note) const {
  const std::string& name = checkpoint.name;
  absl::Status written = WriteManifest(checkpoint, needs_note);
  // Another server may have been first.
  if (!written.ok() && !(absl::IsAborted(written) && Read(checkpoint).ok()))
    return written;
  RETURN_IF_ERROR(store_->SyncFolder(name));
  ASSIGN_OR_RETURN(Manifest published, Read(checkpoint));
  // Files that cannot be removed now go with the next overwrite, or a deletion.
  store_->Remove({name, file_names::Note(checkpoint.id)}).IgnoreError();
  if (published.replaces != 0)
    RemoveStarting(name, file_names::Prefix(published.replaces)).IgnoreError();
  return published;
}

absl::Status CheckpointDirectory::PublishFolded(const std::string& name,
                                                const Manifest& folded) const {
  std::string version;
  ASSIGN_OR_RETURN(const Manifest present, ReadManifest(name, &version));
  if (present.id != folded.id || present.fold_id != 0)
    return absl::AbortedError(absl::StrCat(
        "checkpoint '", name, "' has been overwritten or folded meanwhile"));
  return store_->Put({name, file_names::kManifest},
                     SmallFile(kManifestKind, folded.Encode()), version);
}

absl::Status CheckpointDirectory::WriteManifest(const CheckpointRef& checkpoint,
                                                bool needs_note) const {
  const std::string& name = checkpoint.name;
  ASSIGN_OR_RETURN(const auto files, FilesOf(name));
  std::string version;
  std::optional<Manifest> present;
  if (file_names::HasManifest(files)) {
    ASSIGN_OR_RETURN(present, ReadManifest(name, &version));
    if (present->id == checkpoint.id) return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const Manifest manifest, MergeParts(checkpoint));
  RETURN_IF_ERROR(
      CheckHasAttachment(name, manifest, files, absl::StatusCode::kNotFound));
  // Discard says why this comes after the parts.
  const absl::Status noted =
      needs_note ? ReadNote(checkpoint).status() : absl::OkStatus();
  if (absl::IsNotFound(noted))
    return absl::AbortedError("the save was cancelled");
  RETURN_IF_ERROR(noted);
  if (present) {
    if (present->id != manifest.replaces) return Read(checkpoint).status();
    RETURN_IF_ERROR(CheckUnneeded(name));
  }
  // Another server may have renamed its part, and not yet synced that.
  RETURN_IF_ERROR(store_->SyncFolder(name));
  return store_->Put({name, file_names::kManifest},
                     SmallFile(kManifestKind, manifest.Encode()), version);
}

absl::StatusOr<Manifest> CheckpointDirectory::MergeParts(
    const CheckpointRef& checkpoint) const {
  Manifest merged;
  for (uint32_t part = 0; part == 0 || part < merged.part_bytes.size();
       ++part) {
    const std::string path = PartPath({checkpoint, part});
    ASSIGN_OR_RETURN(const RowsReader reader, OpenPart({checkpoint, part}));
    ASSIGN_OR_RETURN(const Manifest own,
                     Manifest::Decode(reader.summary(), path));
    if (part == 0) merged = own;
    if (own.id != checkpoint.id || own.owners != merged.owners ||
        own.part_bytes.size() != merged.part_bytes.size() ||
        own.RowBytesByTag() != merged.RowBytesByTag())
      return Damaged(path, "it is from another save");
    const auto name_of = [](const Manifest::Table& table) {
      return table.config.name;
    };
    if (!std::ranges::equal(own.tables, merged.tables, {}, name_of, name_of))
      return absl::AbortedError(
          "the servers have different names for a table: save again, after "
          "`sherwood tables` if a rename was cut short");
    merged.part_bytes[part] = reader.size();
    for (size_t tag = 0; part > 0 && tag < own.tables.size(); ++tag) {
      merged.tables[tag].usage += own.tables[tag].usage;
      merged.tables[tag].clocks[part] = own.tables[tag].clocks[part];
      for (uint32_t slot = 0; slot < own.slots(); ++slot) {
        if (own.tables[tag].whole[slot]) merged.tables[tag].whole[slot] = true;
      }
    }
  }
  std::set<CheckpointRef> sound;
  for (Manifest::Table& table : merged.tables) {
    if (std::ranges::count(table.whole, false) == 0) table.base = {};
    if (table.base.id == 0) continue;
    absl::Status base = CheckChain(table.base, sound);
    if (absl::IsFailedPrecondition(base)) return base;
    if (!base.ok())
      return absl::AbortedError(
          absl::StrCat("the increment's base has gone: ", base.message()));
  }
  return merged;
}

}  // namespace sherwood
