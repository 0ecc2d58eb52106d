#pragma once

#include "core/status.h"
#include "tests/simulation/scheduler.h"
#include "tests/support/memory_file_system.h"

namespace sherwood::simulation {

// A MemoryFileSystem whose changes take time, and can hang.
class Disk final : public FileSystem {
 public:
  // Each Hang is ended by one Thaw.
  void Hang() { ++hangs_; }
  void Thaw() {
    --hangs_;
    Wake(this);
  }

  MemoryFileSystem& contents() { return files_; }

  absl::StatusOr<std::unique_ptr<File>> Open(const std::string& path,
                                             Mode mode) override {
    if (mode != kRead) Work();
    ASSIGN_OR_RETURN(std::unique_ptr<File> file, files_.Open(path, mode));
    return std::make_unique<SlowFile>(*this, std::move(file));
  }
  absl::Status Rename(const std::string& from, const std::string& to) override {
    return Work().Rename(from, to);
  }
  absl::Status Remove(const std::string& path) override {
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

 private:
  static constexpr Duration kLongestSync = std::chrono::milliseconds(4);

  class SlowFile final : public File {
   public:
    SlowFile(Disk& disk, std::unique_ptr<File> file)
        : disk_(disk), file_(std::move(file)) {}

    absl::StatusOr<uint64_t> Size() const override { return file_->Size(); }
    absl::Status Read(uint64_t offset,
                      std::span<std::byte> out) const override {
      return file_->Read(offset, out);
    }
    absl::Status Write(uint64_t offset, Bytes bytes) override {
      disk_.Work();
      return file_->Write(offset, bytes);
    }
    absl::Status Truncate(uint64_t size) override {
      disk_.Work();
      return file_->Truncate(size);
    }
    absl::Status Sync() override {
      disk_.Work(kLongestSync);
      return file_->Sync();
    }
    // A process that is killed would never unlock it.
    absl::Status Lock() override { return absl::OkStatus(); }
    bool IsInPlace() const override { return file_->IsInPlace(); }

   private:
    Disk& disk_;
    const std::unique_ptr<File> file_;
  };

  FileSystem& Work(Duration longest = std::chrono::microseconds(50)) {
    SleepFor(Between({}, longest));
    while (hangs_ > 0) Wait(this);
    return files_;
  }

  MemoryFileSystem files_{Random()};
  int hangs_ = 0;
};

}  // namespace sherwood::simulation
