#include "s3/s3_store.h"

#include <set>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/printable.h"
#include "base/status.h"
#include "os/location.h"
#include "s3/download.h"
#include "s3/upload.h"

namespace sherwood::s3 {
namespace {

class Store final : public BlobStore {
 public:
  Store(std::string location, std::shared_ptr<Bucket> bucket, std::string root)
      : location_(std::move(location)),
        bucket_(std::move(bucket)),
        root_(std::move(root)) {}

  std::string location() const override { return location_; }

  absl::StatusOr<std::vector<std::string>> Folders() override {
    return NamesUnder(root_, "CommonPrefixes", "Prefix");
  }

  absl::StatusOr<std::vector<std::string>> List(
      const std::string& folder) override {
    auto names = NamesUnder(KeyOf({folder, ""}), "Contents", "Key");
    if (!names.ok() || !names->empty()) return names;
    return absl::NotFoundError(
        absl::StrCat("there is nothing in ", Printable(PathOf({folder, ""}))));
  }

  absl::StatusOr<std::map<std::string, std::string>> Survey(
      const std::string& file) override {
    std::map<std::string, std::string> tags;
    RETURN_IF_ERROR(ListKeys({{"prefix", root_}}, [&](pugi::xml_node page) {
      for (const pugi::xml_node node : page.children("Contents")) {
        absl::string_view folder = node.child_value("Key");
        if (absl::ConsumePrefix(&folder, root_) &&
            absl::ConsumeSuffix(&folder, "/" + file) &&
            folder.find('/') == folder.npos)
          tags.emplace(folder, node.child_value("ETag"));
      }
    }));
    return tags;
  }

  absl::StatusOr<std::unique_ptr<BlobReader>> Open(
      const BlobName& name) override {
    return OpenDownload(bucket_, KeyOf(name));
  }

  absl::StatusOr<std::unique_ptr<BlobWriter>> Create(
      const BlobName& name, uint64_t about_bytes) override {
    return NewUpload(bucket_, KeyOf(name), about_bytes);
  }

  absl::Status Put(const BlobName& name, Bytes bytes,
                   const std::string& over_version) override {
    return PutIfUnchanged(*bucket_, KeyOf(name), bytes, over_version);
  }

  absl::Status Remove(const BlobName& name) override {
    const auto reply = bucket_->Send({"remove", "DELETE", KeyOf(name)});
    return absl::IsNotFound(reply.status()) ? absl::OkStatus() : reply.status();
  }

  absl::Status AbortUploads(const BlobName& prefix) override {
    std::set<std::pair<std::string, std::string>> uploads;
    RETURN_IF_ERROR(ForEachPage(
        {.verb = "list the uploads of",
         .method = "GET",
         .query = {{"prefix", KeyOf(prefix)}, {"uploads", ""}},
         .result = "ListMultipartUploadsResult"},
        {{"key-marker", "NextKeyMarker"},
         {"upload-id-marker", "NextUploadIdMarker"}},
        [&](pugi::xml_node page) {
          for (const pugi::xml_node upload : page.children("Upload")) {
            uploads.emplace(upload.child_value("Key"),
                            upload.child_value("UploadId"));
          }
        }));
    for (const auto& [key, id] : uploads) {
      if (key.starts_with(KeyOf(prefix)))
        RETURN_IF_ERROR(AbortUpload(*bucket_, key, id));
    }
    return absl::OkStatus();
  }

  void Interrupt() override { bucket_->Interrupt(); }

 private:
  std::string KeyOf(const BlobName& name) const {
    return absl::StrCat(root_, name.folder, "/", name.file);
  }

  // `markers` maps each parameter that asks for the next page to the element of
  // this page that has its value.
  absl::Status ForEachPage(Request request, const Fields& markers,
                           absl::FunctionRef<void(pugi::xml_node)> visit) {
    for (std::set<Fields> asked; asked.insert(request.query).second;) {
      ASSIGN_OR_RETURN(const Reply reply, bucket_->Send(request));
      visit(reply.result());
      if (!reply.result().child("IsTruncated").text().as_bool())
        return absl::OkStatus();
      for (const auto& [parameter, element] : markers)
        request.query[parameter] = reply.result().child_value(element.c_str());
    }
    return bucket_->Failure(request, "its pages go round in a circle");
  }

  absl::Status ListKeys(Fields query,
                        absl::FunctionRef<void(pugi::xml_node)> visit) {
    query["list-type"] = "2";
    return ForEachPage({.verb = "list",
                        .method = "GET",
                        .query = std::move(query),
                        .result = "ListBucketResult"},
                       {{"continuation-token", "NextContinuationToken"}},
                       visit);
  }

  absl::StatusOr<std::vector<std::string>> NamesUnder(const std::string& prefix,
                                                      const char* entry,
                                                      const char* field) {
    std::set<std::string> names;
    RETURN_IF_ERROR(ListKeys(
        {{"delimiter", "/"}, {"prefix", prefix}}, [&](pugi::xml_node page) {
          for (const pugi::xml_node node : page.children(entry)) {
            absl::string_view name = node.child_value(field);
            if (absl::ConsumePrefix(&name, prefix))
              names.emplace(absl::StripSuffix(name, "/"));
          }
        }));
    names.erase("");  // Consoles mark a folder with an object of that name.
    return std::vector(names.begin(), names.end());
  }

  const std::string location_;
  const std::shared_ptr<Bucket> bucket_;
  const std::string root_;  // Empty, or with a slash at the end.
};

}  // namespace

absl::StatusOr<std::shared_ptr<BlobStore>> OpenStore(const std::string& url,
                                                     const Timeouts& timeouts) {
  const std::string scheme(kS3Scheme);
  absl::string_view rest = url;
  const bool has_scheme = absl::ConsumePrefix(&rest, scheme);
  while (absl::ConsumeSuffix(&rest, "/")) continue;
  const std::vector<std::string> steps = absl::StrSplit(rest, '/');
  const std::string& bucket = steps[0];
  // This does not quote the URL, in case it is s3://KEY:SECRET@BUCKET.
  if (!has_scheme || bucket.empty() || !IsMadeOf(bucket, "-_.")) {
    return Invalid(
        "an S3 location must be s3://BUCKET or s3://BUCKET/PREFIX, and the "
        "bucket's name has only letters, digits, '-', '_' and '.'");
  }
  const std::string location = absl::StrCat(scheme, rest);
  for (const std::string& step : steps) {
    if (step.empty() || step == "." || step == ".." ||
        step != Printable(step)) {
      return Invalid(Printable(location),
                     " must not have '//', '.', '..' or a control character "
                     "in its path");
    }
  }
  const auto endpoint = [&]() -> absl::StatusOr<Endpoint> {
    ASSIGN_OR_RETURN(const Profile profile, Profile::Read());
    RETURN_IF_ERROR(CheckForCredentials(profile));
    return EndpointOf(bucket, profile);
  }();
  if (!endpoint.ok()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "cannot use ", location, ": ", endpoint.status().message()));
  }
  return std::make_shared<Store>(
      location, std::make_shared<Bucket>(bucket, *endpoint, timeouts),
      absl::StrCat(rest, "/").substr(bucket.size() + 1));
}

}  // namespace sherwood::s3
