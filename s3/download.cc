#include "s3/download.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>
#include <thread>

#include "absl/strings/numbers.h"
#include "base/pooled_array.h"
#include "base/status.h"

namespace sherwood::s3 {
namespace {

constexpr uint64_t kTailBytes = 64 << 10;
constexpr uint64_t kMinRequestBytes = 4 << 10;
constexpr uint64_t kMaxRequestBytes = 8 << 20;
// Reading through a gap of this size costs less than another request.
constexpr uint64_t kMaxGapBytes = 128 << 10;

// A reader may always have one request in flight, and has more while the whole
// process has few.
constexpr size_t kMostAhead = 6;
constexpr size_t kMostAheadInProcess = 8;
constinit std::atomic<size_t> fetches_in_process = 0;

uint64_t EndOf(const ByteRange& range) { return range.offset + range.size; }

bool Holds(const ByteRange& range, uint64_t offset) {
  return offset >= range.offset && offset < EndOf(range);
}

// The requests that cover the ranges, as far as those lie in the object.
std::deque<ByteRange> RequestsFor(std::span<const ByteRange> ranges,
                                  uint64_t object_bytes) {
  std::deque<ByteRange> requests;
  for (const ByteRange& range : ranges) {
    uint64_t offset = std::min(range.offset, object_bytes);
    const uint64_t end = offset + std::min(range.size, object_bytes - offset);
    while (offset < end) {
      if (requests.empty() || offset - EndOf(requests.back()) > kMaxGapBytes ||
          offset - requests.back().offset >= kMaxRequestBytes)
        requests.push_back({offset, 0});
      ByteRange& last = requests.back();
      last.size = std::min(end - last.offset, kMaxRequestBytes);
      offset = EndOf(last);
    }
  }
  return requests;
}

// Some of an object's bytes, in memory.
struct Piece {
  Piece() = default;
  explicit Piece(ByteRange range) : range(range), bytes(range.size) {}

  ByteRange range = {};
  PooledArray<std::byte> bytes;
};

// A piece that is on its way. Destroying it stops the request.
struct Fetch {
  explicit Fetch(ByteRange range) : piece(range) { ++fetches_in_process; }
  ~Fetch() { --fetches_in_process; }

  Piece piece;
  absl::Status status;
  std::jthread thread;
};

class Download final : public BlobReader {
 public:
  Download(std::shared_ptr<Bucket> bucket, std::string key)
      : bucket_(std::move(bucket)), key_(std::move(key)) {}

  absl::Status Open() {
    tail_ = Piece({0, kTailBytes});
    Request request = Get(absl::StrCat("-", kTailBytes), tail_);
    absl::StatusOr<Reply> reply = bucket_->Send(request);
    if (absl::IsOutOfRange(reply.status())) {  // An empty object has no range.
      request.headers.clear();
      reply = bucket_->Send(request);
    }
    RETURN_IF_ERROR(reply.status());
    etag_ = reply->header("etag");
    size_ = reply->received;
    const std::string range = reply->header("content-range");
    if (etag_.empty() ||
        (reply->status == 206 &&
         !absl::SimpleAtoi(range.substr(range.find('/') + 1), &size_)))
      return bucket_->Failure(request, "the reply has no ETag or no size");
    const uint64_t bytes = std::min(size_, kTailBytes);
    tail_.range = {size_ - bytes, bytes};
    return Check(request, *reply, tail_.range);
  }

  std::string version() const override { return etag_; }
  absl::StatusOr<uint64_t> Size() const override { return size_; }

  absl::Status Read(uint64_t offset, std::span<std::byte> out) const override {
    if (offset > size_ || out.size() > size_ - offset)
      return bucket_->Failure({"read", "GET", key_}, "it ends too soon");
    while (!out.empty()) {
      RETURN_IF_ERROR(Bring(offset, out.size()));
      const Piece& piece = Holds(current_.range, offset) ? current_ : tail_;
      const size_t size = std::min(out.size(), EndOf(piece.range) - offset);
      std::memcpy(out.data(),
                  piece.bytes.span().data() + (offset - piece.range.offset),
                  size);
      out = out.subspan(size);
      offset += size;
      // A reader that has read all that it asked for holds next to nothing.
      if (offset == EndOf(current_.range)) current_ = {};
    }
    return absl::OkStatus();
  }

