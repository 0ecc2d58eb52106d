#include "server/main/logging.h"

#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "base/printable.h"
#include "server/main/library_logs.h"

namespace sherwood {
namespace {

// The message, which may quote what a peer sent, in a form that stays in its
// line.
class SafeMessage final : public spdlog::custom_flag_formatter {
 public:
  explicit SafeMessage(bool json) : json_(json) {}

  void format(const spdlog::details::log_msg& entry, const std::tm&,
              spdlog::memory_buf_t& out) override {
    const std::string_view text(entry.payload.data(), entry.payload.size());
    const std::string safe = json_
                                 ? nlohmann::json(text).dump(
                                       -1, ' ', /*ensure_ascii=*/true,
                                       nlohmann::json::error_handler_t::replace)
                                 : Printable(text);
    out.append(safe.data(), safe.data() + safe.size());
  }

  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<SafeMessage>(json_);
  }

 private:
  const bool json_;
};

}  // namespace

void StartLogging(const ServerFlags& flags) {
  const bool json = flags.log_format == "json";
  auto formatter = std::make_unique<spdlog::pattern_formatter>(
      spdlog::pattern_time_type::utc);
  const char* shard = json ? R"("shard":%n,)" : "[shard %n] ";
  if (flags.cluster.elastic()) shard = "";
  formatter->add_flag<SafeMessage>('*', json).set_pattern(
      json ? absl::StrCat(R"({"time":"%Y-%m-%dT%T.%fZ","level":"%l",)", shard,
                          R"("message":%*})")
           : absl::StrCat("[%Y-%m-%dT%T.%eZ] ", shard, "[%^%l%$] %*"));
  spdlog::set_default_logger(
      spdlog::stderr_color_mt(std::to_string(flags.shard)));
  spdlog::set_formatter(std::move(formatter));
  spdlog::set_level(spdlog::level::from_str(flags.log_level));

  LogLibraryErrors();
}

}  // namespace sherwood
