// Usage: simulation FIRST_SEED [LAST_SEED]
//
// Runs a cluster through faults, once for each seed. Given one seed, it shows
// every server's log too. docs/simulation.md says more.

#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>

#include "absl/strings/numbers.h"
#include "server/checkpoints/salvage.h"
#include "tests/simulation/faults.h"
#include "tests/simulation/followers.h"

namespace sherwood::simulation {
namespace {

constexpr int kFaults = 40;  // For each seed.
constexpr unsigned kMostRealSeconds = 200;

double Seconds() { return std::chrono::duration<double>(Elapsed()).count(); }

class LogSink final
    : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
  void sink_it_(const spdlog::details::log_msg& entry) override {
    std::printf("%8.3f %-9s %.*s\n", Seconds(),
                CurrentProcess().machine.name.c_str(),
                static_cast<int>(entry.payload.size()), entry.payload.data());
  }
  void flush_() override {}
};

void CheckAtRest(const World& world) {
  SleepFor(std::chrono::seconds(4));
  const int64_t revision = world.etcd.data().revision;
  SleepFor(std::chrono::seconds(4));
  if (world.etcd.data().revision != revision)
    Fail("an idle cluster keeps writing to etcd");
  if (world.state()->health().crowded > 0) Fail("two copies share a zone");
}

// Returns the percentage. It is usually near 90, but a short run on five
// servers writes less than twice what their memory holds.
uint64_t CheckRowsAreCold(const World& world) {
  uint64_t rows = 0, cold_rows = 0;
  for (const Host& host : world.hosts) {
    const auto table = host.shard().catalog().Find("wide");
    if (!table.ok()) Fail(table.status().ToString());
    rows += (*table)->rows->size(kRows);
    cold_rows += (*table)->rows->cold().counters().rows;
  }
  if (4 * cold_rows <= rows)
    Fail(absl::StrCat("only ", cold_rows, " of ", rows, " rows are cold"));
  return 100 * cold_rows / rows;
}

void CopyFolder(MemoryFileSystem& from, const std::string& from_path,
                MemoryFileSystem& to, const std::string& to_path) {
  to.MakeDirectory(to_path).IgnoreError();
  for (const std::string& name :
       from.List(from_path).value_or(std::vector<std::string>())) {
    const std::string source = absl::StrCat(from_path, "/", name);
    const std::string target = absl::StrCat(to_path, "/", name);
    name == "cold" ? CopyFolder(from, source, to, target)
                   : to.Set(target, from.Contents(source));
  }
}

// Everything dies, etcd for good, and the disks are brought to one machine.
void CheckSalvage(World& world, const Trainers& trainers) {
  MemoryFileSystem files;
  std::vector<std::string> data_dirs;
  for (Host& host : world.hosts) host.Kill();
  for (Host& host : world.hosts)
    CopyFolder(host.disk().contents(), "/data", files,
               data_dirs.emplace_back("/" + host.machine.name));
  const CheckpointDirectory saves(files, "/saves", /*on_demand=*/true);
  const auto salvaged = SalvageCluster(files, data_dirs, saves, "last", false);
  if (!salvaged.ok()) Fail("salvage: " + salvaged.status().ToString());
  trainers.Check(saves, "last");
}

[[noreturn]] void Simulate(uint64_t seed) {
  Machine machine = {"faults"};
  Process process = {machine};
  Begin(seed, process);
  const Shape shape = Shape::Draw(seed);
  std::printf("seed %lu: %s\n", seed, shape.ToString().c_str());
  World world(shape);
  Trainers trainers(world);
  Faults faults(world, trainers);
  faults.Settle();
  // Cleaning a full disk is most of the work of such a seed.
  const int count = shape.spills && shape.fills_memory ? kFaults / 2 : kFaults;
  for (int i = 0; i < count; ++i) faults.Next();
  faults.Settle();
  trainers.Stop();
  Expect(world, "the last moves", std::chrono::seconds(30),
         [&] { return world.IsSettled(); });
  trainers.Check();
  ExpectFollowersToCatchUp(world);
  CheckAtRest(world);
  if (shape.spills)
    std::printf("  %lu%% of the wide rows are cold\n", CheckRowsAreCold(world));
  if (shape.durability) CheckSalvage(world, trainers);
  // Any difference between two runs would change the last number.
  std::printf("  passed: %d faults, %lu pushes, %.0f s, trace %016lx\n", count,
              trainers.pushes(), Seconds(), Random());
  std::_Exit(0);
}

// A run leaves its dead servers in memory, so each has a process of its own.
bool Passes(uint64_t seed) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(kMostRealSeconds);
    Simulate(seed);
  }
  int status = -1;
  waitpid(child, &status, 0);
  if (WIFSIGNALED(status))
    std::printf("FAILED by signal %d\n", WTERMSIG(status));
  return status == 0;
}

}  // namespace
}  // namespace sherwood::simulation

int main(int argc, char** argv) {
  using namespace sherwood::simulation;
  uint64_t first = 0, last = 0;
  if (argc < 2 || argc > 3 || !absl::SimpleAtoi(argv[1], &first) ||
      !absl::SimpleAtoi(argv[argc - 1], &last)) {
    std::fputs("Usage: simulation FIRST_SEED [LAST_SEED]\n", stderr);
    return 2;
  }
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  // Entries are made either way, so that both runs of a seed are the same.
  spdlog::default_logger()->sinks().clear();
  if (argc == 2) {
    spdlog::default_logger()->sinks().push_back(std::make_shared<LogSink>());
    Simulate(first);
  }
  uint64_t failures = 0;
  for (uint64_t seed = first; seed <= last; ++seed)
    failures += Passes(seed) ? 0 : 1;
  std::printf("%lu of %lu seeds failed\n", failures, last - first + 1);
  return failures == 0 ? 0 : 1;
}
