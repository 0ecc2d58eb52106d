// Running a cluster, and watching it.

#include "cli/flags/flags.h"

namespace sherwood::cli {
namespace {

void AddUpFlags(CLI::App& command, Arguments& arguments) {
  command.add_option("--shards", arguments.shards, "How many servers")
      ->capture_default_str()
      ->check(CLI::Range(1U, 256U));
  command
      .add_option("--port", arguments.port,
                  "The first server's port; 0 picks free ones")
      ->capture_default_str();
  command.add_option("--slots", arguments.slots, "A power of two")
      ->capture_default_str();
  AddSize(command, "--memory-limit", arguments.memory_limit_bytes,
          "For each server; by default they share what one would take");
  AddSize(command, "--disk-limit", arguments.disk_limit_bytes,
          "For each server's files of tables that spill; by default what the "
          "disk has");
  AddPath(
      command, "--data-dir", arguments.data_dir,
      "Keeps the tables, in a folder for each shard; by default each server "
      "has ./sherwood-PORT, or none with --port 0")
      ->type_name("DIR");
  command.add_flag("--in-memory", arguments.in_memory,
                   "Keep no files, and lose the tables when the cluster stops");
  command
      .add_option("--durability", arguments.durability,
                  "As for sherwood-server")
      ->default_str("log")
      ->check(CLI::IsMember({"checkpoint", "log", "fsync"}));
  CLI::Option* checkpoint_dir = AddCheckpointDir(
      command, arguments.checkpoint_dir, arguments.checkpoint_dir_on_demand,
      "Where checkpoints go: a folder, or s3://BUCKET/PREFIX");
  AddSchedule(command, arguments.checkpoint_seconds,
              arguments.keep_checkpoints);
  command
      .add_flag("--temporary-checkpoints", arguments.temporary_checkpoints,
                "Keep them in a folder that goes when the cluster stops")
      ->excludes(checkpoint_dir);
  command.add_flag(
      "--until-input-ends", arguments.until_input_ends,
      "Stop when standard input ends, as a pipe from a dead program does");
}

void AddStatusFlags(CLI::App& command, Arguments& arguments) {
  CLI::Option* watch =
      command.add_flag("--watch", arguments.watch,
                       "Show rates, memory and balance until Ctrl-C");
  command
      .add_option("--interval", arguments.interval_s, "Seconds between looks")
      ->capture_default_str()
      ->check(CLI::Range(0.1, 3600.0).description(""))
      ->needs(watch);
  command
      .add_flag(
          "--compare", arguments.compare,
          "In an elastic cluster, check that each slot's copies are alike")
      ->excludes(watch);
}

}  // namespace

void AddClusterCommands(Commands& commands) {
  Arguments& arguments = commands.arguments();
  AddUpFlags(commands.Add("up", Up, "Run a local cluster until Ctrl-C"),
             arguments);

  AddStatusFlags(commands.Add("status", Status,
                              "Show each server's state, rows and memory"),
                 arguments);
  commands.Add("ping", Ping,
               "Wait until the servers answer; they may be part of a cluster");
  commands
      .Add("drain", Drain,
           "Move a server's slots to the rest of its elastic cluster")
      .add_option("server", arguments.server,
                  "Its HOST:PORT, as status shows it")
      ->required();
  commands
      .Add("abandon", Abandon,
           "Stop waiting for a server of an elastic cluster that is gone for "
           "good")
      .add_option("server", arguments.server,
                  "Its HOST:PORT, as status shows it")
      ->required();
  commands.Add("groups", Groups,
               "List the synchronous groups, and who they wait for");
}

}  // namespace sherwood::cli
