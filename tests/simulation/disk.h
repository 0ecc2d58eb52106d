#pragma once

#include <list>

#include "base/status.h"
#include "tests/simulation/scheduler.h"
#include "tests/support/memory_file_system.h"

namespace sherwood::simulation {

// A MemoryFileSystem whose changes, and reads of cold rows, take time and can
// hang.
class Disk final : public FileSystem {
 public:
  enum Change : uint8_t { kWrite, kSync, kRename, kRemove };

  // Returns once such a change to a path with this prefix is about to be made,
  // or at the deadline.
  void Await(Change change, const std::string& prefix, Duration deadline) {
    const auto awaited = awaited_.insert(awaited_.end(), {change, prefix});
    Wait(&*awaited, deadline);
    awaited_.erase(awaited);
  }

  // Each Hang is ended by one Thaw.
  void Hang() { ++hangs_; }
  void Thaw() {
    --hangs_;
    Wake(this);
  }

  void HangReads(bool hang) {
    reads_hang_ = hang;
    Wake(this);
  }

  MemoryFileSystem& contents() { return files_; }

  absl::StatusOr<std::unique_ptr<File>> Open(const std::string& path,
                                             Mode mode) override {
    if (mode != kRead) Work();
    ASSIGN_OR_RETURN(std::unique_ptr<File> file, files_.Open(path, mode));
    return std::make_unique<SlowFile>(*this, path, std::move(file));
  }
  absl::Status Rename(const std::string& from, const std::string& to) override {
    Announce(kRename, to);
    return Work().Rename(from, to);
  }
  absl::Status Remove(const std::string& path) override {
    Announce(kRemove, path);
    return Work().Remove(path);
  }
  absl::Status MakeDirectory(const std::string& path) override {
    return Work().MakeDirectory(path);
  }
  absl::Status SyncDirectory(const std::string& path) override {
    return Work(kLongestSync).SyncDirectory(path);
  }
  absl::StatusOr<std::vector<std::string>> List(
      const std::string& path) override {
    return files_.List(path);
  }
  std::string RealPath(const std::string& path) override { return path; }
  uint64_t FreeBytes(const std::string& path) override {
    return files_.FreeBytes(path);
  }
  void ReadTogether(std::span<ReadOrder> orders) override {
    const Duration deadline = Elapsed() + kDiskPatience;
    SleepFor(Between({}, OneIn(20) ? kSlowestRead : kLongestSync / 10));
    const auto is_hung = [&] { return hangs_ > 0 || reads_hang_; };
    while (is_hung() && Wait(this, deadline)) {
    }
    if (!is_hung()) return FileSystem::ReadTogether(orders);
    for (ReadOrder& order : orders)
      order.status = absl::UnavailableError("the disk has not answered");
  }

 private:
  // It is long enough for the row to be cleaned or promoted meanwhile.
  static constexpr Duration kSlowestRead = std::chrono::milliseconds(60);
  static constexpr Duration kLongestSync = std::chrono::milliseconds(4);

  class SlowFile final : public File {
   public:
    SlowFile(Disk& disk, std::string path, std::unique_ptr<File> file)
        : disk_(disk), path_(std::move(path)), file_(std::move(file)) {}

    absl::StatusOr<uint64_t> Size() const override { return file_->Size(); }
    absl::Status Read(uint64_t offset,
                      std::span<std::byte> out) const override {
      return file_->Read(offset, out);
    }
    absl::Status Write(uint64_t offset, Bytes bytes) override {
      disk_.Announce(kWrite, path_);
      disk_.Work();
      return file_->Write(offset, bytes);
    }
    absl::Status Truncate(uint64_t size) override {
      disk_.Work();
      return file_->Truncate(size);
    }
    absl::Status Sync() override {
      disk_.Announce(kSync, path_);
      disk_.Work(kLongestSync);
      return file_->Sync();
    }
    // A process that is killed would never unlock it.
    absl::Status Lock() override { return absl::OkStatus(); }
    bool IsInPlace() const override { return file_->IsInPlace(); }

   private:
    Disk& disk_;
    const std::string path_;
    const std::unique_ptr<File> file_;
  };

  void Announce(Change change, const std::string& path) const {
    for (const auto& awaited : awaited_) {
      if (awaited.first == change && path.starts_with(awaited.second))
        Wake(&awaited);
    }
  }

  FileSystem& Work(Duration longest = std::chrono::microseconds(50)) {
    SleepFor(Between({}, longest));
    while (hangs_ > 0) Wait(this);
    return files_;
  }

  MemoryFileSystem files_{Random()};
  int hangs_ = 0;
  bool reads_hang_ = false;
  std::list<std::pair<Change, std::string>> awaited_;
};

}  // namespace sherwood::simulation
