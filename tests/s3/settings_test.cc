// AWS's variables and files, and credentials.

#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "s3/endpoint.h"
#include "s3/signature.h"
#include "tests/s3/s3_support.h"
#include "tests/support/threads.h"

namespace sherwood::s3 {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::Not;

// These make no request.
class S3Settings : public AwsTest {
 protected:
  S3Settings() {
    for (const char* name :
         {"AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"})
      Set(name, "");
  }

  static std::string Where(const std::string& bucket) {
    const Endpoint endpoint = Must(EndpointOf(bucket, Must(Profile::Read())));
    return endpoint.origin() + endpoint.path + " " + endpoint.region;
  }
  static absl::StatusOr<Credentials> Keys() {
    return CredentialCache(10s).Get({});
  }
  void Process(const std::string& command) {
    home_.Write(".aws/config", "[default]\ncredential_process = " + command);
  }
};

TEST_F(S3Settings, TheEndpointIsTheMostSpecificOneThatIsSet) {
  EXPECT_EQ(Where("b"), "https://b.s3.us-east-1.amazonaws.com us-east-1");
  Set("AWS_DEFAULT_REGION", "cn-north-1");
  EXPECT_EQ(Where("a.b"),
            "https://s3.cn-north-1.amazonaws.com.cn/a.b cn-north-1");
  Set("AWS_REGION", "r");
  std::string config = "[default]\nendpoint_url = http://127.0.0.1:1/\n";
  home_.Write(".aws/config", config);
  EXPECT_EQ(Where("b"), "http://127.0.0.1:1/b r");
  config +=
      "services = mine\ns3 =\n  addressing_style = virtual\n[services mine]\n"
      "sts =\n  endpoint_url = http://127.0.0.1:9\n"
      "s3 =\n  endpoint_url = http://localhost:2\n";
  home_.Write(".aws/config", config);
  EXPECT_EQ(Where("b"), "http://b.localhost:2 r");
  Set("AWS_ENDPOINT_URL", "http://localhost:3");
  EXPECT_EQ(Where("b"), "http://b.localhost:3 r");
  Set("AWS_ENDPOINT_URL_S3", "https://localhost:4/s3");
  EXPECT_EQ(Where("b"), "https://b.localhost:4/s3 r");
  Set("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true");
  Set("AWS_USE_FIPS_ENDPOINT", "true");
  Set("AWS_USE_DUALSTACK_ENDPOINT", "true");
  EXPECT_EQ(Where("b"), "https://b.s3-fips.dualstack.r.amazonaws.com r");
}

TEST_F(S3Settings, FilesReadTheSameHoweverTheyWereSaved) {
  const std::string clean =
      "[default]\nregion = wrong\n[profile work]\naws_access_key_id = id\n"
      "aws_secret_access_key = a/b+c=#;\ns3 =\n  region = nested\n"
      "region = right\nendpoint_url = http://127.0.0.1:1\n";
  Set("AWS_PROFILE", "work");
  Set("AWS_CONFIG_FILE", "~/saved");
  for (const std::string& text :
       {clean, "\xef\xbb\xbf" + absl::StrReplaceAll(clean, {{"\n", "\r\n"}}),
        absl::StrReplaceAll(clean, {{"\n", " # note\n\n; more\n"}}),
        absl::StrReplaceAll(clean, {{"\n", " \n\t"}, {" = ", "="}}),
        absl::StrReplaceAll(clean, {{"aws_access", "AWS_ACCESS"},
                                    {"right", "\"right\""},
                                    {"profile work", " profile  work "}})}) {
    SCOPED_TRACE(text);
    home_.Write("saved", text);
    EXPECT_EQ(Where("b"), "http://127.0.0.1:1/b right");
    EXPECT_EQ(Must(Keys()).key_id, "id");
    EXPECT_EQ(Must(Keys()).secret, "a/b+c=#;");
  }
}

TEST_F(S3Settings, KeysAndTheirTokenComeFromOnePlace) {
  const auto all = [] {
    const Credentials keys = Must(Keys());
    return keys.key_id + keys.secret + keys.token;
  };
  home_.Write(".aws/config",
              "[default]\naws_access_key_id=a\naws_secret_access_key=b\n"
              "aws_session_token=c");
  EXPECT_EQ(all(), "abc");
  Set("AWS_SHARED_CREDENTIALS_FILE",
      home_.Write("keys",
                  "[default]\naws_access_key_id=d\naws_secret_access_key=e"));
  EXPECT_EQ(all(), "de");
  Set("AWS_ACCESS_KEY_ID", "f\n");
  EXPECT_FAILS(OpenStore("s3://b"), kFailedPrecondition, "no secret access");
  Set("AWS_SECRET_ACCESS_KEY", "g");
  Set("AWS_SESSION_TOKEN", "h");
  EXPECT_EQ(all(), "fgh");
}

TEST_F(S3Settings, MistakesAreNamedAndSecretsAreNotQuoted) {
  const std::string keys =
      "[default]\naws_access_key_id=a\naws_secret_access_key=hush\n";
  const std::map<std::string, std::string> causes = {
      {"", "set AWS_ACCESS_KEY_ID"},
      {"[default]\nsso_session = s", "uses SSO"},
      {keys + "role_arn = r", "assumes no roles"},
      {keys + "hush", "line 4 of"},
      {"aws_secret_access_key = hush", "before any section"},
      {std::string("\xff\xfe[\0", 4), "UTF-16"},
      {keys + "aws_session_token = hush hush", "with a space"},
      {keys + "endpoint_url = 127.0.0.1:1", "https://HOST"},
      {keys + "endpoint_url = http://a:hush@127.0.0.1:1", "https://HOST"},
      {keys + "region = US East", "not the name of a region"},
      {keys + "addressing_style = dns", "auto, path or virtual"},
      {keys + "services = absent", "[services absent]"},
      {keys + "ca_bundle = /absent", "CA bundle /absent"}};
  for (const auto& [config, cause] : causes) {
    home_.Write(".aws/config", config);
    const absl::Status status = OpenStore("s3://b").status();
    EXPECT_FAILS(status, kFailedPrecondition, cause);
    EXPECT_THAT(status.ToString(), Not(HasSubstr("hush")));
  }
  home_.Write(".aws/config", keys);
  Set("AWS_PROFILE", "absent");
  EXPECT_FAILS(OpenStore("s3://b"), kFailedPrecondition, "[profile absent]");
  Set("AWS_CONFIG_FILE", home_.folder());
  EXPECT_FAILS(OpenStore("s3://b"), kFailedPrecondition, "Is a directory");
  for (const char* url : {"s3://", "s3:///a", "s3:/b", "s3://a:hush@b",
                          "s3://b/a//c", "s3://b/../c", "s3://b/\n"}) {
    const absl::Status status = OpenStore(url).status();
    EXPECT_FAILS(status, kInvalidArgument, "s3://");
    EXPECT_THAT(status.ToString(), Not(HasSubstr("hush")));
  }
}

TEST_F(S3Settings, AProcessThatFailsIsNamedAndNotQuoted) {
  const std::string json =
      R"(echo '{"Version": 1, "AccessKeyId": "a", "SecretAccessKey": "hush", )";
  const std::map<std::string, std::string> causes = {
      {"echo hush; echo hush >&2; exit 3", "exited with status 3"},
      {"echo hush", "did not print a JSON object"},
      {"yes hush", "more than 1 MiB"},
      {R"(echo '{"Version": 1}')", "no access key ID"},
      {json + R"("Expiration": 5}')", "not a time"},
      {json + R"("Expiration": "2001-01-01T00:00:00Z"}')", "have expired"}};
  for (const auto& [command, cause] : causes) {
    Process(command);
    const absl::Status status = Keys().status();
    EXPECT_THAT(status.ToString(), HasSubstr(cause));
    EXPECT_THAT(status.ToString(), Not(HasSubstr("hush")));
  }
  Process("sleep 3600");
  EXPECT_THAT(CredentialCache(100ms).Get({}).status().ToString(),
              HasSubstr("did not finish in 0.1 s"));
  std::stop_source stop;
  stop.request_stop();
  EXPECT_FAILS(CredentialCache(1h).Get(stop.get_token()), kCancelled, "");
}

TEST_F(S3Settings, AProcessRunsOnceForAllThreadsAndAgainBeforeTheExpiry) {
  const auto issue = [&](const std::string& id, absl::Time expiry) {
    home_.Write("issued.json",
                absl::StrCat(R"({"Version": 1, "SecretAccessKey": "s", )",
                             R"("AccessKeyId": ")", id, R"(", "Expiration": ")",
                             absl::FormatTime(expiry), "\"}"));
  };
  Process(R"(printf x >>"$HOME/runs"; cat "$HOME/issued.json")");
  const absl::Time expiry = absl::Now() + absl::Seconds(4);
  issue("old", expiry);
  CredentialCache cache(10s);
  OnThreads(8, [&](int) { EXPECT_EQ(Must(cache.Get({})).key_id, "old"); });
  EXPECT_EQ(home_.Read("runs"), "x");
  issue("new", expiry + absl::Hours(1));
  absl::SleepFor(expiry - absl::Milliseconds(500) - absl::Now());
  EXPECT_EQ(Must(cache.Get({})).key_id, "new");
  EXPECT_EQ(Must(cache.Get({})).key_id, "new");
  EXPECT_EQ(home_.Read("runs"), "xx");
}

