#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <string>
#include <vector>

#include "storage/file/file_system.h"

namespace sherwood {

// A disk that can fail any step, tear writes, fill up, hang and lose power.
// Paths start at "/".
class MemoryFileSystem final : public FileSystem {
 public:
  enum Fault : uint8_t {
    kOnce,    // The step fails, and later ones work.
    kForGood  // So does every later step, as if the process had died there.
  };

  explicit MemoryFileSystem(uint64_t seed = 1);

  // Counts steps that change something, from now. A write that fails leaves a
  // random part of its bytes.
  void FailStep(int step, Fault fault);
  // Ends the fault, and returns whether it had struck.
  bool Mend();
  // Of what has not been synced, a random part is lost. With `holes`, even from
  // the middle of a file.
  void LosePower(bool holes);

  // Makes the disk as large as what it has and this much more.
  void LeaveFree(uint64_t bytes);
  // Writes to files whose paths start so wait, until it is given "".
  void Hang(const std::string& prefix);
  // The same for reads.
  void HangReads(const std::string& prefix);
  // Whether a loss of power would leave the file as it is.
  bool IsSynced(const std::string& path);

  // These two bypass faults, and are durable at once.
  std::vector<std::byte> Contents(const std::string& path);
  void Set(const std::string& path, Bytes bytes);

  absl::StatusOr<std::unique_ptr<File>> Open(const std::string& path,
                                             Mode mode) override;
  absl::Status Rename(const std::string& from, const std::string& to) override;
  absl::Status Remove(const std::string& path) override;
  absl::Status MakeDirectory(const std::string& path) override;
  absl::Status SyncDirectory(const std::string& path) override;
  absl::StatusOr<std::vector<std::string>> List(
      const std::string& path) override;
  std::string RealPath(const std::string& path) override { return path; }
  uint64_t FreeBytes(const std::string&) override;

 private:
  class OpenFile;
  struct Node {
    bool is_directory = false;
    bool locked = false;
    std::vector<std::byte> bytes, synced;
  };
  using Names = std::map<std::string, std::shared_ptr<Node>>;

  absl::Status Step(const std::string& path);
  absl::Status CheckExists(const std::string& path) const;
  uint64_t UsedBytes() const;

  std::mutex mutex_;
  std::condition_variable unhung_;
  std::string hung_;
  std::string reads_hung_;
  uint64_t capacity_bytes_ = uint64_t{1} << 50;
  std::mt19937_64 random_;
  Names names_, synced_names_;
  int steps_left_ = -1;
  Fault fault_ = kOnce;
  bool struck_ = false;
};

}  // namespace sherwood
