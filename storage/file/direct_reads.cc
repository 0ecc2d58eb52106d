#include "storage/file/direct_reads.h"

#include <fcntl.h>
#include <linux/aio_abi.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstring>
#include <memory>
#include <vector>

#include "base/mutex.h"
#include "base/timed_condition.h"
#include "storage/file/file_system.h"

namespace sherwood {
namespace {

// A queue in the kernel, with a buffer of its own that reads land in. So a read
// that has been given up on can harm nothing. For one thread at a time.
class ReadQueue {
 public:
  // Returns null if the system refuses.
  static ReadQueue* Make() {
    aio_context_t context = 0;
    return syscall(SYS_io_setup, kDepth, &context) == 0 ? new ReadQueue(context)
                                                        : nullptr;
  }

  // Does as many of the reads as fit the queue, and returns the rest.
  std::span<DirectRead> ReadSome(std::span<DirectRead> reads) {
    // Reads that were given up on may still have the buffer.
    if (!Reap({}, std::chrono::seconds(0))) {
      for (DirectRead& read : reads) read.error = ETIMEDOUT;
      return {};
    }
    const size_t count = Prepare(reads);
    Submit(reads.first(count));
    Reap(reads, kDiskPatience);
    return reads.subspan(count);
  }

  bool is_stuck() const { return in_flight_ > 0; }

 private:
  static constexpr size_t kDepth = 512;

  explicit ReadQueue(aio_context_t context) : context_(context) {}

  size_t Prepare(std::span<DirectRead> reads) {
    size_t count = 0;
    for (size_t used = 0; count < std::min(reads.size(), kDepth); ++count) {
      DirectRead& read = reads[count];
      const auto round_up = [&](size_t bytes) {
        return (bytes + read.alignment - 1) / read.alignment * read.alignment;
      };
      const size_t skipped = read.offset % read.alignment;
      const size_t start = round_up(used);
      used = start + round_up(skipped + read.out.size());
      if (used > buffer_.size()) break;
      iocb& block = blocks_[count] = {};
      block.aio_data = count;
      block.aio_lio_opcode = IOCB_CMD_PREAD;
      block.aio_fildes = read.descriptor;
      block.aio_buf = reinterpret_cast<uintptr_t>(&buffer_[start]);
      block.aio_nbytes = used - start;
      block.aio_offset = static_cast<int64_t>(read.offset - skipped);
      pointers_[count] = &block;
      landings_[count] = &buffer_[start + skipped];
      read.error = ETIMEDOUT;
    }
    return count;
  }

  void Submit(std::span<DirectRead> reads) {
    for (size_t next = 0; next < reads.size();) {
      const int64_t taken = syscall(SYS_io_submit, context_,
                                    reads.size() - next, &pointers_[next]);
      if (taken > 0) {
        next += taken;
        in_flight_ += taken;
      } else {
        reads[next++].error = errno;
      }
    }
  }

  // Takes answers for `reads`, or drops them if there are none. Returns false
  // if answers stop coming.
  bool Reap(std::span<DirectRead> reads, std::chrono::seconds patience) {
    std::array<io_event, 128> events;
    while (in_flight_ > 0) {
      timespec timeout = {patience.count(), 0};
      const int64_t count = syscall(SYS_io_getevents, context_,
                                    std::min(in_flight_, events.size()),
                                    events.size(), events.data(), &timeout);
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) return false;
      in_flight_ -= count;
      for (const io_event& event :
           std::span(events).first(reads.empty() ? 0 : count))
        Land(event.res, landings_[event.data], reads[event.data]);
    }
    return true;
  }

  static void Land(int64_t result, const std::byte* landing, DirectRead& read) {
    if (result < 0) {
      read.error = static_cast<int>(-result);
    } else if (static_cast<size_t>(result) <
               read.offset % read.alignment + read.out.size()) {
      read.error = ENODATA;
    } else {
      read.error = 0;
      std::memcpy(read.out.data(), landing, read.out.size());
    }
  }

  alignas(kDiskBlockBytes) std::array<std::byte, 640 << 10> buffer_;
  std::array<iocb, kDepth> blocks_;
  std::array<iocb*, kDepth> pointers_;
  std::array<const std::byte*, kDepth> landings_;
  const aio_context_t context_;
  size_t in_flight_ = 0;
};

// A few queues keep any disk busy. They last as long as the process, since
// ending one waits for its reads.
class ReadQueues {
 public:
  static ReadQueues& Shared() {
    static auto* const queues = new ReadQueues();
    return *queues;
  }

  bool has_any() const { return !all_.empty(); }

  // Returns null if all have been busy for too long.
  ReadQueue* Take() {
    MutexLock lock(mutex_);
    if (!returned_.WaitUntil(lock, SteadyClock::now() + kDiskPatience,
                             /*stop=*/{},
                             [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
                               return !idle_.empty();
                             }))
      return nullptr;
    ReadQueue* const queue = idle_.back();
    idle_.pop_back();
    return queue;
  }

  void Return(ReadQueue* queue) {
    const MutexLock lock(mutex_);
    idle_.insert(queue->is_stuck() ? idle_.begin() : idle_.end(), queue);
    returned_.NotifyOne();
  }

 private:
  ReadQueues() {
    for (int left = 4; left > 0; --left) {
      if (ReadQueue* queue = ReadQueue::Make()) all_.push_back(queue);
    }
    idle_ = all_;
  }

  std::vector<ReadQueue*> all_;
  Mutex mutex_;
  TimedCondition returned_;
  std::vector<ReadQueue*> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

bool CanReadDirectly() { return ReadQueues::Shared().has_any(); }

// Linux reports a file's alignment from version 6.1 on. The headers that we are
// built with may be older than the kernel, so this spells out that part of its
// interface: STATX_DIOALIGN, stx_dio_mem_align and stx_dio_offset_align.
uint32_t DirectAlignmentOf(int descriptor) {
  constexpr unsigned kAskForAlignments = 0x2000;
  constexpr size_t kOfMemory = 0x98 / 4, kOfOffsets = 0x9c / 4;
  struct statx info = {};
  if (statx(descriptor, "", AT_EMPTY_PATH, kAskForAlignments, &info) != 0)
    return kDiskBlockBytes;
  const auto words = std::bit_cast<std::array<uint32_t, 64>>(info);
  if (words[kOfOffsets] == 0) return kDiskBlockBytes;
  return std::min<uint32_t>(std::max(words[kOfOffsets], words[kOfMemory]),
                            kDiskBlockBytes);
}

void ReadDirectly(std::span<DirectRead> reads) {
  if (reads.empty()) return;
  ReadQueue* const queue = ReadQueues::Shared().Take();
  if (queue == nullptr) {
    for (DirectRead& read : reads) read.error = ETIMEDOUT;
    return;
  }
  while (!reads.empty()) reads = queue->ReadSome(reads);
  ReadQueues::Shared().Return(queue);
}

}  // namespace sherwood
