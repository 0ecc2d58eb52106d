#include "storage/checkpoint/checkpoint_directory.h"

#include <algorithm>

#include "core/settings.h"
#include "core/status.h"
#include "storage/checkpoint/file_names.h"

namespace sherwood {
namespace {

using file_names::HasManifest;
using file_names::IsOurs;
using file_names::kManifest;

BlobName BlobOf(const PartRef& part) {
  return {part.checkpoint.name,
          file_names::Part(part.checkpoint.id, part.number, part.is_folded)};
}

bool IsOfAnotherSave(const std::string& file, uint64_t id) {
  return file.starts_with(file_names::kPartPrefix) &&
         file_names::IdOf(file) != id;
}

}  // namespace

absl::Status CheckpointDirectory::ForEach(Visit visit,
                                          const std::string& after) const {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, store_->Folders());
  const auto is_foreign = [&](const std::string& name) {
    const auto files = FilesOf(name);
    return absl::IsNotFound(files.status()) ||
           (files.ok() && !files->empty() &&
            std::ranges::none_of(*files, IsOurs));
  };
  for (const std::string& name : names) {
    if (name <= after || !CheckName(name).ok()) continue;
    absl::StatusOr<Manifest> manifest = Read(name);
    if (!manifest.ok() && is_foreign(name)) continue;
    if (!visit(name, std::move(manifest))) break;
  }
  return absl::OkStatus();
}

absl::StatusOr<Manifest> CheckpointDirectory::Read(
    const std::string& name) const {
  return ReadManifest(name, nullptr);
}

absl::StatusOr<Manifest> CheckpointDirectory::Read(
    const CheckpointRef& checkpoint) const {
  ASSIGN_OR_RETURN(Manifest manifest, Read(checkpoint.name));
  if (manifest.id == checkpoint.id) return manifest;
  return absl::DataLossError(
      absl::StrCat(store_->PathOf({checkpoint.name, kManifest}),
                   " is of another checkpoint with the same name"));
}

absl::StatusOr<Manifest> CheckpointDirectory::ReadBase(
    const CheckpointRef& checkpoint, const CheckpointRef& base) const {
  absl::StatusOr<Manifest> manifest = Read(base);
  if (manifest.ok()) return manifest;
  // A store that is away, or a newer format, is no damage.
  const bool is_lost = !absl::IsFailedPrecondition(manifest.status());
  return absl::Status(
      is_lost ? absl::StatusCode::kDataLoss : manifest.status().code(),
      absl::StrCat("checkpoint '", checkpoint.name, "' builds on '", base.name,
                   "': ", manifest.status().message()));
}

std::string CheckpointDirectory::RealName(const std::string& name) const {
  if (!CheckName(name).ok()) return name;
  const std::string real = store_->RealName(name);
  return CheckName(real).ok() ? real : name;
}

