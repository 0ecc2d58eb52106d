// Finding and opening what a CheckpointDirectory holds.

#include "storage/checkpoint/checkpoint_directory.h"

#include <algorithm>

#include "base/status.h"
#include "core/settings.h"
#include "storage/checkpoint/file_names.h"

namespace sherwood {
namespace {

BlobName BlobOf(const PartRef& part) {
  return {part.checkpoint.name,
          file_names::Part(part.checkpoint.id, part.number, part.fold_id)};
}

}  // namespace

absl::Status CheckpointDirectory::ForEach(Visit visit,
                                          const std::string& after) const {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, store_->Folders());
  const auto is_foreign = [&](const std::string& name) {
    const auto files = FilesOf(name);
    return absl::IsNotFound(files.status()) ||
           (files.ok() && !files->empty() &&
            std::ranges::none_of(*files, file_names::IsOurs));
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
      absl::StrCat(store_->PathOf({checkpoint.name, file_names::kManifest}),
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
          file_names::Part(next.id, part, manifest.fold_id);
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

absl::StatusOr<std::unique_ptr<RowsWriter>> CheckpointDirectory::CreatePart(
    const PartRef& part, uint64_t about_bytes) const {
  ASSIGN_OR_RETURN(auto blob, store_->Create(BlobOf(part), about_bytes));
  return std::make_unique<RowsWriter>(std::move(blob), kPartKind,
                                      /*has_index=*/true);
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
  const std::string path = store_->PathOf({name, file_names::kManifest});
  const auto stored =
      ReadSmall({name, file_names::kManifest}, kManifestKind, version);
  if (stored.ok()) return Manifest::Decode(*stored, path);
  if (!absl::IsNotFound(stored.status())) return stored.status();
  RETURN_IF_ERROR(FilesOf(name).status());
  return absl::DataLossError(absl::StrCat(
      "checkpoint '", name, "' is incomplete: there is no ", path));
}

absl::StatusOr<std::vector<std::string>> CheckpointDirectory::FilesOf(
    const std::string& name) const {
  RETURN_IF_ERROR(CheckName(name, "checkpoint"));
  auto files = store_->List(name);
  if (!absl::IsNotFound(files.status())) return files;
  return absl::NotFoundError(absl::StrCat("there is no checkpoint '", name,
                                          "' in ", store_->location()));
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

}  // namespace sherwood
