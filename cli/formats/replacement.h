#pragma once

#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"

namespace sherwood::formats {

// A file that takes its name only when it is complete. Until then it lies in a
// private folder beside that name, which is removed with this object.
class Replacement {
 public:
  static absl::StatusOr<std::unique_ptr<Replacement>> Create(
      const std::string& path);

  // Syncs files that belong together, and gives them their names. No crash
  // leaves a new one beside an old one.
  static absl::Status Publish(std::span<Replacement* const> files);

  // From now on Ctrl-C, SIGTERM and SIGHUP remove the folders before they end
  // the process. They wait for a Publish that has begun to rename.
  static void CleanUpOnSignals();

  Replacement(std::string path, std::string target);
  Replacement(const Replacement&) = delete;
  ~Replacement();

  const std::string& path() const { return path_; }
  // Returns the path to write to. Scratch files may be put beside it.
  std::string draft() const { return folder_ + "/draft"; }

  // Returns the error in errno, unless a system call has `succeeded`.
  absl::Status Check(bool succeeded) const;

 private:
  absl::Status Sync() const;

  const std::string path_;
  const std::string target_;  // What `path_` is, or links to.
  const std::string folder_;
};

}  // namespace sherwood::formats
