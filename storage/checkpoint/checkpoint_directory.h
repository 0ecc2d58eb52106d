#pragma once

#include <set>
#include <string>
#include <vector>

#include "storage/blob/file_store.h"
#include "storage/checkpoint/manifest.h"
#include "storage/checkpoint/rows_file.h"

namespace sherwood {

// One server's file in a checkpoint.
struct PartRef {
  CheckpointRef checkpoint;
  uint32_t number;
  uint64_t fold_id = 0;  // The manifest's `fold_id`.
};

// The place that a cluster's servers share, with a folder in it for each
// checkpoint. Such a folder has a *note*
//
// It holds no state, so it is cheap to copy and thread-safe.
class CheckpointDirectory {
 public:
  explicit CheckpointDirectory(std::shared_ptr<BlobStore> store)
      : store_(std::move(store)) {}
  CheckpointDirectory(FileSystem& files, std::string path,
                      bool on_demand = false)
      : store_(FileStore(files, std::move(path), on_demand)) {}

  BlobStore& store() const { return *store_; }

  // Visits each checkpoint whose name sorts after `after`, complete or not, in
  // order, for as long as `visit` returns true.
  using Visit = absl::FunctionRef<bool(const std::string& name,
                                       absl::StatusOr<Manifest>)>;
  absl::Status ForEach(Visit visit, const std::string& after = "") const;

  // Reads a manifest. Fails with NOT_FOUND if there is no such checkpoint, and
  // DATA_LOSS if it is incomplete.
  absl::StatusOr<Manifest> Read(const std::string& name) const;
  // This overload also fails if another checkpoint has taken the name.
  absl::StatusOr<Manifest> Read(const CheckpointRef& checkpoint) const;
  // Reads a base's manifest. A missing base is DATA_LOSS for the checkpoint
  // that builds on it.
  absl::StatusOr<Manifest> ReadBase(const CheckpointRef& checkpoint,
                                    const CheckpointRef& base) const;

  // The checkpoint's own name, if this one is a link to it.
  std::string RealName(const std::string& name) const;

  // Fails if a manifest or a part is missing from the checkpoint, or from any
  // that it builds on. It skips the checkpoints in `sound`, and adds those that
  // pass.
  absl::Status CheckChain(const CheckpointRef& checkpoint,
                          std::set<CheckpointRef>& sound) const;

  // Begins a save, and clears away what a failed one left under the name. Fails
  // with ALREADY_EXISTS if anything else has the name, unless that is a
  // checkpoint to `overwrite`. Returns the id of the overwritten checkpoint, or
  // 0. That checkpoint stays complete until the new one is published.
  absl::StatusOr<uint64_t> Create(const CheckpointRef& checkpoint,
                                  bool overwrite, Bytes note) const;
  // The id of a save under this name that has begun, and has been neither
  // published nor discarded; or 0.
  absl::StatusOr<uint64_t> Begun(const std::string& name) const;
  // Reads the note of a save that is under way. Any other is NOT_FOUND.
  absl::StatusOr<VersionedBytes> ReadNote(
      const CheckpointRef& checkpoint) const;

  absl::StatusOr<std::unique_ptr<RowsWriter>> CreatePart(
      const PartRef& part, uint64_t about_bytes) const;
  absl::StatusOr<RowsReader> OpenPart(const PartRef& part) const;
  std::string PartPath(const PartRef& part) const;

  // A checkpoint's *attachment* is its user's own bytes, in a file for each
  // piece. They are written once the save has begun, in any order or again.
  absl::Status WriteAttached(const CheckpointRef& checkpoint, uint64_t piece,
                             Bytes bytes) const;
  absl::StatusOr<std::vector<std::byte>> ReadAttached(const std::string& name,
                                                      const Manifest& manifest,
                                                      uint64_t piece) const;

  // Writes the manifest, or fails with NOT_FOUND if a part or a piece is
  // missing. Any number of servers may do it, at once or again.
  absl::StatusOr<Manifest> Publish(const CheckpointRef& checkpoint) const;

  // Replaces an increment's manifest with the one that folding it has made.
  absl::Status PublishFolded(const std::string& name,
                             const Manifest& folded) const;
  // Removes a fold's parts, unless they have been published.
  absl::Status DiscardFolded(const CheckpointRef& checkpoint,
                             uint64_t fold_id) const;

  // Removes a save's files. If they are all there, another server may already
  // be publishing them, so this publishes the save instead.
  absl::Status Discard(const CheckpointRef& checkpoint) const;

  // Fails with FAILED_PRECONDITION if the checkpoint is pinned, or an increment
  // needs it.
  absl::Status Delete(const std::string& name) const;

  // The directory's followers serve its *pinned* checkpoint, in place of the
  // newest. Pinned's id is 0 if there is none. Pin refuses one that lacks a
  // file or a base.
  absl::StatusOr<CheckpointRef> Pinned() const;
  absl::Status Pin(const CheckpointRef& checkpoint) const;
  absl::Status Unpin() const;

 private:
  std::string PathOf(const std::string& name) const {
    return store_->location() + "/" + name;
  }
  // Both readers store the blob's version in `version`, unless that is null.
  absl::StatusOr<VersionedBytes> ReadSmall(
      const BlobName& blob, FileKind kind,
      std::string* version = nullptr) const;
  absl::StatusOr<Manifest> ReadManifest(const std::string& name,
                                        std::string* version) const;
  absl::StatusOr<Manifest> Publish(const CheckpointRef& checkpoint,
                                   bool needs_note) const;
  absl::Status WriteManifest(const CheckpointRef& checkpoint,
                             bool needs_note) const;
  absl::StatusOr<uint64_t> ClearFor(const std::string& name,
                                    bool overwrite) const;
  absl::StatusOr<std::vector<std::string>> FilesOf(
      const std::string& name) const;
  absl::StatusOr<Manifest> MergeParts(const CheckpointRef& checkpoint) const;
  absl::Status CheckHasAttachment(const std::string& name,
                                  const Manifest& manifest,
                                  const std::vector<std::string>& files,
                                  absl::StatusCode otherwise) const;
  absl::Status CheckUnneeded(const std::string& name) const;
  absl::Status CheckUnpinned(const std::string& name) const;
  absl::Status WritePin(const CheckpointRef& checkpoint) const;
  absl::Status RemoveManifest(const std::string& name) const;
  absl::Status CheckOwn(const std::string& name,
                        const std::vector<std::string>& files) const;
  absl::Status RemoveIf(
      const std::string& name,
      absl::FunctionRef<bool(const std::string& file)> doomed) const;
  absl::Status RemoveStarting(const std::string& name,
                              const std::string& prefix) const;
  absl::Status RemoveAll(const std::string& name) const;

  std::shared_ptr<BlobStore> store_;
};

}  // namespace sherwood