  void ReadAhead(std::span<const ByteRange> ranges) override {
    ahead_.clear();
    current_ = {};
    planned_ = RequestsFor(ranges, tail_.range.offset);
  }

 private:
  Request Get(const std::string& range, Piece& piece) const {
    return {.verb = "read",
            .method = "GET",
            .key = key_,
            .headers = {{"range", "bytes=" + range}},
            .into = piece.bytes.span()};
  }

  absl::Status Check(const Request& request, const Reply& reply,
                     const ByteRange& range) const {
    const bool is_right_range =
        range.size == size_ ||
        reply.header("content-range")
            .starts_with(absl::StrCat("bytes ", range.offset, "-"));
    return reply.received == range.size && is_right_range
               ? absl::OkStatus()
               : bucket_->Failure(request, "the reply has the wrong range");
  }

  absl::Status Fill(Piece& piece, const std::stop_token& stop) const {
    Request request = Get(
        absl::StrCat(piece.range.offset, "-", EndOf(piece.range) - 1), piece);
    request.headers["if-match"] = etag_;
    const absl::StatusOr<Reply> reply = bucket_->Send(request, stop);
    if (absl::IsFailedPrecondition(reply.status())) return reply.status();
    if (!reply.ok() || reply->header("etag") != etag_) {
      return bucket_->Failure(request,
                              "it was replaced or removed while being read");
    }
    return Check(request, *reply, piece.range);
  }

  // Makes current_ or tail_ hold the byte at `offset`.
  absl::Status Bring(uint64_t offset, uint64_t wanted) const {
    if (Holds(current_.range, offset) || Holds(tail_.range, offset))
      return absl::OkStatus();
    current_ = {};
    return SkipTo(offset) ? TakeNext() : FetchNow(offset, wanted);
  }

  // If a hinted request holds the byte, drops those before it.
  bool SkipTo(uint64_t offset) const {
    const auto planned = std::ranges::upper_bound(planned_, offset, {}, EndOf);
    if (planned == planned_.end() || !Holds(*planned, offset)) return false;
    for (auto skipped = planned - planned_.begin(); skipped > 0; --skipped) {
      planned_.pop_front();
      if (!ahead_.empty()) ahead_.pop_front();
    }
    return true;
  }

  absl::Status TakeNext() const {
    while (ahead_.size() < std::min(planned_.size(), kMostAhead) &&
           (ahead_.empty() || fetches_in_process < kMostAheadInProcess)) {
      Fetch& fetch = ahead_.emplace_back(planned_[ahead_.size()]);
      fetch.thread = std::jthread([this, &fetch](const std::stop_token& stop) {
        fetch.status = Fill(fetch.piece, stop);
      });
    }
    Fetch& next = ahead_.front();
    next.thread.join();
    absl::Status status = next.status;
    if (status.ok()) current_ = std::move(next.piece);
    ahead_.pop_front();
    planned_.pop_front();
    return status;
  }

  // Without a hint, requests double for as long as each follows the last.
  absl::Status FetchNow(uint64_t offset, uint64_t wanted) const {
    const bool follows = offset == EndOf(unhinted_);
    const uint64_t size =
        std::clamp(std::max(wanted, follows ? 2 * unhinted_.size : 0),
                   kMinRequestBytes, kMaxRequestBytes);
    unhinted_ = {offset, std::min(size, tail_.range.offset - offset)};
    Piece piece(unhinted_);
    RETURN_IF_ERROR(Fill(piece, {}));
    current_ = std::move(piece);
    return absl::OkStatus();
  }

  const std::shared_ptr<Bucket> bucket_;
  const std::string key_;
  std::string etag_;
  uint64_t size_ = 0;
  Piece tail_;

  mutable Piece current_;
  mutable ByteRange unhinted_ = {};
  // The hinted requests that are yet to be read, and those at their front that
  // have been sent.
  mutable std::deque<ByteRange> planned_;
  mutable std::deque<Fetch> ahead_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<BlobReader>> OpenDownload(
    std::shared_ptr<Bucket> bucket, std::string key) {
  auto download = std::make_unique<Download>(std::move(bucket), std::move(key));
  RETURN_IF_ERROR(download->Open());
  return download;
}

}  // namespace sherwood::s3
