#include "storage/checkpoint/checkpoint_directory.h"

#include <algorithm>

#include "core/settings.h"
#include "core/status.h"

namespace sherwood {
namespace {

constexpr std::string_view kManifestName = "manifest";
constexpr std::string_view kPartPrefix = "sherwood-part-";

bool IsOurs(const std::string& file) {
  return file == kManifestName || file.starts_with(kPartPrefix) ||
         (file.starts_with(kManifestName) && file.ends_with(kUnfinishedSuffix));
}

bool HasManifest(const std::vector<std::string>& files) {
  return std::ranges::count(files, kManifestName) > 0;
}

std::string PartPrefix(uint64_t id) {
  return absl::StrCat(std::string(kPartPrefix), absl::Hex(id, absl::kZeroPad16),
                      "-");
}

std::string PartName(const CheckpointRef& checkpoint, uint32_t part) {
  return absl::StrCat(PartPrefix(checkpoint.id), part);
}

// It starts as a part's does, so it comes and goes with them.
std::string AttachedName(uint64_t id, uint64_t piece) {
  return absl::StrCat(PartPrefix(id), "attached-", piece);
}

// Finished or not.
auto IsPartOf(uint64_t id) {
  return [prefix = PartPrefix(id)](const std::string& file) {
    return file.starts_with(prefix);
  };
}

auto IsPartOfAnother(uint64_t id) {
  return [is_own = IsPartOf(id)](const std::string& file) {
    return file.starts_with(kPartPrefix) && !is_own(file);
  };
}

absl::Status IgnoreNotFound(const absl::Status& status) {
  return absl::IsNotFound(status) ? absl::OkStatus() : status;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> CheckpointDirectory::Names() const {
  auto listed = files_->List(path_);
  if (on_demand_ && absl::IsNotFound(listed.status())) listed.emplace();
  ASSIGN_OR_RETURN(std::vector<std::string> names, std::move(listed));
  std::erase_if(names, [&](const std::string& name) {
    const auto files = FilesOf(name);
    if (absl::IsNotFound(files.status()) ||
        absl::IsInvalidArgument(files.status()))
      return true;
    return files.ok() && !files->empty() &&
           std::ranges::none_of(*files, IsOurs);
  });
  return names;
}

absl::Status CheckpointDirectory::ForEach(Visit visit,
                                          const std::string& after) const {
  ASSIGN_OR_RETURN(const auto names, Names());
  for (const std::string& name : names) {
    if (name > after && !visit(name, Read(name))) break;
  }
  return absl::OkStatus();
}

absl::StatusOr<Manifest> CheckpointDirectory::Read(
    const std::string& name) const {
  ASSIGN_OR_RETURN(const auto files, FilesOf(name));
  const std::string path = ManifestPath(name);
  if (!HasManifest(files)) {
    return absl::DataLossError(absl::StrCat(
        "checkpoint '", name, "' is incomplete: there is no ", path));
  }
  ASSIGN_OR_RETURN(const auto bytes,
                   ReadSmallFile(*files_, path, kManifestKind));
  return Manifest::Decode(bytes, path);
}

absl::StatusOr<Manifest> CheckpointDirectory::Read(
    const CheckpointRef& checkpoint) const {
  ASSIGN_OR_RETURN(Manifest manifest, Read(checkpoint.name));
  if (manifest.id == checkpoint.id) return manifest;
  return absl::DataLossError(
      absl::StrCat(ManifestPath(checkpoint.name),
                   " is of another checkpoint with the same name"));
}

absl::StatusOr<Manifest> CheckpointDirectory::ReadBase(
    const CheckpointRef& checkpoint, const CheckpointRef& base) const {
  absl::StatusOr<Manifest> manifest = Read(base);
  if (manifest.ok()) return manifest;
  return absl::DataLossError(absl::StrCat("checkpoint '", checkpoint.name,
                                          "' builds on '", base.name,
                                          "': ", manifest.status().message()));
}

std::string CheckpointDirectory::RealName(const std::string& name) const {
  if (!CheckName(name).ok()) return name;
  const std::string path = files_->RealPath(PathOf(name));
  const std::string real = path.substr(path.rfind('/') + 1);
  const bool is_here = ParentOf(path) == files_->RealPath(path_);
  return is_here && CheckName(real).ok() ? real : name;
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
      if (!std::ranges::binary_search(files, PartName(next, part)))
        return absl::DataLossError(PartPath(next, part) + " is missing");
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

absl::StatusOr<uint64_t> CheckpointDirectory::Create(const std::string& name,
                                                     bool overwrite) const {
  if (on_demand_) RETURN_IF_ERROR(MakeDirectories(*files_, path_));
  const auto files = FilesOf(name);
  RETURN_IF_ERROR(IgnoreNotFound(files.status()));
  if (files.ok() && overwrite) {
    RETURN_IF_ERROR(CheckOwn(name, *files));
    const absl::StatusOr<Manifest> old = Read(name);
    if (HasManifest(*files)) RETURN_IF_ERROR(CheckUnneeded(name));
    if (old.ok()) {
      RETURN_IF_ERROR(RemoveIf(name, [&](const std::string& file) {
        return file.ends_with(kUnfinishedSuffix) ||
               IsPartOfAnother(old->id)(file);
      }));
      return old->id;
    }
    // What is incomplete or damaged is not worth keeping meanwhile.
    if (!absl::IsDataLoss(old.status())) return old.status();
  } else if (files.ok() &&
             (HasManifest(*files) || !std::ranges::all_of(*files, IsOurs))) {
    return absl::AlreadyExistsError(
        absl::StrCat("checkpoint '", name, "' exists, in ", path_,
                     ": give another name, or overwrite it"));
  }
  if (files.ok()) RETURN_IF_ERROR(RemoveAll(name));
  RETURN_IF_ERROR(files_->MakeDirectory(PathOf(name)));
  return 0;
}

absl::StatusOr<std::unique_ptr<RowsWriter>> CheckpointDirectory::CreatePart(
    const CheckpointRef& checkpoint, uint32_t part) const {
  ASSIGN_OR_RETURN(
      auto file,
      FrameWriter::Create(*files_, PartPath(checkpoint, part), kPartKind));
  return std::make_unique<RowsWriter>(std::move(file));
}

absl::StatusOr<RowsReader> CheckpointDirectory::OpenPart(
    const CheckpointRef& checkpoint, uint32_t part) const {
  return RowsReader::Open(*files_, PartPath(checkpoint, part), kPartKind);
}

std::string CheckpointDirectory::PartPath(const CheckpointRef& checkpoint,
                                          uint32_t part) const {
  return PathOf(checkpoint.name) + "/" + PartName(checkpoint, part);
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
  if (std::ranges::none_of(files, IsPartOf(checkpoint.id)))
    return absl::AbortedError("the save failed or was cancelled");
  return WriteSmallFile(
      *files_,
      PathOf(checkpoint.name) + "/" + AttachedName(checkpoint.id, piece),
      kAttachedKind, bytes);
}

absl::StatusOr<std::vector<std::byte>> CheckpointDirectory::ReadAttached(
    const std::string& name, const Manifest& manifest, uint64_t piece) const {
  if (piece >= manifest.attached_pieces())
    return Invalid("the attachment has no piece ", piece);
  const std::string path =
      PathOf(name) + "/" + AttachedName(manifest.id, piece);
  auto stored = ReadSmallFile(*files_, path, kAttachedKind);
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
  ASSIGN_OR_RETURN(const auto files, FilesOf(name));
  const absl::StatusOr<Manifest> present = Read(name);
  if (!present.ok() || present->id != checkpoint.id) {
    ASSIGN_OR_RETURN(const Manifest manifest, MergeParts(checkpoint));
    RETURN_IF_ERROR(
        CheckHasAttachment(name, manifest, files, absl::StatusCode::kNotFound));
    if (HasManifest(files)) {
      RETURN_IF_ERROR(present.status());
      if (present->id != manifest.replaces) return Read(checkpoint);
      RETURN_IF_ERROR(CheckUnneeded(name));
    }
    // Another server may have renamed its part, and not yet synced that.
    RETURN_IF_ERROR(files_->SyncDirectory(PathOf(name)));
    RETURN_IF_ERROR(WriteSmallFile(*files_, ManifestPath(name), kManifestKind,
                                   manifest.Encode()));
  }
  RETURN_IF_ERROR(files_->SyncDirectory(PathOf(name)));
  RETURN_IF_ERROR(files_->SyncDirectory(path_));
  ASSIGN_OR_RETURN(Manifest published, Read(checkpoint));
  // Any that are left go with the next overwrite, or a deletion.
  if (published.replaces != 0)
    RemoveIf(name, IsPartOf(published.replaces)).IgnoreError();
  return published;
}

absl::Status CheckpointDirectory::Discard(
    const CheckpointRef& checkpoint) const {
  const std::string& name = checkpoint.name;
  const auto files = FilesOf(name);
  if (!files.ok()) return IgnoreNotFound(files.status());
  if (HasManifest(*files)) {
    ASSIGN_OR_RETURN(const Manifest present, Read(name));
    if (present.id == checkpoint.id) return absl::OkStatus();
    return RemoveIf(name, IsPartOf(checkpoint.id));
  }
  return std::ranges::any_of(*files, IsPartOfAnother(checkpoint.id))
             ? absl::OkStatus()
             : RemoveAll(name);
}

absl::Status CheckpointDirectory::Delete(const std::string& name) const {
  ASSIGN_OR_RETURN(const auto files, FilesOf(name));
  RETURN_IF_ERROR(CheckOwn(name, files));
  if (HasManifest(files)) {
    RETURN_IF_ERROR(CheckUnneeded(name));
    // First, so that a crash leaves nothing that looks complete.
    RETURN_IF_ERROR(files_->Remove(ManifestPath(name)));
    RETURN_IF_ERROR(files_->SyncDirectory(PathOf(name)));
  }
  RETURN_IF_ERROR(RemoveAll(name));
  return files_->SyncDirectory(path_);
}

absl::StatusOr<std::vector<std::string>> CheckpointDirectory::FilesOf(
    const std::string& name) const {
  RETURN_IF_ERROR(CheckName(name, "checkpoint"));
  auto files = files_->List(PathOf(name));
  if (!absl::IsNotFound(files.status())) return files;
  return absl::NotFoundError(
      absl::StrCat("there is no checkpoint '", name, "' in ", path_));
}

absl::StatusOr<Manifest> CheckpointDirectory::MergeParts(
    const CheckpointRef& checkpoint) const {
  Manifest merged;
  for (uint32_t part = 0; part == 0 || part < merged.part_bytes.size();
       ++part) {
    const std::string path = PartPath(checkpoint, part);
    ASSIGN_OR_RETURN(const RowsReader reader, OpenPart(checkpoint, part));
    ASSIGN_OR_RETURN(const Manifest own,
                     Manifest::Decode(reader.summary(), path));
    if (part == 0) merged = own;
    if (own.id != checkpoint.id || own.owners != merged.owners ||
        own.part_bytes.size() != merged.part_bytes.size() ||
        own.RowBytesByTag() != merged.RowBytesByTag())
      return Damaged(path, "it is from another save");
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
    if (const absl::Status base = CheckChain(table.base, sound); !base.ok())
      return absl::AbortedError(
          absl::StrCat("the increment's base has gone: ", base.message()));
  }
  return merged;
}

absl::Status CheckpointDirectory::CheckHasAttachment(
    const std::string& name, const Manifest& manifest,
    const std::vector<std::string>& files, absl::StatusCode otherwise) const {
  for (uint64_t piece = 0; piece < manifest.attached_pieces(); ++piece) {
    const std::string file = AttachedName(manifest.id, piece);
    if (!std::ranges::binary_search(files, file))
      return {otherwise, absl::StrCat(PathOf(name), "/", file, " is missing")};
  }
  return absl::OkStatus();
}

absl::Status CheckpointDirectory::CheckUnneeded(const std::string& name) const {
  const absl::StatusOr<Manifest> doomed = Read(name);
  ASSIGN_OR_RETURN(const std::vector<std::string> names, Names());
  for (const std::string& other : names) {
    if (other == name) continue;
    const absl::StatusOr<Manifest> manifest = Read(other);
    // What is incomplete or damaged needs nothing, but a newer format might.
    if (absl::IsFailedPrecondition(manifest.status()) && doomed.ok())
      return Within("cannot tell if another checkpoint needs it",
                    manifest.status());
    const auto needs_it = [&](const Manifest::Table& table) {
      return table.base.name == name &&
             (!doomed.ok() || table.base.id == doomed->id);
    };
    if (manifest.ok() && std::ranges::any_of(manifest->tables, needs_it)) {
      return absl::FailedPreconditionError(
          absl::StrCat("checkpoint '", other, "' is an increment on '", name,
                       "': delete it first"));
    }
  }
  return absl::OkStatus();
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
    if (doomed(file))
      RETURN_IF_ERROR(
          IgnoreNotFound(files_->Remove(PathOf(name) + "/" + file)));
  }
  return absl::OkStatus();
}

absl::Status CheckpointDirectory::RemoveAll(const std::string& name) const {
  RETURN_IF_ERROR(RemoveIf(name, IsOurs));
  return IgnoreNotFound(files_->Remove(PathOf(name)));
}

}  // namespace sherwood
