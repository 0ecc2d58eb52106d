#pragma once

#include <cstdlib>
#include <random>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "base/random_id.h"
#include "base/status.h"
#include "s3/profile.h"
#include "s3/s3_store.h"
#include "tests/s3/http_proxy.h"
#include "tests/support/scratch_files.h"
#include "tests/support/status_matchers.h"

namespace sherwood::s3 {

using Names = std::vector<std::string>;

constexpr size_t kMiB = 1 << 20;

inline Bytes BytesIn(const std::string& text) {
  return std::as_bytes(std::span(text));
}

inline std::string Noise(size_t size) {
  std::mt19937_64 random(size);
  std::vector<uint64_t> words(size / 8 + 1);
  for (uint64_t& word : words) word = random();
  return {reinterpret_cast<const char*>(words.data()), size};
}

inline absl::Status WriteBlob(BlobStore& store, const BlobName& name,
                              const std::string& bytes) {
  ASSIGN_OR_RETURN(const auto writer, store.Create(name, 0));
  for (size_t at = 0; at < bytes.size(); at += 700'001) {
    RETURN_IF_ERROR(writer->Append(BytesIn(bytes).subspan(
        at, std::min<size_t>(700'001, bytes.size() - at))));
  }
  return writer->Commit();
}

inline absl::StatusOr<std::string> ReadRange(const BlobReader& reader,
                                             ByteRange range) {
  std::string bytes(range.size, 0);
  RETURN_IF_ERROR(
      reader.Read(range.offset, std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

inline absl::StatusOr<std::string> ReadBlob(BlobStore& store,
                                            const BlobName& name) {
  ASSIGN_OR_RETURN(const auto reader, store.Open(name));
  const ByteRange all = {0, *reader->Size()};
  reader->ReadAhead({&all, 1});
  return ReadRange(*reader, all);
}

// A test with a HOME of its own, whose changes to the environment are undone.
class AwsTest : public testing::Test {
 protected:
  AwsTest() {
    Set("HOME", home_.folder());
    std::filesystem::create_directory(home_.Path(".aws"));
  }
  ~AwsTest() override {
    for (const auto& [name, value] : before_) Assign(name, value);
  }

  // An empty value unsets it.
  void Set(const std::string& name, const std::string& value) {
    before_.emplace(name, Variable(name.c_str()));
    Assign(name, value);
  }

  ScratchFiles home_;

 private:
  static void Assign(const std::string& name, const std::string& value) {
    value.empty() ? unsetenv(name.c_str())
                  : setenv(name.c_str(), value.c_str(), 1);
  }

  std::map<std::string, std::string> before_;
};

// A test with a prefix of its own on the suite's SeaweedFS.
class SeaweedTest : public AwsTest {
 protected:
  void SetUp() override {
    ASSERT_TRUE(endpoint_.starts_with("http://127.0.0.1:"))
        << "run this under scripts/lib/seaweedfs.py";
    store_ = Must(OpenStore(url_));
  }

  std::string server_address() const { return endpoint_.substr(7); }

  // The same prefix, by way of a proxy.
  std::shared_ptr<BlobStore> Through(const std::string& address,
                                     const Timeouts& timeouts = {}) {
    Set("AWS_ENDPOINT_URL", "http://" + address);
    return Must(OpenStore(url_, timeouts));
  }

  // What curl gets for a path in the bucket, as an independent reference.
  std::string Curl(const std::string& path,
                   const std::string& flags = "") const {
    const std::string command = absl::StrCat(
        "curl -qs --noproxy '*' --aws-sigv4 aws:amz:us-east-1:s3 --user ", key_,
        ":", secret_, " -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' ", flags,
        " '", endpoint_, "/sherwood", path, "' >", home_.Path("fetched"));
    EXPECT_EQ(std::system(command.c_str()), 0);
    std::ostringstream bytes;
    bytes << std::ifstream(home_.Path("fetched")).rdbuf();
    return bytes.str();
  }

  bool HasUploads() const {
    const std::string listing = Curl("?uploads=");
    EXPECT_THAT(listing, testing::HasSubstr("<ListMultipartUploadsResult"));
    return listing.find(prefix_) != listing.npos;
  }

  const std::string endpoint_ = Variable("AWS_ENDPOINT_URL");
  const std::string key_ = Variable("AWS_ACCESS_KEY_ID");
  const std::string secret_ = Variable("AWS_SECRET_ACCESS_KEY");
  const std::string prefix_ = absl::StrCat("test", RandomId());
  const std::string url_ = "s3://sherwood/" + prefix_;
  std::shared_ptr<BlobStore> store_;
};

}  // namespace sherwood::s3
