#include "tests/support/memory_file_system.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace sherwood {
namespace {

absl::Status DiskFull(const std::string& path) {
  return absl::ResourceExhaustedError("cannot change " + path +
                                      ": the disk is full");
}

}  // namespace

class MemoryFileSystem::OpenFile final : public File {
 public:
  OpenFile(MemoryFileSystem& files, std::string path,
           std::shared_ptr<Node> node)
      : files_(files), path_(std::move(path)), node_(std::move(node)) {}
  ~OpenFile() override {
    const std::lock_guard lock(files_.mutex_);
    if (holds_lock_) node_->locked = false;
  }

  absl::StatusOr<uint64_t> Size() const override {
    const std::lock_guard lock(files_.mutex_);
    return node_->bytes.size();
  }

  absl::Status Read(uint64_t offset, std::span<std::byte> out) const override {
    std::unique_lock lock(files_.mutex_);
    files_.unhung_.wait(lock, [&] {
      return files_.reads_hung_.empty() ||
             !path_.starts_with(files_.reads_hung_);
    });
    if (offset + out.size() > node_->bytes.size())
      return absl::DataLossError(path_ + " has shrunk");
    std::copy_n(node_->bytes.data() + offset, out.size(), out.data());
    return absl::OkStatus();
  }

  absl::Status Write(uint64_t offset, Bytes bytes) override {
    std::unique_lock lock(files_.mutex_);
    files_.unhung_.wait(lock, [&] {
      return files_.hung_.empty() || !path_.starts_with(files_.hung_);
    });
    const bool dead = files_.struck_ && files_.fault_ == kForGood;
    absl::Status status = files_.Step(path_);
    if (dead) return status;
    if (!status.ok())
      bytes = bytes.first(files_.random_() % (bytes.size() + 1));
    const uint64_t room = files_.capacity_bytes_ - files_.UsedBytes() +
                          node_->bytes.size() - offset;
    if (bytes.size() > room) {
      bytes = bytes.first(room);
      status = DiskFull(path_);
    }
    node_->bytes.resize(std::max(node_->bytes.size(), offset + bytes.size()));
    std::copy_n(bytes.data(), bytes.size(), node_->bytes.data() + offset);
    return status;
  }

  absl::Status Truncate(uint64_t size) override {
    const std::lock_guard lock(files_.mutex_);
    RETURN_IF_ERROR(files_.Step(path_));
    node_->bytes.resize(size);
    return absl::OkStatus();
  }

  absl::Status Sync() override {
    const std::lock_guard lock(files_.mutex_);
    RETURN_IF_ERROR(files_.Step(path_));
    node_->synced = node_->bytes;
    return absl::OkStatus();
  }

  absl::Status Lock() override {
    const std::lock_guard lock(files_.mutex_);
    if (node_->locked) return absl::UnavailableError("locked");
    holds_lock_ = node_->locked = true;
    return absl::OkStatus();
  }

  // A file that has been renamed still has a name.
  bool IsInPlace() const override {
    const std::lock_guard lock(files_.mutex_);
    return std::ranges::any_of(files_.names_, [&](const auto& entry) {
      return entry.second == node_;
    });
  }

 private:
  MemoryFileSystem& files_;
  const std::string path_;
  const std::shared_ptr<Node> node_;
  bool holds_lock_ = false;
};

MemoryFileSystem::MemoryFileSystem(uint64_t seed) : random_(seed) {
  names_["/"] = synced_names_["/"] =
      std::make_shared<Node>(Node{.is_directory = true});
}

void MemoryFileSystem::FailStep(int step, Fault fault) {
  const std::lock_guard lock(mutex_);
  steps_left_ = step;
  fault_ = fault;
}

void MemoryFileSystem::HangReads(const std::string& prefix) {
  const std::lock_guard lock(mutex_);
  reads_hung_ = prefix;
  unhung_.notify_all();
}

bool MemoryFileSystem::Mend() {
  const std::lock_guard lock(mutex_);
  steps_left_ = -1;
  return std::exchange(struck_, false);
}

void MemoryFileSystem::LosePower(bool holes) {
  const std::lock_guard lock(mutex_);
  for (const auto& [path, node] : names_) {
    if (random_() % 2 == 0) synced_names_[path] = node;
  }
  names_.clear();
  for (const auto& [path, node] : synced_names_) {
    if (path != "/" && !names_.contains(ParentOf(path))) continue;
    names_[path] = node;
    std::vector<std::byte>& bytes = node->bytes;
    const size_t safe =
        std::ranges::mismatch(bytes, node->synced).in1 - bytes.begin();
    const auto any_unsynced = [&] {
      return safe + random_() % (bytes.size() - safe + 1);
    };
    bytes.resize(any_unsynced());
    if (holes)
      std::fill(bytes.data() + safe, bytes.data() + any_unsynced(),
                std::byte());
    if (bytes.size() < node->synced.size()) bytes = node->synced;
    node->synced = bytes;
  }
  synced_names_ = names_;
}

