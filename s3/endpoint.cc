#include "s3/endpoint.h"

#include <unistd.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/printable.h"
#include "base/status.h"

namespace sherwood::s3 {
namespace {

bool IsOn(const std::string& value) {
  return absl::EqualsIgnoreCase(value, "true");
}

std::string FirstOf(std::initializer_list<std::string> values) {
  for (const std::string& value : values)
    if (!value.empty()) return value;
  return "";
}

std::string ConfiguredUrl(const Profile& profile) {
  if (IsOn(profile.Get("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS",
                       "ignore_configured_endpoint_urls")))
    return "";
  return FirstOf({Variable("AWS_ENDPOINT_URL_S3"), Variable("AWS_ENDPOINT_URL"),
                  profile.Get("s3.endpoint_url"), profile.Get("endpoint_url")});
}

std::string AwsUrl(const Profile& profile, const std::string& region) {
  const bool is_fips =
      IsOn(profile.Get("AWS_USE_FIPS_ENDPOINT", "use_fips_endpoint"));
  const bool is_dual =
      IsOn(profile.Get("AWS_USE_DUALSTACK_ENDPOINT", "use_dualstack_endpoint"));
  return absl::StrCat("https://s3", is_fips ? "-fips" : "",
                      is_dual ? ".dualstack." : ".", region, ".amazonaws.com",
                      region.starts_with("cn-") ? ".cn" : "");
}

// The error does not quote the URL, which may have a password in it.
absl::Status SplitUrl(std::string url, Endpoint& endpoint) {
  while (url.ends_with('/')) url.pop_back();
  if (const size_t colon = url.find("://"); colon != url.npos) {
    const size_t slash = std::min(url.find('/', colon + 3), url.size());
    endpoint.scheme = absl::AsciiStrToLower(url.substr(0, colon));
    endpoint.host = url.substr(colon + 3, slash - colon - 3);
    endpoint.path = url.substr(slash);
  }
  if ((endpoint.scheme == "http" || endpoint.scheme == "https") &&
      !endpoint.host.empty() && IsMadeOf(endpoint.host, "-_.:[]") &&
      IsMadeOf(endpoint.path, "-_.~/"))
    return absl::OkStatus();
  return Invalid(
      "the S3 endpoint (AWS_ENDPOINT_URL_S3, AWS_ENDPOINT_URL or a profile's "
      "endpoint_url) must be https://HOST[:PORT] or http://HOST[:PORT]");
}

// The wheel's libcurl knows only the place on the system that built it.
std::string SystemCaBundle() {
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt",
                           "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"})
    if (access(path, R_OK) == 0) return path;
  return "";
}

}  // namespace

bool IsMadeOf(const std::string& text, const std::string& punctuation) {
  return std::ranges::all_of(text, [&](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains(punctuation, c);
  });
}

absl::StatusOr<Endpoint> EndpointOf(const std::string& bucket,
                                    const Profile& profile) {
  Endpoint endpoint;
  endpoint.region =
      FirstOf({Variable("AWS_REGION"), Variable("AWS_DEFAULT_REGION"),
               profile.Get("region"), "us-east-1"});
  if (!IsMadeOf(endpoint.region, "-_")) {
    return Invalid("'", Printable(endpoint.region),
                   "' is not the name of a region, such as us-east-1");
  }
  const std::string url = ConfiguredUrl(profile);
  RETURN_IF_ERROR(
      SplitUrl(url.empty() ? AwsUrl(profile, endpoint.region) : url, endpoint));

  const std::string style = FirstOf({profile.Get("s3.addressing_style"),
                                     profile.Get("addressing_style"), "auto"});
  if (style != "auto" && style != "path" && style != "virtual") {
    return Invalid("the addressing_style of ", profile.title(),
                   " must be auto, path or virtual");
  }
  // AWS's certificates do not cover a name with a dot in it.
  const bool suits_aws_host = url.empty() && IsMadeOf(bucket, "-") &&
                              bucket == absl::AsciiStrToLower(bucket);
  if (style == "virtual" || (style == "auto" && suits_aws_host)) {
    endpoint.host = absl::StrCat(bucket, ".", endpoint.host);
  } else {
    absl::StrAppend(&endpoint.path, "/", bucket);
  }

  if (endpoint.scheme == "http") return endpoint;
  endpoint.ca_bundle = profile.Get("AWS_CA_BUNDLE", "ca_bundle");
  if (endpoint.ca_bundle.empty()) {
    endpoint.ca_bundle = SystemCaBundle();
  } else if (access(endpoint.ca_bundle.c_str(), R_OK) != 0) {
    return Invalid("cannot read the CA bundle ", Printable(endpoint.ca_bundle));
  }
  return endpoint;
}

}  // namespace sherwood::s3
