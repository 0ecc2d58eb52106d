#include "s3/upload.h"

#include <algorithm>
#include <list>
#include <sstream>
#include <thread>

#include "base/random_id.h"
#include "base/status.h"

namespace sherwood::s3 {
namespace {

// S3's limits.
constexpr uint64_t kMinPartBytes = 5 << 20;
constexpr uint64_t kMaxPartBytes = uint64_t{5} << 30;

constexpr size_t kEqualParts = 7000;
constexpr size_t kPartsPerDoubling = 200;
// A writer holds this much, or two parts if those are more.
constexpr uint64_t kUploadBytes = 40 << 20;

// Each object carries a random tag. When a write's reply is lost, the next try
// fails, and the tag shows that the first one succeeded.
constexpr char kTagHeader[] = "x-amz-meta-sherwood-write";

std::string NewTag() { return absl::StrCat(absl::Hex(RandomId())); }

// Sends a request that makes an object with that tag.
absl::Status SendOnce(Bucket& bucket, const Request& request,
                      const std::string& tag, const std::stop_token& stop) {
  absl::Status status = bucket.Send(request, stop).status();
  if (!absl::IsAborted(status) && !absl::IsNotFound(status)) return status;
  // The reply to a HEAD would not say what is missing.
  const auto found = bucket.Send({.verb = request.verb,
                                  .method = "GET",
                                  .key = request.key,
                                  .headers = {{"range", "bytes=0-0"}}},
                                 stop);
  if (found.ok() && found->header(kTagHeader) == tag) return absl::OkStatus();
  if (!found.ok() && !absl::IsNotFound(found.status()) &&
      !absl::IsOutOfRange(found.status()))
    return found.status();
  return absl::AbortedError(status.message());
}

class Upload final : public BlobWriter {
 public:
  Upload(std::shared_ptr<Bucket> bucket, std::string key, uint64_t about_bytes)
      : bucket_(std::move(bucket)),
        key_(std::move(key)),
        about_bytes_(about_bytes) {}

  ~Upload() override {
    stop_.request_stop();
    sending_.clear();
    if (!upload_id_.empty() && !is_committed_)
      AbortUpload(*bucket_, key_, upload_id_, bucket_->timeouts().abort)
          .IgnoreError();
  }

  absl::Status Append(Bytes bytes) override {
    RETURN_IF_ERROR(KeepUp());
    while (!bytes.empty()) {
      if (filling_.size() == PartBytes(number_, about_bytes_)) {
        SendPart();
        RETURN_IF_ERROR(WaitForRoom());
      }
      const uint64_t capacity = PartBytes(number_, about_bytes_);
      const size_t size = std::min(bytes.size(), capacity - filling_.size());
      // A small blob touches few of these pages, and so takes little memory.
      filling_.reserve(capacity);
      filling_.append(reinterpret_cast<const char*>(bytes.data()), size);
      bytes = bytes.subspan(size);
    }
    return absl::OkStatus();
  }

  absl::Status KeepUp() override {
    const MutexLock lock(mutex_);
    return status_;
  }

  absl::Status Commit() override {
    RETURN_IF_ERROR(KeepUp());
    const absl::Status status = number_ == 1 ? SendWhole() : Complete();
    is_committed_ = status.ok();
    Note(status);
    filling_ = std::string();
    return is_committed_ ? status : KeepUp();
  }

  void Interrupt() override {
    Note(absl::CancelledError("the upload was interrupted"));
  }

 private:
  struct Part {
    size_t number;
    std::string bytes;
    bool is_done = false;  // Under mutex_.
    std::jthread thread;
  };

  Request Write(const char* method) const {
    return {.verb = "write", .method = method, .key = key_};
  }

  // Keeps the first failure, and stops the other parts. To the caller, an
  // upload that has gone is not a missing blob.
  void Note(const absl::Status& status) {
    if (status.ok()) return;
    if (const MutexLock lock(mutex_); status_.ok()) {
      status_ = absl::IsCancelled(status)
                    ? status
                    : absl::FailedPreconditionError(status.message());
    }
    stop_.request_stop();
  }

  // Each part has a thread, so that one that stalls holds up no other.
  void SendPart() {
    Part& part = sending_.emplace_back(Part{number_++, std::move(filling_)});
    filling_.clear();
    part.thread = std::jthread([this, &part] {
      std::call_once(begun_, [this] { Note(Begin()); });
      Note(Transmit(part));
      const MutexLock lock(mutex_);
      part.is_done = true;
      part_done_.notify_one();
    });
  }

  // Waits until another part may be filled. It reuses a sent part's memory.
  absl::Status WaitForRoom() {
    const size_t most_parts =
        std::max<uint64_t>(2, kUploadBytes / PartBytes(number_, about_bytes_));
    MutexLock lock(mutex_);
    while (true) {
      const auto done = std::ranges::find_if(sending_, &Part::is_done);
      if (done != sending_.end()) {
        filling_ = std::move(done->bytes);
        filling_.clear();
        sending_.erase(done);
      }
      if (sending_.size() < most_parts) return status_;
      if (std::ranges::none_of(sending_, &Part::is_done)) part_done_.wait(lock);
    }
  }