void MemoryFileSystem::LeaveFree(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  capacity_bytes_ = UsedBytes() + bytes;
}

void MemoryFileSystem::Hang(const std::string& prefix) {
  const std::lock_guard lock(mutex_);
  hung_ = prefix;
  unhung_.notify_all();
}

bool MemoryFileSystem::IsSynced(const std::string& path) {
  const std::lock_guard lock(mutex_);
  return names_.at(path)->bytes == names_.at(path)->synced;
}

std::vector<std::byte> MemoryFileSystem::Contents(const std::string& path) {
  const std::lock_guard lock(mutex_);
  return names_.at(path)->bytes;
}

void MemoryFileSystem::Set(const std::string& path, Bytes bytes) {
  const std::lock_guard lock(mutex_);
  const std::vector copy(bytes.begin(), bytes.end());
  names_[path] = synced_names_[path] =
      std::make_shared<Node>(Node{.bytes = copy, .synced = copy});
}

absl::StatusOr<std::unique_ptr<File>> MemoryFileSystem::Open(
    const std::string& path, Mode mode) {
  const std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(CheckExists(mode == kCreate ? ParentOf(path) : path));
  if (mode == kCreate) {
    RETURN_IF_ERROR(Step(path));
    names_.try_emplace(path, std::make_shared<Node>())
        .first->second->bytes.clear();
  }
  return std::make_unique<OpenFile>(*this, path, names_[path]);
}

absl::Status MemoryFileSystem::Rename(const std::string& from,
                                      const std::string& to) {
  const std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(CheckExists(from));
  RETURN_IF_ERROR(Step(from));
  names_[to] = names_.extract(from).mapped();
  return absl::OkStatus();
}

absl::Status MemoryFileSystem::Remove(const std::string& path) {
  const std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(CheckExists(path));
  if (std::ranges::any_of(names_, [&](const auto& entry) {
        return ParentOf(entry.first) == path;
      }))
    return absl::FailedPreconditionError(path + " is not empty");
  RETURN_IF_ERROR(Step(path));
  names_.erase(path);
  return absl::OkStatus();
}

absl::Status MemoryFileSystem::MakeDirectory(const std::string& path) {
  const std::lock_guard lock(mutex_);
  if (names_.contains(path)) return absl::AlreadyExistsError(path);
  RETURN_IF_ERROR(CheckExists(ParentOf(path)));
  RETURN_IF_ERROR(Step(path));
  names_[path] = std::make_shared<Node>(Node{.is_directory = true});
  return absl::OkStatus();
}

absl::Status MemoryFileSystem::SyncDirectory(const std::string& path) {
  const std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(CheckExists(path));
  RETURN_IF_ERROR(Step(path));
  const auto within = [&](const auto& entry) {
    return ParentOf(entry.first) == path && entry.first != "/";
  };
  std::erase_if(synced_names_, within);
  std::ranges::copy_if(
      names_, std::inserter(synced_names_, synced_names_.end()), within);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> MemoryFileSystem::List(
    const std::string& path) {
  const std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(CheckExists(path));
  std::vector<std::string> names;
  for (const auto& [name, node] : names_) {
    if (ParentOf(name) == path && name != "/")
      names.push_back(name.substr(name.rfind('/') + 1));
  }
  return names;
}

absl::Status MemoryFileSystem::Step(const std::string& path) {
  const bool strikes = steps_left_ == 0;
  if (steps_left_ >= 0) --steps_left_;
  struck_ |= strikes;
  if (!strikes && !(struck_ && fault_ == kForGood)) return absl::OkStatus();
  return DiskFull(path);
}

uint64_t MemoryFileSystem::FreeBytes(const std::string&) {
  const std::lock_guard lock(mutex_);
  return capacity_bytes_ - UsedBytes();
}

uint64_t MemoryFileSystem::UsedBytes() const {
  uint64_t bytes = 0;
  for (const auto& [path, node] : names_) bytes += node->bytes.size();
  return std::min(bytes, capacity_bytes_);
}

absl::Status MemoryFileSystem::CheckExists(const std::string& path) const {
  return names_.contains(path) ? absl::OkStatus()
                               : absl::NotFoundError("cannot open " + path);
}

}  // namespace sherwood