absl::Status CheckpointDirectory::CheckChain(
    const CheckpointRef& checkpoint, std::set<CheckpointRef>& sound) const {
  std::set<CheckpointRef> seen;
  for (std::vector left = {checkpoint}; !left.empty();) {
    const CheckpointRef next = std::move(left.back());
    left.pop_back();
    if (sound.contains(next) || !seen.insert(next).second) continue;
    ASSIGN_OR_RETURN(const Manifest manifest, next.id == checkpoint.id
                                                  ? Read(next)
                                                  : ReadBase(checkpoint, next));
    ASSIGN_OR_RETURN(const auto files, FilesOf(next.name));
    for (uint32_t part = 0; part < manifest.part_bytes.size(); ++part) {
      const std::string file =
          file_names::Part(next.id, part, manifest.is_folded);
      if (!std::ranges::binary_search(files, file))
        return absl::DataLossError(store_->PathOf({next.name, file}) +
                                   " is missing");
    }
    if (next.id == checkpoint.id)
      RETURN_IF_ERROR(CheckHasAttachment(next.name, manifest, files,
                                         absl::StatusCode::kDataLoss));
    for (const Manifest::Table& table : manifest.tables) {
      if (table.base.id != 0) left.push_back(table.base);
    }
  }
  sound.merge(seen);
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> CheckpointDirectory::Create(
    const CheckpointRef& checkpoint, bool overwrite, Bytes note) const {
  ASSIGN_OR_RETURN(const uint64_t replaces,
                   ClearFor(checkpoint.name, overwrite));
  RETURN_IF_ERROR(
      store_->Put({checkpoint.name, file_names::Note(checkpoint.id)},
                  SmallFile(kBegunKind, note), ""));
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

absl::StatusOr<std::unique_ptr<RowsWriter>> CheckpointDirectory::CreatePart(
    const PartRef& part, uint64_t about_bytes) const {
  ASSIGN_OR_RETURN(auto blob, store_->Create(BlobOf(part), about_bytes));
  return std::make_unique<RowsWriter>(std::move(blob), kPartKind);
}

absl::StatusOr<RowsReader> CheckpointDirectory::OpenPart(
    const PartRef& part) const {
  ASSIGN_OR_RETURN(auto blob, store_->Open(BlobOf(part)));
  ASSIGN_OR_RETURN(auto frames, FrameReader::Open(std::move(blob),
                                                  PartPath(part), kPartKind));
  return RowsReader::Open(std::move(frames));
}

std::string CheckpointDirectory::PartPath(const PartRef& part) const {
  return store_->PathOf(BlobOf(part));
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
  if (HasManifest(files) && Read(checkpoint).ok()) return absl::OkStatus();
  if (!std::ranges::binary_search(files, file_names::Note(checkpoint.id)))
    return absl::AbortedError("the save failed or was cancelled");
  const absl::Status put =
      store_->Put({checkpoint.name, file_names::Attached(checkpoint.id, piece)},
                  SmallFile(kAttachedKind, bytes), "");
  // An earlier try has written it.
  return absl::IsAborted(put) ? store_->SyncFolder(checkpoint.name) : put;
}

absl::StatusOr<std::vector<std::byte>> CheckpointDirectory::ReadAttached(
    const std::string& name, const Manifest& manifest, uint64_t piece) const {
  if (piece >= manifest.attached_pieces())
    return Invalid("the attachment has no piece ", piece);
  const BlobName blob = {name, file_names::Attached(manifest.id, piece)};
  const std::string path = store_->PathOf(blob);
  auto stored = ReadSmall(blob, kAttachedKind);
  if (absl::IsNotFound(stored.status()))
    return absl::DataLossError(path + " is missing");
  RETURN_IF_ERROR(stored.status());
  const uint64_t left = manifest.attached_bytes - piece * kAttachedPieceBytes;
  if (stored->bytes.size() != std::min<uint64_t>(left, kAttachedPieceBytes))
    return Damaged(path, "it is not the file that the manifest lists");
  return std::move(stored->bytes);
}

absl::StatusOr<Manifest> CheckpointDirectory::Publish(
    const CheckpointRef& checkpoint) const {
  const std::string& name = checkpoint.name;
  const absl::Status written = WriteManifest(checkpoint);
  // Another server may have been first.
  if (!written.ok() && !(absl::IsAborted(written) && Read(checkpoint).ok()))
    return written;
  RETURN_IF_ERROR(store_->SyncFolder(name));
  ASSIGN_OR_RETURN(Manifest published, Read(checkpoint));
  // Any that are left go with the next overwrite, or a deletion.
  store_->Remove({name, file_names::Note(checkpoint.id)}).IgnoreError();
  if (published.replaces != 0)
    RemoveStarting(name, file_names::Prefix(published.replaces)).IgnoreError();
  return published;
}

absl::Status CheckpointDirectory::PublishFolded(const std::string& name,
                                                const Manifest& folded) const {
  std::string version;
  ASSIGN_OR_RETURN(const Manifest present, ReadManifest(name, &version));
  if (present.id != folded.id)
    return absl::AbortedError(
        absl::StrCat("checkpoint '", name, "' has been overwritten meanwhile"));
  return store_->Put({name, kManifest},
                     SmallFile(kManifestKind, folded.Encode()), version);
}

absl::Status CheckpointDirectory::DiscardFolded(
    const CheckpointRef& checkpoint) const {
  ASSIGN_OR_RETURN(const Manifest present, Read(checkpoint.name));
  if (present.id == checkpoint.id && present.is_folded) return absl::OkStatus();
  return RemoveStarting(checkpoint.name,
                        file_names::FoldedPrefix(checkpoint.id));
}

absl::Status CheckpointDirectory::Discard(
    const CheckpointRef& checkpoint) const {
  const std::string& name = checkpoint.name;
  const auto files = FilesOf(name);
  if (absl::IsNotFound(files.status())) return absl::OkStatus();
  RETURN_IF_ERROR(files.status());
  if (HasManifest(*files)) {
    ASSIGN_OR_RETURN(const Manifest present, Read(name));
    if (present.id == checkpoint.id) return absl::OkStatus();
  }
  const bool is_shared =
      HasManifest(*files) ||
      std::ranges::any_of(*files, [&](const std::string& file) {
        return IsOfAnotherSave(file, checkpoint.id);
      });
  return is_shared ? RemoveStarting(name, file_names::Prefix(checkpoint.id))
                   : RemoveAll(name);
}

absl::Status CheckpointDirectory::Delete(const std::string& name) const {
  ASSIGN_OR_RETURN(const auto files, FilesOf(name));
  RETURN_IF_ERROR(CheckOwn(name, files));
  if (HasManifest(files)) {
    RETURN_IF_ERROR(CheckUnneeded(name));
    // First, so that a crash leaves nothing that looks complete.
    RETURN_IF_ERROR(store_->Remove({name, kManifest}));
    RETURN_IF_ERROR(store_->SyncFolder(name));
  }
  RETURN_IF_ERROR(RemoveAll(name));
  return store_->SyncFolder(name);
}

absl::StatusOr<VersionedBytes> CheckpointDirectory::ReadSmall(
    const BlobName& blob, FileKind kind, std::string* version) const {
  RETURN_IF_ERROR(CheckName(blob.folder, "checkpoint"));
  ASSIGN_OR_RETURN(auto stored, store_->Open(blob));
  if (version != nullptr) *version = stored->version();
  ASSIGN_OR_RETURN(
      FrameReader frames,
      FrameReader::Open(std::move(stored), store_->PathOf(blob), kind));
  return frames.OnlyPayload();
}

absl::StatusOr<Manifest> CheckpointDirectory::ReadManifest(
    const std::string& name, std::string* version) const {
  const std::string path = store_->PathOf({name, kManifest});
  const auto stored = ReadSmall({name, kManifest}, kManifestKind, version);
  if (stored.ok()) return Manifest::Decode(*stored, path);
  if (!absl::IsNotFound(stored.status())) return stored.status();
  RETURN_IF_ERROR(FilesOf(name).status());
  return absl::DataLossError(absl::StrCat(
      "checkpoint '", name, "' is incomplete: there is no ", path));
}

absl::Status CheckpointDirectory::WriteManifest(
    const CheckpointRef& checkpoint) const {
  const std::string& name = checkpoint.name;
  ASSIGN_OR_RETURN(const auto files, FilesOf(name));
  std::string version;
  std::optional<Manifest> present;
  if (HasManifest(files)) {
    ASSIGN_OR_RETURN(present, ReadManifest(name, &version));
    if (present->id == checkpoint.id) return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const Manifest manifest, MergeParts(checkpoint));
  RETURN_IF_ERROR(
      CheckHasAttachment(name, manifest, files, absl::StatusCode::kNotFound));
  if (present) {
    if (present->id != manifest.replaces) return Read(checkpoint).status();
    RETURN_IF_ERROR(CheckUnneeded(name));
  }
  // Another server may have renamed its part, and not yet synced that.
  RETURN_IF_ERROR(store_->SyncFolder(name));
  return store_->Put({name, kManifest},
                     SmallFile(kManifestKind, manifest.Encode()), version);
}

absl::StatusOr<uint64_t> CheckpointDirectory::ClearFor(const std::string& name,
                                                       bool overwrite) const {
  const auto files = FilesOf(name);
  if (!files.ok() && !absl::IsNotFound(files.status())) return files.status();
  if (files.ok() && overwrite) {
    RETURN_IF_ERROR(CheckOwn(name, *files));
    const absl::StatusOr<Manifest> old = Read(name);
    if (HasManifest(*files)) RETURN_IF_ERROR(CheckUnneeded(name));
    if (old.ok()) {
      RETURN_IF_ERROR(RemoveIf(name, [&](const std::string& file) {
        return file.ends_with(kUnfinishedSuffix) ||
               IsOfAnotherSave(file, old->id);
      }));
      store_->AbortUploads({name, ""}).IgnoreError();
      return old->id;
    }
    // What is incomplete or damaged is not worth keeping meanwhile.
    if (!absl::IsDataLoss(old.status())) return old.status();
  } else if (files.ok() &&
             (HasManifest(*files) || !std::ranges::all_of(*files, IsOurs))) {
    return absl::AlreadyExistsError(
        absl::StrCat("checkpoint '", name, "' exists, in ", store_->location(),
                     ": give another name, or overwrite it"));
  }
  if (files.ok()) RETURN_IF_ERROR(RemoveAll(name));
  RETURN_IF_ERROR(store_->MakeFolder(name));
  return 0;
}

absl::StatusOr<std::vector<std::string>> CheckpointDirectory::FilesOf(
    const std::string& name) const {
  RETURN_IF_ERROR(CheckName(name, "checkpoint"));
  auto files = store_->List(name);
  if (!absl::IsNotFound(files.status())) return files;
  return absl::NotFoundError(absl::StrCat("there is no checkpoint '", name,
                                          "' in ", store_->location()));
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
          "a table was renamed as the save began, so save again");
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
    const absl::Status base = CheckChain(table.base, sound);
    if (absl::IsFailedPrecondition(base)) return base;
    if (!base.ok())
      return absl::AbortedError(
          absl::StrCat("the increment's base has gone: ", base.message()));
  }
  return merged;
}

absl::Status CheckpointDirectory::CheckHasAttachment(
    const std::string& name, const Manifest& manifest,
    const std::vector<std::string>& files, absl::StatusCode otherwise) const {
  for (uint64_t piece = 0; piece < manifest.attached_pieces(); ++piece) {
    const std::string file = file_names::Attached(manifest.id, piece);
    if (!std::ranges::binary_search(files, file))
      return {otherwise, absl::StrCat(PathOf(name), "/", file, " is missing")};
  }
  return absl::OkStatus();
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
  return status;
}

absl::Status CheckpointDirectory::CheckOwn(
    const std::string& name, const std::vector<std::string>& files) const {
  if (const std::string real = RealName(name); real != name) {
    return absl::FailedPreconditionError(
        absl::StrCat(PathOf(name), " is a link to checkpoint '", real,
                     "': remove the link, or name that"));
  }
  const auto foreign = std::ranges::find_if_not(files, IsOurs);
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
  const absl::Status removed = RemoveIf(name, IsOurs);
  return removed.ok() || absl::IsNotFound(removed) ? store_->RemoveFolder(name)
                                                   : removed;
}

}  // namespace sherwood
