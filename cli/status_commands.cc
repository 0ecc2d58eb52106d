#include "cli/status_commands.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "base/clock.h"
#include "base/printable.h"
#include "base/status.h"
#include "cli/command_support.h"
#include "cli/status_view.h"
#include "cli/text_table.h"
#include "client/compare_copies.h"
#include "client/describe_servers.h"
#include "core/member.h"
#include "os/stop_signals.h"

namespace sherwood::cli {
namespace {

absl::StatusOr<std::vector<ServerInfo>> AskServers(const Arguments& arguments) {
  return DescribeServers(arguments.servers, OptionsOf(arguments));
}

absl::Status FirstFailure(std::span<const ServerInfo> servers) {
  absl::Status failure;
  for (const ServerInfo& server : servers) failure.Update(server.status);
  for (const ServerInfo& server : servers) {
    const std::optional<FollowerInfo>& follower = server.follower;
    if (follower && (!follower->ready || !follower->trouble.empty()))
      failure.Update(absl::FailedPreconditionError(
          server.address +
          (follower->ready ? " cannot follow its source" : " is not ready")));
  }
  return failure;
}

absl::Status Compare(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(const auto result, internal::CompareCopies(client));
  Json differences = Json::array();
  std::string text = absl::StrCat("Compared ", WithCommas(result.compared),
                                  " copies with their primaries.\n");
  for (const auto& [slot, primary, copy] : result.differences) {
    differences.push_back(
        {{"slot", slot}, {"primary", primary}, {"copy", copy}});
    absl::StrAppend(&text, "Slot ", slot, " differs between ", primary, " and ",
                    copy, ".\n");
  }
  Print(arguments,
        {{"compared", result.compared}, {"differences", differences}}, text);
  return differences.empty() ? absl::OkStatus()
                             : absl::DataLossError("some copies differ");
}

absl::Status Watch(Arguments arguments, double interval_s) {
  // A server that is down must not slow the view of the others.
  if (!arguments.timeout_s)
    arguments.timeout_s = std::clamp(interval_s, 1.0, kDefaultTimeoutSeconds);
  constexpr char kClearScreen[] = "\x1b[H\x1b[J";
  const StopSignals stop({SIGINT, SIGTERM});
  const auto interval = std::chrono::duration_cast<SteadyClock::duration>(
      std::chrono::duration<double>(interval_s));
  std::vector<ServerInfo> before;
  while (std::cout) {
    const auto next = SteadyClock::now() + interval;
    ASSIGN_OR_RETURN(std::vector<ServerInfo> servers, AskServers(arguments));
    const StatusView view = LiveViewOf(servers, before);
    if (arguments.json) {
      std::cout << ToText(view.json, /*indent=*/-1) << std::flush;
    } else if (isatty(STDOUT_FILENO)) {
      std::cout << kClearScreen << view.text << std::flush;
    } else {
      std::cout << view.text << "\n" << std::flush;
    }
    before = std::move(servers);
    if (stop.WaitUntil(next)) break;
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Status(const Arguments& arguments, const StatusOptions& options) {
  if (options.watch) return Watch(arguments, options.interval_s);
  if (options.compare) return Compare(arguments);
  ASSIGN_OR_RETURN(const std::vector<ServerInfo> servers,
                   AskServers(arguments));
  const StatusView view = ViewOf(servers);
  Print(arguments, view.json, view.text);
  RETURN_IF_ERROR(FirstFailure(servers));
  if (servers[0].redundancy.lost > 0)
    return absl::DeadlineExceededError("some slots have no copy");
  RETURN_IF_ERROR(Connect(arguments).status());  // Are they one whole cluster?
  if (std::ranges::count(servers, servers[0].tables, &ServerInfo::tables) !=
      std::ssize(servers))
    std::cerr << "warning: some servers lack tables that others have; "
                 "'sherwood tables' names them\n";
  return absl::OkStatus();
}

absl::Status Drain(const Arguments& arguments, const std::string& server) {
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  uint64_t shown = UINT64_MAX;
  RETURN_IF_ERROR(client.admin().Drain(server, [&](uint64_t done,
                                                   uint64_t total) {
    if (done < total && std::exchange(shown, total - done) != total - done &&
        isatty(STDERR_FILENO))
      std::cerr << CountOf(total - done, "slot") << " left.\n";
  }));
  Print(arguments, {{"drained", server}},
        server + " has no slots, and can be stopped.\n");
  return absl::OkStatus();
}

absl::Status Abandon(const Arguments& arguments, const std::string& server) {
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  RETURN_IF_ERROR(client.admin().Abandon(server));
  Print(arguments, {{"abandoned", server}},
        "Slots that have another copy no longer wait for " + server + ".\n");
  return absl::OkStatus();
}

absl::Status Groups(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(const std::vector<GroupInfo> groups,
                   client.admin().ListGroups());
  TextTable text({"NAME", "WORKERS", "LEFT", "REDUCTION", "STEP", "STATE"});
  Json json = Json::array();
  for (const GroupInfo& group : groups) {
    const char* reduction = group.reduction == Reduction::kSum ? "sum" : "mean";
    std::string state = group.missing.empty()
                            ? "ok"
                            : "waiting for " + NameWorkers(group.missing);
    if (group.generation == 0) state.insert(0, "forming, ");
    if (!group.broken.empty()) state = Printable(group.broken);
    text.Add({group.name, WithCommas(group.size), WithCommas(group.left.size()),
              reduction, WithCommas(group.step), state});
    json.push_back({{"name", group.name},
                    {"size", group.size},
                    {"reduction", reduction},
                    {"generation", std::to_string(group.generation)},
                    {"step", group.step},
                    {"left", group.left},
                    {"missing", group.missing},
                    {"broken", group.broken}});
  }
  Print(arguments, json,
        groups.empty() ? "There are no groups.\n" : text.ToString());
  return absl::OkStatus();
}

absl::Status Ping(const Arguments& arguments) {
  RETURN_IF_ERROR(internal::Ping(arguments.servers, OptionsOf(arguments)));
  Print(arguments, {{"ready", true}}, "Ready.\n");
  return absl::OkStatus();
}

}  // namespace sherwood::cli
