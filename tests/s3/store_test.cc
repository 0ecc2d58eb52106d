// The store's contract, against a server that works.

#include "s3/upload.h"
#include "tests/s3/s3_support.h"
#include "tests/support/threads.h"

namespace sherwood::s3 {
namespace {

using S3Store = SeaweedTest;

TEST_F(S3Store, BlobsOfEverySizeComeBackAsCurlSeesThem) {
  for (const size_t size : {0UL, 1UL, 65'535UL, 65'536UL, 65'537UL, 5 * kMiB,
                            5 * kMiB + 1, 47 * kMiB}) {
    SCOPED_TRACE(size);
    const std::string bytes = Noise(size);
    Must(WriteBlob(*store_, {"f", "blob"}, bytes));
    EXPECT_TRUE(Must(ReadBlob(*store_, {"f", "blob"})) == bytes);
    EXPECT_TRUE(Curl("/" + prefix_ + "/f/blob") == bytes);
  }
  EXPECT_FALSE(HasUploads());
}

TEST_F(S3Store, NamesMayHaveOddCharacters) {
  const auto store = Must(OpenStore(url_ + "/run=1/é +%2F&?#/"));
  EXPECT_EQ(store->location(), url_ + "/run=1/é +%2F&?#");
  const BlobName name = {"a b=c+d", "日本%41<&>'~*"};
  const std::string bytes = Noise(6 * kMiB);
  Must(WriteBlob(*store, name, bytes));
  EXPECT_EQ(Must(store->Folders()), Names{name.folder});
  EXPECT_EQ(Must(store->List(name.folder)), Names{name.file});
  EXPECT_TRUE(Must(ReadBlob(*store, name)) == bytes);
  Must(store->Remove(name));
  EXPECT_FAILS(store->Open(name), kNotFound, name.file);
}

TEST_F(S3Store, WhatIsMissingIsNotFoundButAMissingBucketIsNot) {
  EXPECT_EQ(Must(store_->Folders()), Names{});
  EXPECT_FAILS(store_->List("f"), kNotFound, url_ + "/f");
  EXPECT_FAILS(store_->Open({"f", "x"}), kNotFound, url_ + "/f/x");
  Must(store_->Remove({"f", "x"}));

  const auto absent = Must(OpenStore("s3://no-such-bucket"));
  EXPECT_FAILS(absent->Folders(), kFailedPrecondition, "NoSuchBucket");
  EXPECT_FAILS(absent->List("f"), kFailedPrecondition, "NoSuchBucket");
  EXPECT_FAILS(absent->Open({"f", "x"}), kFailedPrecondition, "NoSuchBucket");
}

TEST_F(S3Store, AWholeBucketServes) {
  const auto store = Must(OpenStore("s3://sherwood"));
  Must(store->Put({prefix_, "x"}, BytesIn("top"), ""));
  EXPECT_THAT(Must(store->Folders()), testing::Contains(prefix_));
  EXPECT_EQ(Curl("/" + prefix_ + "/x"), "top");
}

TEST_F(S3Store, HttpsNeedsACertificateThatIsVouchedFor) {
  Set("AWS_ENDPOINT_URL", Variable("SHERWOOD_TEST_S3_HTTPS"));
  EXPECT_FAILS(Must(OpenStore(url_))->Folders(), kFailedPrecondition,
               "certificate");
  Set("AWS_CA_BUNDLE", Variable("SHERWOOD_TEST_S3_CA"));
  const auto store = Must(OpenStore(url_));
  const std::string bytes = Noise(11 * kMiB);
  Must(WriteBlob(*store, {"f", "x"}, bytes));
  EXPECT_TRUE(Must(ReadBlob(*store, {"f", "x"})) == bytes);
}

TEST_F(S3Store, ListingsGoOnPastOnePage) {
  Names names;
  for (int i = 0; i < 1010; ++i) names.push_back(absl::StrCat("n=", 1000 + i));
  OnThreads(4, [&](int thread) {
    for (size_t i = thread; i < names.size(); i += 4) {
      Must(store_->Put({names[0], names[i]}, {}, ""));
      Must(store_->Put({names[i], "x"}, {}, ""));
    }
  });
  HttpProxy proxy(server_address());
  const auto store = Through(proxy.address());
  EXPECT_EQ(Must(store->Folders()), names);
  const std::string first = names[0];
  names.emplace_back("x");
  EXPECT_EQ(Must(store->List(first)), names);
  EXPECT_EQ(proxy.Count("GET", "continuation-token="), 2);
}

TEST_F(S3Store, PutReplacesOnlyTheVersionThatItIsGiven) {
  const BlobName name = {"f", "manifest"};
  Must(store_->Put(name, BytesIn("one"), ""));
  EXPECT_FAILS(store_->Put(name, BytesIn("one"), ""), kAborted, "manifest");
  const std::string first = Must(store_->Open(name))->version();
  Must(store_->Put(name, BytesIn("two"), first));
  EXPECT_FAILS(store_->Put(name, BytesIn("late"), first), kAborted, "manifest");
  EXPECT_EQ(Must(ReadBlob(*store_, name)), "two");
  Must(store_->Remove(name));
  EXPECT_FAILS(store_->Put(name, BytesIn("late"), first), kAborted, "manifest");
}

TEST_F(S3Store, AReaderNeverMixesTwoVersions) {
  Must(WriteBlob(*store_, {"f", "x"}, std::string(kMiB, 'a')));
  const auto reader = Must(store_->Open({"f", "x"}));
  Must(WriteBlob(*store_, {"f", "x"}, std::string(kMiB, 'b')));
  EXPECT_FAILS(ReadRange(*reader, {0, 9}), kFailedPrecondition, "replaced");
  Must(store_->Remove({"f", "x"}));
  EXPECT_FAILS(ReadRange(*reader, {0, 9}), kFailedPrecondition, "removed");
  EXPECT_FAILS(ReadRange(*reader, {kMiB, 1}), kFailedPrecondition, "too soon");
}

TEST_F(S3Store, ManySmallHintedReadsTakeFewRequests) {
  const std::string bytes = Noise(20 * kMiB);
  Must(WriteBlob(*store_, {"f", "x"}, bytes));
  HttpProxy proxy(server_address());
  const auto reader = Must(Through(proxy.address())->Open({"f", "x"}));
  Must(ReadRange(*reader, {0, 16}));
  Must(ReadRange(*reader, {bytes.size() - 40, 40}));
  Must(ReadRange(*reader, {bytes.size() - 9000, 8000}));
  EXPECT_EQ(proxy.Count("GET"), 2);

  std::vector<ByteRange> ranges;
  for (size_t at = 0; at < 9 * kMiB; at += 100) ranges.push_back({at, 40});
  ranges.push_back({19 * kMiB, kMiB});
  reader->ReadAhead(ranges);
  for (const ByteRange& range : ranges) {
    ASSERT_TRUE(Must(ReadRange(*reader, range)) ==
                bytes.substr(range.offset, range.size));
  }
  EXPECT_EQ(proxy.Count("GET"), 2 + 3);
}

TEST_F(S3Store, ReadsAreRightWhateverTheHint) {
  const std::string bytes = Noise(12 * kMiB);
  Must(WriteBlob(*store_, {"f", "x"}, bytes));
  const auto reader = Must(store_->Open({"f", "x"}));
  std::mt19937_64 random(1);
  const auto length = [&] { return random() % (8UL << random() % 20); };
  for (int round = 0; round < 8; ++round) {
    std::vector<ByteRange> hint;
    for (size_t at = length(); at < bytes.size(); at += length()) {
      hint.push_back({at, length()});
      at += hint.back().size;
    }
    reader->ReadAhead(hint);
    for (ByteRange range : hint) {
      if (random() % 4 == 0) continue;
      if (random() % 16 == 0) range.offset = random() % bytes.size();
      const std::string expected = bytes.substr(range.offset, range.size);
      range.size = expected.size();
      ASSERT_TRUE(Must(ReadRange(*reader, range)) == expected);
    }
  }
}

TEST_F(S3Store, AnUploadThatIsNotCommittedLeavesNothing) {
  auto writer =
      Must(Through(server_address(), {.abort = std::chrono::seconds(30)})
               ->Create({"f", "x"}, 0));
  Must(writer->Append(BytesIn(Noise(41 * kMiB))));
  EXPECT_TRUE(HasUploads());
  EXPECT_FAILS(store_->Open({"f", "x"}), kNotFound, "");
  writer.reset();
  EXPECT_FALSE(HasUploads());
  EXPECT_FAILS(store_->List("f"), kNotFound, "");
}

TEST_F(S3Store, AbortUploadsEndsOnlyThoseWithThePrefix) {
  const std::string bytes = Noise(41 * kMiB);
  const auto doomed = Must(store_->Create({"f", "old-1"}, 0));
  const auto spared = Must(store_->Create({"f", "new-1"}, 0));
  Must(doomed->Append(BytesIn(bytes)));
  Must(spared->Append(BytesIn(bytes)));
  Must(store_->AbortUploads({"f", "old"}));
  EXPECT_FAILS(doomed->Commit(), kFailedPrecondition, "old-1");
  Must(spared->Commit());
  EXPECT_EQ(Must(store_->List("f")), Names{"new-1"});
}

TEST(S3Parts, TenThousandHoldTheLargestObjectAndStaySmallForTensOfGigabytes) {
  for (const uint64_t guess : {0UL, 1UL << 36, UINT64_MAX}) {
    uint64_t total = 0;
    for (size_t number = 1; number <= 10'000; ++number) {
      const uint64_t bytes = PartBytes(number, guess);
      ASSERT_GE(bytes, 5 * kMiB);
      ASSERT_LE(bytes, 5UL << 30);
      if (guess != UINT64_MAX && total < 39UL << 30) {
        ASSERT_LE(bytes, 20 * kMiB);
      }
      total += bytes;
    }
    EXPECT_GE(total, 5UL << 40);
  }
}

}  // namespace
}  // namespace sherwood::s3
