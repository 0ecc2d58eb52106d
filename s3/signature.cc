#include "s3/signature.h"

#include <openssl/hmac.h>
#include <openssl/md5.h>
#include <openssl/sha.h>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/invariant.h"

namespace sherwood::s3 {
namespace {

std::string PercentEncode(const std::string& text, absl::string_view kept) {
  constexpr char kDigits[] = "0123456789ABCDEF";
  std::string encoded;
  for (const char c : text) {
    if (absl::ascii_isalnum(c) || absl::StrContains(kept, c)) {
      encoded += c;
    } else {
      encoded += {'%', kDigits[(c >> 4) & 15], kDigits[c & 15]};
    }
  }
  return encoded;
}

std::string Sha256Hex(Bytes bytes) {
  std::string digest(SHA256_DIGEST_LENGTH, 0);
  SHA256(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(),
         reinterpret_cast<uint8_t*>(digest.data()));
  return absl::BytesToHexString(digest);
}

std::string Hmac(const std::string& key, const std::string& text) {
  std::string digest(SHA256_DIGEST_LENGTH, 0);
  SHERWOOD_INVARIANT(
      HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
           reinterpret_cast<const uint8_t*>(text.data()), text.size(),
           reinterpret_cast<uint8_t*>(digest.data()), nullptr) != nullptr);
  return digest;
}

}  // namespace

std::string EncodePath(const std::string& path) {
  return PercentEncode(path, "-_.~/");
}

std::string EncodeQuery(const Fields& query) {
  return absl::StrJoin(query, "&", [](std::string* out, const auto& field) {
    absl::StrAppend(out, field.first, "=", PercentEncode(field.second, "-_.~"));
  });
}

// Every store checks an MD5, and some ignore a SHA-256. The signature covers
// the MD5, so one pass over the body is enough. A FIPS system has no MD5.
Fields DigestHeaders(Bytes body) {
  std::string md5(MD5_DIGEST_LENGTH, 0);
  if (body.empty() ||
      EVP_Q_digest(nullptr, "MD5", nullptr, body.data(), body.size(),
                   reinterpret_cast<uint8_t*>(md5.data()), nullptr) != 1)
    return {{"x-amz-content-sha256", Sha256Hex(body)}};
  return {{"content-md5", absl::Base64Escape(md5)},
          {"x-amz-content-sha256", "UNSIGNED-PAYLOAD"}};
}

void Sign(const std::string& method, const std::string& path,
          const std::string& query, const std::string& region,
          const Credentials& credentials, absl::Time now, Fields& headers) {
  const std::string time =
      absl::FormatTime("%Y%m%dT%H%M%SZ", now, absl::UTCTimeZone());
  headers["x-amz-date"] = time;
  if (!credentials.token.empty())
    headers["x-amz-security-token"] = credentials.token;

  std::string request = absl::StrCat(method, "\n", path, "\n", query, "\n");
  std::string names;
  for (const auto& [name, value] : headers) {
    absl::StrAppend(&request, name, ":", value, "\n");
    absl::StrAppend(&names, names.empty() ? "" : ";", name);
  }
  absl::StrAppend(&request, "\n", names, "\n",
                  headers.at("x-amz-content-sha256"));

  const std::string steps[] = {time.substr(0, 8), region, "s3", "aws4_request"};
  const std::string scope = absl::StrJoin(steps, "/");
  std::string key = "AWS4" + credentials.secret;
  for (const std::string& step : steps) key = Hmac(key, step);
  const std::string signature =
      Hmac(key, absl::StrCat("AWS4-HMAC-SHA256\n", time, "\n", scope, "\n",
                             Sha256Hex(std::as_bytes(std::span(request)))));
  headers["authorization"] =
      absl::StrCat("AWS4-HMAC-SHA256 Credential=", credentials.key_id, "/",
                   scope, ",SignedHeaders=", names,
                   ",Signature=", absl::BytesToHexString(signature));
}

}  // namespace sherwood::s3
