#include "s3/credentials.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "s3/credential_process.h"

namespace sherwood::s3 {
namespace {

constexpr absl::Duration kRenewAhead = absl::Minutes(5);

constexpr char kCredentialAdvice[] =
    "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give a profile keys "
    "or a credential_process. For a role or SSO, use a profile with "
    "'credential_process = aws configure export-credentials --profile OTHER'";

absl::StatusOr<Credentials> Checked(Credentials credentials) {
  if (credentials.key_id.empty() || credentials.secret.empty()) {
    return Invalid(
        credentials.source, " gives no ",
        credentials.key_id.empty() ? "access key ID" : "secret access key");
  }
  // The key ID and the token go into headers.
  if (!std::ranges::all_of(credentials.key_id + credentials.token,
                           absl::ascii_isgraph)) {
    return Invalid(credentials.source,
                   " gives an access key ID or a session token with a space "
                   "or an unprintable character in it");
  }
  return credentials;
}

// Credentials as they are written down, or the command that prints them.
struct Source {
  Credentials credentials;
  std::string command;
};

absl::StatusOr<Source> SourceIn(const Profile& profile) {
  Credentials keys = {Variable("AWS_ACCESS_KEY_ID"),
                      Variable("AWS_SECRET_ACCESS_KEY"),
                      Variable("AWS_SESSION_TOKEN"), "the environment"};
  if (keys.key_id.empty() && keys.secret.empty()) {
    // Any keys beside a role are for assuming it, and not for the bucket.
    if (!profile.Get("role_arn").empty()) {
      return Invalid(profile.title(),
                     " has a role_arn, and Sherwood assumes no roles: ",
                     kCredentialAdvice);
    }
    keys = {profile.Get("aws_access_key_id"),
            profile.Get("aws_secret_access_key"),
            profile.Get("aws_session_token"), profile.title()};
  }
  if (!keys.key_id.empty() || !keys.secret.empty()) {
    ASSIGN_OR_RETURN(keys, Checked(keys));
    return Source{keys};
  }
  if (std::string command = profile.Get("credential_process"); !command.empty())
    return Source{{.source = "the credential_process of " + profile.title()},
                  std::move(command)};
  if (!(profile.Get("sso_session") + profile.Get("sso_start_url")).empty()) {
    return Invalid(profile.title(),
                   " uses SSO, which Sherwood does not: ", kCredentialAdvice);
  }
  return Invalid("there are no AWS credentials in the environment or in ",
                 profile.title(), ": ", kCredentialAdvice);
}

absl::StatusOr<Credentials> ParseOutput(const std::string& output,
                                        const std::string& source) {
  const auto json = nlohmann::json::parse(output, nullptr, false);
  if (!json.contains("Version") || json["Version"] != 1)
    return Invalid(source, " did not print a JSON object with \"Version\": 1");
  const auto text = [&](const char* key) -> std::string {
    if (!json.contains(key) || json[key].is_structured()) return "";
    if (json[key].is_string()) return json[key];
    return json[key].is_null() ? "" : json[key].dump();
  };
  Credentials credentials = {text("AccessKeyId"), text("SecretAccessKey"),
                             text("SessionToken"), source};
  if (const std::string expiry = text("Expiration");
      !expiry.empty() && !absl::ParseTime(absl::RFC3339_full, expiry,
                                          &credentials.expiry, nullptr)) {
    return Invalid(source, " printed an Expiration that is not a time such as ",
                   "2030-01-31T12:00:00Z");
  }
  if (credentials.expiry <= absl::Now())
    return Invalid(source, " printed credentials that have expired");
  return Checked(credentials);
}

absl::StatusOr<Credentials> FetchCredentials(Timeouts::Time limit,
                                             const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const Profile profile, Profile::Read());
  ASSIGN_OR_RETURN(const Source source, SourceIn(profile));
  if (source.command.empty()) return source.credentials;
  const std::string& name = source.credentials.source;
  const auto output = OutputOf(source.command, limit, stop);
  if (output.ok()) return ParseOutput(*output, name);
  return absl::Status(output.status().code(),
                      absl::StrCat(name, " ", output.status().message()));
}

}  // namespace

absl::Status CheckForCredentials(const Profile& profile) {
  return SourceIn(profile).status();
}

absl::StatusOr<Credentials> CredentialCache::Get(const std::stop_token& stop) {
  MutexLock lock(mutex_);
  // One thread fetches. The others go on with the old credentials if they can,
  // and else share its result.
  while (is_fetching_ && absl::Now() >= kept_.expiry) {
    if (!fetched_.wait(lock, stop, [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
          return !is_fetching_;
        }))
      return absl::CancelledError("interrupted");
    if (!last_fetch_.ok() && !absl::IsCancelled(last_fetch_))
      return last_fetch_;
  }
  if (is_fetching_ || absl::Now() < fetch_at_) return kept_;

  is_fetching_ = true;
  lock.unlock();
  auto fetched = FetchCredentials(process_limit_, stop);
  lock.lock();
  is_fetching_ = false;
  last_fetch_ = fetched.status();
  fetched_.notify_all();
  if (fetched.ok()) kept_ = *fetched;
  const absl::Time now = absl::Now();
  fetch_at_ = kept_.expiry - std::clamp((kept_.expiry - now) / 2,
                                        absl::ZeroDuration(), kRenewAhead);
  if (now < kept_.expiry) return kept_;
  return fetched;
}

void CredentialCache::Forget(const Credentials& refused) {
  const MutexLock lock(mutex_);
  if (kept_ == refused) kept_.expiry = fetch_at_ = absl::InfinitePast();
}

}  // namespace sherwood::s3
