// Running a cluster, and watching it.

#include "cli/flags/flags.h"
#include "cli/status_commands.h"
#include "cli/up_command.h"

namespace sherwood::cli {
namespace {

void AddUp(Commands& commands) {
  const auto [command, options] =
      commands.Add("up", Up, "Run a local cluster until Ctrl-C");
  command.add_option("--shards", options.shards, "How many servers to start")
      ->capture_default_str()
      ->check(CLI::Range(1U, 256U));
  command
      .add_option("--port", options.port,
                  "The first server's port; 0 picks free ones")
      ->capture_default_str();
  command
      .add_option("--slots", options.slots,
                  "How many slots keys are divided into; a power of two")
      ->capture_default_str();
  AddSize(command, "--memory-limit", options.memory_limit_bytes,
          "Each server's memory limit; by default they share 90% of the "
          "machine's memory");
  AddSize(command, "--disk-limit", options.disk_limit_bytes,
          "Each server's disk limit for tables that spill; by default what the "
          "disk has");
  AddPath(command, "--data-dir", options.data_dir,
          "Keeps the tables, in a folder for each shard; by default each "
          "server has ./sherwood-PORT, or none with --port 0")
      ->type_name("DIR");
  command.add_flag("--in-memory", options.in_memory,
                   "Keep no files, and lose the tables when the cluster stops");
  command
      .add_option("--durability", options.durability,
                  "How soon a write reaches the disk, as for sherwood-server")
      ->default_str("log")
      ->check(CLI::IsMember({"checkpoint", "log", "fsync"}));
  CLI::Option* checkpoint_dir = AddCheckpointDir(
      command, options.checkpoint_dir, options.checkpoint_dir_on_demand,
      "Where checkpoints go: a folder, or s3://BUCKET/PREFIX");
  AddSchedule(command, options.checkpoint_seconds, options.keep_checkpoints);
  command
      .add_flag(
          "--temporary-checkpoints", options.temporary_checkpoints,
          "Keep checkpoints in a folder that is removed when the cluster stops")
      ->excludes(checkpoint_dir);
  command.add_flag(
      "--until-input-ends", options.until_input_ends,
      "Stop when standard input ends, as a pipe from a dead program does");
}

void AddStatus(Commands& commands) {
  const auto [command, options] = commands.Add(
      "status", Status, "Show each server's state, rows and memory");
  CLI::Option* watch = command.add_flag(
      "--watch", options.watch, "Show rates, memory and balance until Ctrl-C");
  command
      .add_option("--interval", options.interval_s, "Seconds between updates")
      ->capture_default_str()
      ->check(CLI::Range(0.1, 3600.0).description(""))
      ->needs(watch);
  command
      .add_flag("--compare", options.compare,
                "In an elastic cluster, check that each slot's replicas are "
                "identical")
      ->excludes(watch);
}

}  // namespace

void AddClusterCommands(Commands& commands) {
  AddUp(commands);
  AddStatus(commands);
  commands.Add("ping", Ping,
               "Wait until the servers answer; they may be part of a cluster");
  const auto add_server = [](std::pair<CLI::App&, std::string&> added) {
    const auto [command, server] = added;
    command
        .add_option("server", server,
                    "The server's HOST:PORT, as status shows it")
        ->required();
  };
  add_server(
      commands.Add("drain", Drain,
                   "Move a server's slots to the rest of its elastic cluster"));
  add_server(commands.Add(
      "abandon", Abandon,
      "Stop waiting for a server of an elastic cluster that is gone for good"));
  commands.Add("groups", Groups,
               "List the synchronous groups, and who they wait for");
}

}  // namespace sherwood::cli
