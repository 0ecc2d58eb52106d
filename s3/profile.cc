#include "s3/profile.h"

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/printable.h"
#include "base/status.h"

namespace sherwood::s3 {
namespace {

using Sections = std::map<std::string, Profile::Section>;

constexpr size_t kMaxFileBytes = 4 << 20;

// A file that does not exist is empty.
absl::StatusOr<std::string> TextOf(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file && (errno == ENOENT || errno == ENOTDIR)) return "";
  std::string text;
  for (char byte = 0; text.size() <= kMaxFileBytes && file.get(byte);)
    text += byte;
  if (text.size() > kMaxFileBytes) return Invalid(path, " is over 4 MiB");
  if (!file.eof()) return Invalid("cannot read ", path, ": ", strerror(errno));
  if (absl::StrContains(text, '\0'))
    return Invalid(path, " is UTF-16, or is not text: save it as UTF-8");
  return absl::StrReplaceAll(absl::StripPrefix(text, "\xef\xbb\xbf"),
                             {{"\r\n", "\n"}, {"\r", "\n"}});
}

// A value without the comment after it or the quotes around it.
absl::string_view Bare(absl::string_view value) {
  for (const char* comment : {" #", " ;", "\t#", "\t;"})
    value = value.substr(0, value.find(comment));
  value = absl::StripAsciiWhitespace(value);
  const bool is_quoted = value.size() > 1 && value.front() == value.back() &&
                         (value.front() == '"' || value.front() == '\'');
  return is_quoted ? value.substr(1, value.size() - 2) : value;
}

// "[ profile  a ]" is the section "profile a".
std::string SectionName(absl::string_view inside_brackets) {
  return absl::StrJoin(absl::StrSplit(inside_brackets, absl::ByAnyChar(" \t\""),
                                      absl::SkipEmpty()),
                       " ");
}

absl::StatusOr<Sections> ReadSections(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string text, TextOf(path));
  Sections sections;
  Profile::Section* section = nullptr;
  // A key with no value is the parent of the lines that are indented under it.
  std::string parent;
  size_t parent_indent = 0;
  int number = 0;
  for (const absl::string_view whole : absl::StrSplit(text, '\n')) {
    ++number;
    const absl::string_view line = absl::StripAsciiWhitespace(whole);
    if (line.empty() || line[0] == '#' || line[0] == ';') continue;
    const size_t end = line.find_first_of(line[0] == '[' ? "]" : "=:");
    if (end == line.npos) {
      return Invalid("line ", number, " of ", path,
                     " is neither a [section] nor a key = value");
    }
    if (line[0] == '[') {
      section = &sections[SectionName(line.substr(1, end - 1))];
      parent.clear();
      continue;
    }
    if (section == nullptr) {
      return Invalid("line ", number, " of ", path,
                     " comes before any section, such as [default]");
    }
    const std::string key =
        absl::AsciiStrToLower(absl::StripAsciiWhitespace(line.substr(0, end)));
    const absl::string_view rest = line.substr(end + 1);
    // A command's quotes and semicolons are the shell's to read.
    const std::string value(key == "credential_process"
                                ? absl::StripAsciiWhitespace(rest)
                                : Bare(rest));
    const size_t indent = line.data() - whole.data();
    if (!parent.empty() && indent > parent_indent) {
      (*section)[absl::StrCat(parent, ".", key)] = value;
    } else {
      (*section)[key] = value;
      parent = value.empty() ? key : "";
      parent_indent = indent;
    }
  }
  return sections;
}

std::string AwsFile(const char* variable, const char* name) {
  std::string path = Variable(variable);
  if (path.empty()) path = absl::StrCat("~/.aws/", name);
  return path.starts_with("~/") ? Variable("HOME") + path.substr(1) : path;
}

}  // namespace

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  // A Kubernetes secret that was made from a file often ends with a newline.
  return std::string(absl::StripAsciiWhitespace(value != nullptr ? value : ""));
}

absl::StatusOr<Profile> Profile::Read() {
  std::string name = Variable("AWS_PROFILE");
  if (name.empty()) name = Variable("AWS_DEFAULT_PROFILE");
  if (name.empty()) name = "default";
  const std::string config_path = AwsFile("AWS_CONFIG_FILE", "config");
  const std::string keys_path =
      AwsFile("AWS_SHARED_CREDENTIALS_FILE", "credentials");
  ASSIGN_OR_RETURN(Sections config, ReadSections(config_path));
  ASSIGN_OR_RETURN(Sections keys, ReadSections(keys_path));

  Profile profile;
  profile.title_ = absl::StrCat("the AWS profile '", Printable(name), "'");
  const std::string heading = "profile " + name;
  if (name != "default" && !keys.contains(name) && !config.contains(heading)) {
    return Invalid(profile.title_, " is neither [", Printable(name), "] in ",
                   keys_path, " nor [", Printable(heading), "] in ",
                   config_path);
  }
  // The first to have a key wins, and a token goes only with its own keys.
  Section& values = profile.values_;
  const auto add = [&](const Section& section) {
    values.insert(section.begin(), section.end());
    if (values.contains("aws_access_key_id"))
      values.emplace("aws_session_token", "");
  };
  add(keys[name]);
  add(config[heading]);
  if (name == "default") add(config[name]);
  if (const std::string services = profile.Get("services"); !services.empty()) {
    if (!config.contains("services " + services)) {
      return Invalid(profile.title_, " needs [services ", Printable(services),
                     "], which is not in ", config_path);
    }
    add(config["services " + services]);
  }
  return profile;
}

std::string Profile::Get(const std::string& key) const {
  const auto found = values_.find(key);
  return found != values_.end() ? found->second : "";
}

std::string Profile::Get(const char* variable, const std::string& key) const {
  const std::string value = Variable(variable);
  return value.empty() ? Get(key) : value;
}

}  // namespace sherwood::s3