using S3Credentials = SeaweedTest;

TEST_F(S3Credentials, WrongKeysAreRefusedAndRotatedOnesNeedNoRestart) {
  const auto write_keys = [&](const std::string& secret) {
    home_.Write(".aws/credentials",
                absl::StrCat("[default]\naws_access_key_id = ", key_,
                             "\naws_secret_access_key = ", secret));
  };
  Set("AWS_ACCESS_KEY_ID", "");
  Set("AWS_SECRET_ACCESS_KEY", "");
  write_keys("wrong");
  const auto store = Must(OpenStore(url_));
  EXPECT_FAILS(store->Folders(), kFailedPrecondition, "SignatureDoesNotMatch");
  EXPECT_FAILS(WriteBlob(*store, {"f", "x"}, Noise(4 * kMiB)),
               kFailedPrecondition, "credentials from the AWS profile");

  std::once_flag rotated;
  const HttpProxy proxy(server_address(), [&](HttpProxy::Exchange& exchange) {
    std::call_once(rotated, write_keys, secret_);
    return exchange.Forward();
  });
  Must(Through(proxy.address())->Folders());
}

TEST_F(S3Credentials, ATokenIsSignedAndAnErrorThatRepeatsItIsCensored) {
  Set("AWS_SESSION_TOKEN", "hush");
  HttpProxy proxy(server_address(), [&](HttpProxy::Exchange&) {
    return HttpProxy::Error(
        400, "ExpiredToken",
        absl::StrCat("<Message>hush\n", key_, "</Message><Token>hush</Token>"));
  });
  EXPECT_FAILS(Through(proxy.address())->Folders(), kFailedPrecondition,
               "ExpiredToken: ***\\n*** (with credentials from the env");
  EXPECT_EQ(proxy.Count("GET", "x-amz-security-token: hush"), 2);
  EXPECT_EQ(proxy.Count("GET", ";x-amz-security-token,Signature="), 2);
}

}  // namespace
}  // namespace sherwood::s3