  absl::Status Begin() {
    Request request = Write("POST");
    request.query = {{"uploads", ""}};
    request.headers = {{kTagHeader, tag_}};
    request.result = "InitiateMultipartUploadResult";
    ASSIGN_OR_RETURN(const Reply reply,
                     bucket_->Send(request, stop_.get_token()));
    upload_id_ = reply.result().child_value("UploadId");
    return upload_id_.empty()
               ? bucket_->Failure(request, "the reply has no UploadId")
               : absl::OkStatus();
  }

  absl::Status Transmit(const Part& part) {
    Request request = Write("PUT");
    request.query = {{"partNumber", absl::StrCat(part.number)},
                     {"uploadId", upload_id_}};
    request.body = std::as_bytes(std::span(part.bytes));
    ASSIGN_OR_RETURN(const Reply reply,
                     bucket_->Send(request, stop_.get_token()));
    const MutexLock lock(mutex_);
    etags_[part.number] = reply.header("etag");
    return absl::OkStatus();
  }

  absl::Status SendWhole() {
    Request request = Write("PUT");
    request.body = std::as_bytes(std::span(filling_));
    return bucket_->Send(request, stop_.get_token()).status();
  }

  std::string ListOfParts() {
    pugi::xml_document xml;
    pugi::xml_node list = xml.append_child("CompleteMultipartUpload");
    list.append_attribute("xmlns") = "http://s3.amazonaws.com/doc/2006-03-01/";
    const MutexLock lock(mutex_);
    for (const auto& [number, etag] : etags_) {
      pugi::xml_node part = list.append_child("Part");
      part.append_child("PartNumber").text() = number;
      part.append_child("ETag").text() = etag.c_str();
    }
    std::ostringstream text;
    xml.save(text, "", pugi::format_raw);
    return text.str();
  }

  absl::Status Complete() {
    SendPart();
    sending_.clear();
    RETURN_IF_ERROR(KeepUp());
    const std::string parts = ListOfParts();
    Request request = Write("POST");
    request.query = {{"uploadId", upload_id_}};
    request.headers = {{"content-type", "application/xml"}};
    request.body = std::as_bytes(std::span(parts));
    request.result = "CompleteMultipartUploadResult";
    request.takes_long = true;
    return SendOnce(*bucket_, request, tag_, stop_.get_token());
  }

  const std::shared_ptr<Bucket> bucket_;
  const std::string key_;
  const uint64_t about_bytes_;
  const std::string tag_ = NewTag();
  std::stop_source stop_;
  std::once_flag begun_;
  std::string upload_id_;

  Mutex mutex_;
  std::condition_variable part_done_;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  std::map<size_t, std::string> etags_ ABSL_GUARDED_BY(mutex_);

  // These belong to the thread that appends.
  size_t number_ = 1;
  std::string filling_;
  std::list<Part> sending_;
  bool is_committed_ = false;
};

}  // namespace

std::unique_ptr<BlobWriter> NewUpload(std::shared_ptr<Bucket> bucket,
                                      std::string key, uint64_t about_bytes) {
  return std::make_unique<Upload>(std::move(bucket), std::move(key),
                                  about_bytes);
}

absl::Status PutIfUnchanged(Bucket& bucket, const std::string& key, Bytes bytes,
                            const std::string& over_version) {
  const std::string tag = NewTag();
  Request request = {.verb = "write",
                     .method = "PUT",
                     .key = key,
                     .headers = {{kTagHeader, tag}},
                     .body = bytes};
  if (over_version.empty()) {
    request.headers["if-none-match"] = "*";
  } else {
    request.headers["if-match"] = over_version;
  }
  return SendOnce(bucket, request, tag, {});
}

absl::Status AbortUpload(Bucket& bucket, const std::string& key,
                         const std::string& upload_id,
                         std::optional<Timeouts::Time> time_limit) {
  const auto reply = bucket.Send({.verb = "abort the upload of",
                                  .method = "DELETE",
                                  .key = key,
                                  .query = {{"uploadId", upload_id}},
                                  .time_limit = time_limit});
  return absl::IsNotFound(reply.status()) ? absl::OkStatus() : reply.status();
}

uint64_t PartBytes(size_t number, uint64_t about_bytes) {
  uint64_t bytes =
      std::clamp(about_bytes / kEqualParts, kMinPartBytes, kMaxPartBytes);
  for (size_t last = kEqualParts; last < number; last += kPartsPerDoubling)
    bytes = std::min(2 * bytes, kMaxPartBytes);
  return bytes;
}

}  // namespace sherwood::s3
