// The store, against a network and a server that fail.

#include <atomic>
#include <future>

#include "tests/s3/s3_support.h"
#include "tests/support/proxy.h"

namespace sherwood::s3 {
namespace {

using namespace std::chrono_literals;
using S3Faults = SeaweedTest;
using Exchange = HttpProxy::Exchange;

constexpr Timeouts kQuickToRetry = {.first_stall = 300ms};
constexpr Timeouts kQuickToGiveUp = {100ms, 200ms, 500ms, 200ms, 100ms};
constexpr Timeouts kNeverStalled = {1h, 1h, 1h};

std::string FirstHalf(const std::string& reply) {
  return reply.substr(0, reply.size() / 2);
}

TEST_F(S3Faults, EveryRequestOutlivesEveryPassingFault) {
  const std::map<std::string, HttpProxy::Rule> faults = {
      {"dropped", [](Exchange&) { return ""; }},
      {"stalled", [](Exchange& e) { return e.Stall(); }},
      {"lost-reply", [](Exchange& e) { return e.Forward().substr(0, 0); }},
      {"cut-reply", [](Exchange& e) { return FirstHalf(e.Forward()); }},
      {"stalled-reply",
       [](Exchange& e) { return e.Stall(FirstHalf(e.Forward())); }},
      {"slow-down",
       [](Exchange&) { return HttpProxy::Error(503, "SlowDown"); }},
      {"gateway", [](Exchange&) { return HttpProxy::Answer(502, "<html>"); }},
      {"error-under-200", [](Exchange& e) {
         return HttpProxy::Error(e.Is("POST") ? 200 : 500, "InternalError");
       }}};
  const std::string bytes = Noise(11 * kMiB);
  for (const auto& [folder, fault] : faults) {
    SCOPED_TRACE(folder);
    HttpProxy proxy(server_address(), OnFirstTry(fault));
    const auto store = Through(proxy.address(), {300ms, 1s});
    Must(WriteBlob(*store, {folder, "large"}, bytes));
    Must(WriteBlob(*store, {folder, "small"}, "bytes"));
    Must(store->Put({folder, "manifest"}, BytesIn("m"), ""));
    Must(store->Remove({folder, "small"}));
    EXPECT_EQ(Must(store->List(folder)), (Names{"large", "manifest"}));
    EXPECT_TRUE(Must(ReadBlob(*store, {folder, "large"})) == bytes);
    EXPECT_GE(proxy.Count("POST", "uploadId"), 2);
  }
}

TEST_F(S3Faults, KeptConnectionsMayBreakAtAnyByte) {
  Proxy proxy(server_address());
  const auto store = Through(proxy.address(), kQuickToRetry);
  const std::string bytes = Noise(21 * kMiB);
  proxy.break_one_in = 3;
  Must(WriteBlob(*store, {"f", "x"}, bytes));
  proxy.break_one_in = 100;
  EXPECT_TRUE(Must(ReadBlob(*store, {"f", "x"})) == bytes);
  EXPECT_GT(proxy.breaks, 0);
}

TEST_F(S3Faults, ABodyThatChangesOnTheWayIsSentAgain) {
  HttpProxy proxy(server_address(), OnFirstTry([](Exchange& exchange) {
                    if (exchange.Is("PUT")) exchange.body[3] ^= 1;
                    return exchange.Forward();
                  }));
  for (const size_t size : {100UL, 6 * kMiB}) {
    const std::string bytes = Noise(size);
    Must(WriteBlob(*Through(proxy.address()), {"f", "x"}, bytes));
    EXPECT_TRUE(Must(ReadBlob(*store_, {"f", "x"})) == bytes);
  }
}

// SeaweedFS answers a second Complete as it did the first, and AWS may not.
TEST_F(S3Faults, ACompleteThatFindsNoUploadIsDoneOnlyIfTheObjectIsItsOwn) {
  std::atomic<bool> does_complete = true;
  HttpProxy proxy(server_address(), [&](Exchange& exchange) {
    if (!exchange.Is("POST", "uploadId")) return exchange.Forward();
    if (does_complete) exchange.Forward();
    return HttpProxy::Error(404, "NoSuchUpload");
  });
  const auto store = Through(proxy.address());
  Must(WriteBlob(*store, {"f", "x"}, Noise(6 * kMiB)));
  does_complete = false;
  EXPECT_FAILS(WriteBlob(*store, {"f", "x"}, Noise(6 * kMiB)),
               kFailedPrecondition, "NoSuchUpload");
}

TEST_F(S3Faults, OneStalledPartHoldsUpNoOtherAndCanBeInterrupted) {
  HttpProxy proxy(server_address(), [](Exchange& exchange) {
    return exchange.Is("PUT", "partNumber=1&") ? exchange.Stall()
                                               : exchange.Forward();
  });
  const auto writer =
      Must(Through(proxy.address(), kNeverStalled)->Create({"f", "x"}, 0));
  Must(writer->Append(BytesIn(std::string(61 * kMiB, 'x'))));
  auto committed = std::async([&] { return writer->Commit(); });
  EXPECT_EQ(committed.wait_for(100ms), std::future_status::timeout);
  writer->Interrupt();
  EXPECT_FAILS(committed.get(), kCancelled, "interrupted");
  EXPECT_FAILS(writer->Append(BytesIn("x")), kCancelled, "interrupted");
}

TEST_F(S3Faults, AppendWaitsOnceFortyMebibytesAreUnsent) {
  HttpProxy proxy(server_address(), [](Exchange& exchange) {
    return exchange.Is("POST") ? exchange.Forward() : exchange.Stall();
  });
  const auto writer =
      Must(Through(proxy.address(), kNeverStalled)->Create({"f", "x"}, 0));
  Must(writer->Append(BytesIn(std::string(40 * kMiB, 'x'))));
  auto appended = std::async([&] { return writer->Append(BytesIn("x")); });
  EXPECT_EQ(appended.wait_for(300ms), std::future_status::timeout);
  writer->Interrupt();
  EXPECT_FAILS(appended.get(), kCancelled, "interrupted");
}

TEST_F(S3Faults, AStoreThatStaysAwayIsAnErrorThatSaysHow) {
  const std::map<std::string, HttpProxy::Rule> faults = {
      {"no answer", [](Exchange& e) { return e.Stall(); }},
      {"SlowDown", [](Exchange&) { return HttpProxy::Error(503, "SlowDown"); }},
      {"not one that S3",
       [](Exchange&) { return HttpProxy::Answer(404, "<html>"); }}};
  std::shared_ptr<BlobStore> store;
  for (const auto& [cause, fault] : faults) {
    const HttpProxy proxy(server_address(), fault);
    store = Through(proxy.address(), kQuickToGiveUp);
    EXPECT_FAILS(store->Open({"f", "x"}), kFailedPrecondition, cause);
    EXPECT_FAILS(WriteBlob(*store, {"f", "x"}, std::string(50 * kMiB, 'x')),
                 kFailedPrecondition, cause);
  }
  EXPECT_FAILS(store->Folders(), kFailedPrecondition, "connect");
}

TEST_F(S3Faults, RepliesThatMakeNoSenseAreNotBelieved) {
  Must(WriteBlob(*store_, {"f", "x"}, Noise(kMiB)));
  HttpProxy proxy(server_address(), [](Exchange& exchange) {
    if (exchange.Is("GET", "%2Fendless%2F")) {
      return HttpProxy::Answer(
          200,
          "<ListBucketResult><IsTruncated>true</IsTruncated></"
          "ListBucketResult>");
    }
    if (exchange.Is("GET", "list-type"))
      return HttpProxy::Answer(200, "<html>Sign in</html>");
    if (exchange.Is("GET", "bytes=-")) return exchange.Forward();
    return HttpProxy::Answer(200, std::string(kMiB, 'x'));
  });
  const auto store = Through(proxy.address(), kQuickToGiveUp);
  EXPECT_FAILS(store->Folders(), kFailedPrecondition, "not one that S3");
  EXPECT_FAILS(store->List("endless"), kFailedPrecondition, "circle");
  const auto reader = Must(Through(proxy.address())->Open({"f", "x"}));
  EXPECT_FAILS(ReadRange(*reader, {9, 9}), kFailedPrecondition, "larger");
}

TEST_F(S3Faults, NeitherARedirectNorAProxyVariableLeadsElsewhere) {
  HttpProxy elsewhere(server_address());
  const std::string location =
      "Location: http://" + elsewhere.address() + "/\r\n";
  const HttpProxy proxy(server_address(), [&](Exchange& exchange) {
    if (exchange.Is("DELETE")) return HttpProxy::Answer(307, "", location);
    if (exchange.Is("PUT")) {
      return HttpProxy::Error(400, "AuthorizationHeaderMalformed",
                              "<Region>eu-north-1</Region>");
    }
    return HttpProxy::Answer(301, "",
                             location + "x-amz-bucket-region: eu-west-2\r\n");
  });
  Set("http_proxy", "http://" + elsewhere.address());
  const auto store = Through(proxy.address());
  EXPECT_FAILS(store->Folders(), kFailedPrecondition, "AWS_REGION=eu-west-2");
  EXPECT_FAILS(store->Put({"f", "x"}, {}, ""), kFailedPrecondition,
               "AWS_REGION=eu-north-1");
  EXPECT_FAILS(store->Remove({"f", "x"}), kFailedPrecondition, "redirect");
  EXPECT_EQ(elsewhere.Count(""), 0);
}

}  // namespace
}  // namespace sherwood::s3
