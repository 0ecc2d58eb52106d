// All that removes files from a CheckpointDirectory, and what it checks first.

#include <algorithm>

#include "base/status.h"
#include "core/settings.h"
#include "storage/checkpoint/checkpoint_directory.h"
#include "storage/checkpoint/file_names.h"

namespace sherwood {

absl::Status CheckpointDirectory::DiscardFolded(const CheckpointRef& checkpoint,
                                                uint64_t fold_id) const {
  ASSIGN_OR_RETURN(const Manifest present, Read(checkpoint.name));
  if (present.fold_id == fold_id) return absl::OkStatus();
  return RemoveStarting(checkpoint.name,
                        file_names::FoldedPrefix(checkpoint.id, fold_id));
}

// This removes the note and then looks for the parts, and a publisher looks for
// the parts and then for the note. So if a part is missing here, none
// publishes.
absl::Status CheckpointDirectory::Discard(
    const CheckpointRef& checkpoint) const {
  const std::string& name = checkpoint.name;
  RETURN_IF_ERROR(CheckName(name, "checkpoint"));
  RETURN_IF_ERROR(store_->Remove({name, file_names::Note(checkpoint.id)}));
  absl::Status published = Publish(checkpoint, /*needs_note=*/false).status();
  const auto files = FilesOf(name);
  if (published.ok() || absl::IsNotFound(files.status()))
    return absl::OkStatus();
  RETURN_IF_ERROR(files.status());
  const bool has_manifest = file_names::HasManifest(*files);
  if (has_manifest) {
    ASSIGN_OR_RETURN(const Manifest present, Read(name));
    // Another server may succeed where this one failed, and give up the old
    // one.
    const bool is_hopeless = absl::IsNotFound(published) ||
                             absl::IsAborted(published) ||
                             absl::IsDataLoss(published);
    if (present.id == checkpoint.id || !is_hopeless) return published;
  }
  const bool is_shared =
      has_manifest || std::ranges::any_of(*files, [&](const std::string& file) {
        return file_names::IsOfAnotherSave(file, checkpoint.id);
      });
  return is_shared ? RemoveStarting(name, file_names::Prefix(checkpoint.id))
                   : RemoveAll(name);
}

absl::Status CheckpointDirectory::Delete(const std::string& name) const {
  ASSIGN_OR_RETURN(const auto files, FilesOf(name));
  RETURN_IF_ERROR(CheckOwn(name, files));
  if (file_names::HasManifest(files)) {
    RETURN_IF_ERROR(CheckUnneeded(name));
    // First, so that a crash leaves nothing that looks complete.
    RETURN_IF_ERROR(RemoveManifest(name));
    RETURN_IF_ERROR(store_->SyncFolder(name));
  }
  RETURN_IF_ERROR(RemoveAll(name));
  return store_->SyncFolder(name);
}

// This removes the manifest and then looks for a pin, and Pin does the reverse.
// So if the two race, at least one of them backs out.
absl::Status CheckpointDirectory::RemoveManifest(
    const std::string& name) const {
  const BlobName blob = {name, file_names::kManifest};
  const absl::StatusOr<Manifest> manifest = Read(name);
  RETURN_IF_ERROR(store_->Remove(blob));
  absl::Status unpinned = CheckUnpinned(name);
  if (!unpinned.ok() && manifest.ok())
    RETURN_IF_ERROR(
        store_->Put(blob, SmallFile(kManifestKind, manifest->Encode()), ""));
  return unpinned;
}

absl::StatusOr<uint64_t> CheckpointDirectory::ClearFor(const std::string& name,
                                                       bool overwrite) const {
  const auto files = FilesOf(name);
  if (!files.ok() && !absl::IsNotFound(files.status())) return files.status();
  if (files.ok() && overwrite) {
    RETURN_IF_ERROR(CheckOwn(name, *files));
    if (file_names::HasManifest(*files)) {
      ASSIGN_OR_RETURN(const uint64_t earlier, Begun(name));
      if (earlier != 0) Discard({name, earlier}).IgnoreError();
    }
    const absl::StatusOr<Manifest> old = Read(name);
    if (file_names::HasManifest(*files)) RETURN_IF_ERROR(CheckUnneeded(name));
    if (old.ok()) {
      RETURN_IF_ERROR(RemoveIf(name, [&](const std::string& file) {
        return file.ends_with(kUnfinishedSuffix) ||
               file_names::IsOfAnotherSave(file, old->id);
      }));
      store_->AbortUploads({name, ""}).IgnoreError();
      return old->id;
    }
    // What is incomplete or damaged is not worth keeping during the save.
    if (!absl::IsDataLoss(old.status())) return old.status();
  } else if (files.ok() && (file_names::HasManifest(*files) ||
                            !std::ranges::all_of(*files, file_names::IsOurs))) {
    return absl::AlreadyExistsError(
        absl::StrCat("checkpoint '", name, "' exists, in ", store_->location(),
                     ": give another name, or save with the overwrite option "
                     "(--overwrite)"));
  }
  if (files.ok()) RETURN_IF_ERROR(RemoveAll(name));
  RETURN_IF_ERROR(store_->MakeFolder(name));
  return 0;
}

absl::Status CheckpointDirectory::CheckUnneeded(const std::string& name) const {
  const absl::StatusOr<Manifest> doomed = Read(name);
  const auto needs_it = [&](const Manifest::Table& table) {
    return table.base.name == name &&
           (!doomed.ok() || table.base.id == doomed->id);
  };
  absl::Status status;
  RETURN_IF_ERROR(ForEach(
      [&](const std::string& other, const absl::StatusOr<Manifest>& manifest) {
        if (other == name) return true;
        // What is incomplete or damaged needs nothing. What cannot be read now,
        // or has a newer format, might.
        if (absl::IsFailedPrecondition(manifest.status()))
          status = Within("cannot tell if another checkpoint needs it",
                          manifest.status());
        if (manifest.ok() && std::ranges::any_of(manifest->tables, needs_it))
          status = absl::FailedPreconditionError(
              absl::StrCat("checkpoint '", other, "' is an increment on '",
                           name, "': delete it first, or fold it"));
        return status.ok();
      }));
  return status.ok() ? CheckUnpinned(name) : status;
}

absl::Status CheckpointDirectory::CheckOwn(
    const std::string& name, const std::vector<std::string>& files) const {
  if (const std::string real = RealName(name); real != name) {
    return absl::FailedPreconditionError(
        absl::StrCat(PathOf(name), " is a link to checkpoint '", real,
                     "': remove the link, or name that"));
  }
  const auto foreign = std::ranges::find_if_not(files, file_names::IsOurs);
  if (foreign == files.end()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      PathOf(name), " has a file that is not Sherwood's: ", *foreign));
}

absl::Status CheckpointDirectory::RemoveIf(
    const std::string& name,
    absl::FunctionRef<bool(const std::string& file)> doomed) const {
  ASSIGN_OR_RETURN(const auto files, FilesOf(name));
  for (const std::string& file : files) {
    if (doomed(file)) RETURN_IF_ERROR(store_->Remove({name, file}));
  }
  return absl::OkStatus();
}

// An upload that stays costs only room, so a store need not allow aborting it.
absl::Status CheckpointDirectory::RemoveStarting(
    const std::string& name, const std::string& prefix) const {
  store_->AbortUploads({name, prefix}).IgnoreError();
  return RemoveIf(
      name, [&](const std::string& file) { return file.starts_with(prefix); });
}

absl::Status CheckpointDirectory::RemoveAll(const std::string& name) const {
  store_->AbortUploads({name, ""}).IgnoreError();
  // On S3 the folder has gone with its manifest, if that was all that it had.
  const absl::Status removed = RemoveIf(name, file_names::IsOurs);
  return removed.ok() || absl::IsNotFound(removed) ? store_->RemoveFolder(name)
                                                   : removed;
}

}  // namespace sherwood
