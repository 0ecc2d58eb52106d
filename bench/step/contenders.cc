#include "bench/step/contenders.h"

#include "absl/strings/str_cat.h"
#include "bench/step/baseline.h"

namespace sherwood::bench {
namespace {

// One way of running Sherwood.
struct StepSetup {
  const char* name;
  bool grpc = false;
  Layout layout = Layout::kAuto;
  bool log = false;
  bool spill = false;
};

constexpr StepSetup kStepSetups[] = {
    {.name = "Sherwood, over gRPC", .grpc = true},
    {.name = "Sherwood"},
    {.name = "Sherwood, packed", .layout = Layout::kPacked},
    {.name = "Sherwood, with a log", .log = true},
    {.name = "Sherwood, with a log and spill", .log = true, .spill = true}};

StepContender StartBaseline(const StepModel& model, const Cores& cores) {
  cores.MoveTo(0);
  auto server = Must(
      ServerProcess::Start({SiblingProgram("sherwood-bench"), "baseline-server",
                            absl::StrCat(model.tables), absl::StrCat(model.dim),
                            model.adam ? "true" : "false"}));
  cores.MoveTo(1);
  Callers callers =
      EachWith([&] { return ConnectToBaseline(server->address(), model); });
  return {"baseline", std::move(server), std::move(callers)};
}

StepContender StartSherwood(const StepSetup& setup, const StepModel& model,
                            const Cores& cores, const std::string& folder) {
  std::vector<std::string> flags = {"--log-level=warning", "--threads=1"};
  if (setup.log) flags.emplace_back("--durability=log");
  cores.MoveTo(0);
  LocalCluster cluster = Must(LocalCluster::Start(
      1, 0, flags,
      setup.log ? folder + (setup.spill ? "/spill" : "/plain") : ""));
  cores.MoveTo(1);
  TableConfig config = StepTable(model);
  config.layout = setup.layout;
  config.spill = setup.spill;
  Callers callers = CallersOf(
      ConnectTo(cluster, {}, setup.grpc ? Transport::kGrpc : Transport::kAuto),
      config, kCallsInFlight, model.tables);
  return {setup.name, std::move(cluster.servers[0]), std::move(callers)};
}

}  // namespace

std::vector<StepContender> StartContenders(const StepModel& model,
                                           const Cores& cores,
                                           const std::string& folder) {
  std::vector<StepContender> contenders;
  contenders.push_back(StartBaseline(model, cores));
  for (const StepSetup& setup : kStepSetups)
    contenders.push_back(StartSherwood(setup, model, cores, folder));
  return contenders;
}

}  // namespace sherwood::bench
