#include "server/main/flags.h"

#include <bit>

#include "core/settings.h"
#include "os/address.h"
#include "os/machine.h"
#include "program/command_line.h"
#include "program/default_data_dir.h"
#include "server/main/follower_flags.h"

namespace sherwood {
namespace {

void AddDurability(CLI::App& app, DurabilityOptions& options, bool& in_memory) {
  static const std::map<std::string, DurabilityMode> modes = {
      {"checkpoint", DurabilityMode::kCheckpoint},
      {"log", DurabilityMode::kLog},
      {"fsync", DurabilityMode::kFsync}};
  AddPath(
      app, "--data-dir", options.data_dir,
      "This server's own files, to recover from; by default ./sherwood-PORT, "
      "or none on port 0")
      ->type_name("DIR");
  app.add_flag("--in-memory", in_memory,
               "Keep no files, and lose the tables when the server stops");
  app.add_option_function<std::string>(
         "--durability",
         [&options](const std::string& name) { options.mode = modes.at(name); },
         "Acknowledged writes survive a crash (log) or a power loss too "
         "(fsync), or only snapshots do (checkpoint)")
      ->check(CLI::IsMember(modes))
      ->default_str("log");
  app.add_option("--snapshot-seconds", options.snapshot_seconds,
                 "With --durability checkpoint: the time between snapshots")
      ->check(CLI::Range(1U, 86400U * 30));
  AddSize(app, "--log-limit", options.log_limit_bytes,
          "The log is compacted at this size; by default twice that of the "
          "last snapshot, and at least 256MiB");
  AddSize(app, "--disk-limit", options.disk_limit_bytes,
          "For the files of tables that spill; by default what the disk has");
}

void CompleteDurability(const CLI::App& app, bool in_memory,
                        ServerFlags& flags) {
  DurabilityOptions& options = flags.durability;
  if (in_memory && !options.data_dir.empty())
    throw CLI::ValidationError(
        "--in-memory and --data-dir exclude each other, whether they come from "
        "flags, variables or a config file");
  if (const auto listen = ParseAddress(flags.listen);
      options.data_dir.empty() && !in_memory && listen.ok() &&
      listen->port != 0)
    options.data_dir = DefaultDataDir(listen->port);
  for (const std::string flag :
       {"--durability", "--snapshot-seconds", "--log-limit", "--disk-limit"}) {
    if (options.data_dir.empty() && app.count(flag) > 0)
      throw CLI::ValidationError(
          flag + (in_memory ? " and --in-memory exclude each other"
                            : " needs --data-dir"));
  }
  if (options.disk_limit_bytes < 16 << 20)
    throw CLI::ValidationError("--disk-limit must be at least 16MiB");
  const bool logs = options.mode != DurabilityMode::kCheckpoint;
  if (logs && app.count("--snapshot-seconds") > 0)
    throw CLI::ValidationError(
        "--snapshot-seconds needs --durability checkpoint");
  if (app.count("--log-limit") == 0) return;
  if (!logs)
    throw CLI::ValidationError("--log-limit needs --durability log or fsync");
  if (options.log_limit_bytes < 64 << 10)
    throw CLI::ValidationError("--log-limit must be at least 64KiB");
}

constexpr char kSecurity[] = "Security";

void AddAccess(CLI::App& app, AccessOptions& options) {
  const auto add = [&](const char* flag, std::string& path, const char* help) {
    return app.add_option(flag, path, help)
        ->type_name("FILE")
        ->group(kSecurity);
  };
  CLI::Option* cert = add("--tls-cert", options.tls_cert,
                          "Turns TLS on: the server's certificate, in PEM");
  cert->needs(
      add("--tls-key", options.tls_key, "Its private key")->needs(cert));
  add("--client-ca", options.client_ca,
      "Clients need a certificate from one of these authorities")
      ->needs(cert);
  add("--write-tokens", options.write_tokens,
      "Bearer tokens that may do anything, one on each line")
      ->needs(cert);
  add("--read-tokens", options.read_tokens,
      "Bearer tokens that may change nothing")
      ->needs(cert);
}

// A script's unset variable must not turn a check off.
void CheckAccess(const CLI::App& app) {
  for (const CLI::Option* option : app.get_options()) {
    if (option->get_group() != kSecurity) continue;
    // CLI11 passes over a variable that is empty.
    if (option->count() > 0
            ? option->results().front().empty()
            : std::getenv(option->get_envname().c_str()) != nullptr)
      throw CLI::ValidationError(option->get_name() +
                                 ": the file's name is empty");
  }
}

void AddCluster(CLI::App& app, ClusterOptions& options) {
  constexpr char kGroup[] = "Elastic clusters";
  CLI::Option* etcd =
      app.add_option("--etcd", options.etcd,
                     "Join an elastic cluster, through etcd at these URLs")
          ->delimiter(',')
          ->type_name("URL,...")
          ->default_str("")
          ->group(kGroup)
          ->excludes("--shard", "--shards");
  const auto add = [&](const char* flag, auto& value, const char* help) {
    return app.add_option(flag, value, help)->needs(etcd)->group(kGroup);
  };
  etcd->needs(add("--cluster", options.name, "Its name in etcd"));
  add("--replicas", options.replicas, "Copies of each slot, in all")
      ->check(CLI::Range(1U, 3U));
  add("--advertise", options.advertise,
      "HOST:PORT at which clients and servers reach this one; by default, "
      "where it listens");
  add("--zone", options.zone,
      "Its rack or availability zone; a slot's copies are kept in different "
      "ones");
  AddSize(app, "--move-rate", options.move_bytes_per_second,
          "The most rows that it copies to other servers each second; 64MiB by "
          "default")
      ->needs(etcd)
      ->group(kGroup);
  CLI::Option* etcd_ca = add("--etcd-ca", options.to_etcd.ca,
                             "For https: the authorities that vouch for etcd");
  CLI::Option* cert =
      add("--etcd-cert", options.to_etcd.cert, "A client certificate for etcd")
          ->needs(etcd_ca);
  cert->needs(
      add("--etcd-key", options.to_etcd.key, "Its private key")->needs(cert));
  CLI::Option* peer_ca =
      add("--peer-ca", options.to_peers.ca,
          "With TLS: the authorities that vouch for other servers")
          ->needs("--tls-cert");
  add("--peer-server-name", options.to_peers.server_name,
      "The name in their certificates, if not that of their host")
      ->needs(peer_ca);
  add("--peer-token-file", options.to_peers.token,
      "One of their --write-tokens")
      ->needs(peer_ca);
}

void CompleteCluster(ServerFlags& flags) {
  ClusterOptions& options = flags.cluster;
  const auto require = [](bool holds, const std::string& message) {
    if (!holds) throw CLI::ValidationError(message);
  };
  const auto check = [&](const char* flag, const absl::Status& status) {
    require(status.ok(), absl::StrCat(flag, ": ", status.message()));
  };
  const std::string scheme =
      options.to_etcd.ca.empty() ? "http://" : "https://";
  for (std::string& url : options.etcd) {
    require(url.starts_with(scheme),
            "--etcd takes http://HOST:PORT, or https://HOST:PORT with "
            "--etcd-ca, not " +
                url);
    url.erase(0, scheme.size());
    if (url.ends_with('/')) url.pop_back();
    check("--etcd", ParseAddress(url).status());
  }
  check("--cluster", CheckName(options.name, "cluster"));
  if (!options.zone.empty()) check("--zone", CheckName(options.zone, "zone"));
  const absl::StatusOr<Address> own = ParseAddress(
      options.advertise.empty() ? flags.listen : options.advertise);
  check(options.advertise.empty() ? "--listen" : "--advertise", own.status());
  require(own->host != "0.0.0.0" && own->host != "::" &&
              (options.advertise.empty() || own->port != 0),
          "--advertise must give an address at which others reach this server");
  require(options.move_bytes_per_second >= 64 << 10,
          "--move-rate must be at least 64KiB");
  require(flags.durability.mode != DurabilityMode::kCheckpoint,
          "--etcd needs --durability log or fsync: a snapshot may hold a slot "
          "that was half copied");
  require(!flags.access.has_tls() || !options.to_peers.ca.empty(),
          "--etcd with --tls-cert needs --peer-ca");
  require(!flags.access.has_tokens() || !options.to_peers.token.empty(),
          "--etcd with tokens needs --peer-token-file");
  if (flags.access.client_ca.empty()) return;
  options.to_peers.cert = flags.access.tls_cert;
  options.to_peers.key = flags.access.tls_key;
}

void Check(const ServerFlags& flags) {
  if (!std::has_single_bit(flags.slots))
    throw CLI::ValidationError("--slots must be a power of two");
  if (flags.shard >= flags.shards)
    throw CLI::ValidationError(
        "--shard counts from 0, so it must be less than --shards");
  if (flags.shards > flags.slots)
    throw CLI::ValidationError(
        "--slots must be at least --shards, and 20 times that for an even "
        "load");
}

void CompleteMemory(const CLI::App& app, ServerFlags& flags) {
  auto& [limit, requests] = flags.memory;
  const bool has_limit = app.count("--memory-limit") > 0;
  if (!has_limit) limit = DefaultMemoryLimit();
  if (limit < kLeastMemoryLimit)
    throw CLI::ValidationError(
        std::string("--memory-limit must be at least 128MiB") +
        (has_limit ? ""
                   : ", and nine tenths of what the machine or its cgroup "
                     "allows is less"));
  if (app.count("--request-memory") == 0)
    requests = MemoryPlan::DefaultRequestBytes(limit);
  if (requests < MemoryPlan::kLeastRequestBytes || requests > limit / 4)
    throw CLI::ValidationError(
        "--request-memory must be at least 8MiB, and at most a quarter of "
        "--memory-limit, which is " +
        std::to_string(limit >> 20) + "MiB");
  flags.durability.log_buffer_bytes = flags.memory.log_buffer_bytes();
}

}  // namespace

std::variant<ServerFlags, int> ParseServerFlags(int argc, char** argv) {
  ServerFlags flags = {.threads = UsableCores()};
  CLI::App app("One shard of a Sherwood cluster, or of its followers.",
               "sherwood-server");
  app.option_defaults()->always_capture_default();
  app.add_option("--listen", flags.listen,
                 "HOST:PORT to serve on; port 0 picks a free one");
  app.add_option(
         "--unix-socket", flags.unix_socket,
         "Also serve here, for clients on this host to list as unix:PATH")
      ->type_name("PATH");
  app.add_option(
      "--metrics-listen", flags.metrics_listen,
      "HOST:PORT for Prometheus's /metrics, and for /ready and /live");
  app.add_flag("--insecure", flags.insecure,
               "Allow an address other than loopback, with no authentication");
  app.add_option("--shard", flags.shard, "Which shard this is, from 0");
  app.add_option("--shards", flags.shards, "How many the cluster has")
      ->check(CLI::Range(1U, kMaxSlots));
  app.add_option("--slots", flags.slots,
                 "A power of two, the same on every shard")
      ->check(CLI::Range(1U, kMaxSlots));
  app.add_option("--threads", flags.threads,
                 "For pulls and pushes; by default one for each core that the "
                 "machine or its cgroup allows")
      ->check(CLI::Range(1U, 1024U));
  AddSize(app, "--memory-limit", flags.memory.limit_bytes,
          "For the whole process; by default nine tenths of what the machine "
          "or its cgroup allows");
  AddSize(app, "--request-memory", flags.memory.request_bytes,
          "The part of it for requests and replies in flight; by default a "
          "twentieth, up to 1GiB");
  AddCheckpointDir(app, flags.checkpoint_dir, flags.checkpoint_dir_on_demand,
                   "Where checkpoints go: a folder that all shards share, or "
                   "s3://BUCKET/PREFIX");
  AddSchedule(app, flags.checkpoint_seconds, flags.keep_checkpoints);
  bool in_memory = false;
  AddDurability(app, flags.durability, in_memory);
  app.add_option("--log-level", flags.log_level, "Logs go to standard error")
      ->check(CLI::IsMember({"debug", "info", "warning", "error"}));
  app.add_option("--log-format", flags.log_format,
                 "Either way, an entry is one line")
      ->check(CLI::IsMember({"text", "json"}));
  AddAccess(app, flags.access);
  AddCluster(app, flags.cluster);
  AddFollower(app, flags.follower);
  AddVariablesAndConfigFile(app);
  const auto complete = [&] {
    Check(flags);
    CompleteMemory(app, flags);
    CheckAccess(app);
    CheckFollower(app, flags.follower);
    if (flags.follower.follows()) return;
    CompleteDurability(app, in_memory, flags);
    if (flags.cluster.elastic()) CompleteCluster(flags);
  };
  if (const std::optional<int> exit_code = Parse(app, argc, argv, complete))
    return *exit_code;
  return flags;
}

}  // namespace sherwood
