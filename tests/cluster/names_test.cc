// What a caller names cannot leave its folder, its line or its label.

#include "proto/methods.h"
#include "proto/table_codec.h"
#include "sherwood/v1/checkpoints.pb.h"
#include "tests/support/raw_call.h"
#include "tests/support/secure_cluster.h"

namespace sherwood {
namespace {

constexpr char kControls[] = "\x1b\r\x07\x7f\x9b";

TEST(Names, BadOnesChangeNoFileAndBreakNoLogLine) {
  for (const std::string format : {"text", "json"}) {
    const ScratchFiles files;
    const LoggedServer server({"--checkpoint-dir=" + files.Path("in/saves"),
                               "--log-format=" + format,
                               "--metrics-listen=127.0.0.1:0"});
    const Client client = Must(Client::Connect(server.address()));
    Must(client.CreateTable(Counter("t")));
    Must(client.Save("a"));
    // A checkpoint outside the directory, for a name to reach.
    std::filesystem::copy(files.Path("in/saves/a"), files.Path("in/out"));
    const std::string list = "find " + files.folder();
    const std::string before = Shell(list).output;

    for (const std::string& name : std::vector<std::string>{
             "..", "../out", "a/../../out", files.Path("in/out"), "a/",
             std::string("a\0b", 3), "x\nforged", "x\"} 1\r", "\x1b[2J\x07\x7f",
             "\u009bJ", "\xff", std::string(129, 'n')}) {
      const auto refuses = [&](const char* method,
                               const google::protobuf::Message& request) {
        const absl::Status status = SendRaw(server.address(), method, request);
        EXPECT_FALSE(status.ok()) << method << " took " << name;
        EXPECT_EQ(status.ToString().find_first_of(kControls), std::string::npos)
            << method;
      };
      refuses(method::kCreateTable, ToProto(Counter(name)));
      v1::InstallTableRequest install;
      *install.mutable_record() =
          ToProto(TableRecord{.id = 1, .version = 1, .config = Counter(name)});
      refuses(method::kInstallTable, install);
      *install.mutable_record() =
          ToProto(TableRecord{.id = 1,
                              .version = 1,
                              .config = Counter("u"),
                              .origin = {{name, 1}, 1, 1}});
      refuses(method::kInstallTable, install);
      v1::DescribeTableRequest describe;
      describe.set_name(name);
      refuses(method::kDescribeTable, describe);
      v1::SavePlan save;
      *save.mutable_checkpoint() = ToProto(CheckpointRef{name, 1});
      refuses(method::kBeginSave, save);
      for (const char* method :
           {method::kPollSave, method::kPublishSave, method::kCancelSave})
        refuses(method, save.checkpoint());
      v1::RestorePlan restore;
      restore.set_id(1);
      restore.set_checkpoint(name);
      refuses(method::kCheckRestore, restore);
      restore.set_checkpoint("a");
      restore.add_tables(name);
      refuses(method::kCheckRestore, restore);
      v1::AttachedPiece piece;
      *piece.mutable_checkpoint() = save.checkpoint();
      refuses(method::kWriteAttached, piece);
      refuses(method::kReadAttached, piece);
      v1::DeleteCheckpointRequest remove;
      remove.set_name(name);
      refuses(method::kDeleteCheckpoint, remove);
    }

    EXPECT_EQ(Shell(list).output, before);
    for (const auto& [sample, value] :
         Scrape(MetricsAddress(server.process()) + "/metrics"))
      EXPECT_THAT(sample,
                  testing::MatchesRegex(
                      R"([a-z_]+(\{([a-z]+="[A-Za-z0-9_.+-]+",?)+\})?)"));
    const std::vector<std::string> lines =
        absl::StrSplit(server.log(), '\n', absl::SkipEmpty());
    EXPECT_GT(lines.size(), 100);
    for (const std::string& line : lines) {
      EXPECT_EQ(line.find_first_of(kControls), std::string::npos) << line;
      if (format == "text") {
        EXPECT_THAT(line, testing::ContainsRegex(
                              R"(^\[[0-9T:.Z-]+\] \[shard 0\] \[[a-z]+\] )"));
        continue;
      }
      const auto entry = nlohmann::json::parse(line);
      EXPECT_EQ(entry.at("shard"), 0);
      for (const char* field : {"time", "level", "message"})
        EXPECT_TRUE(entry.at(field).is_string());
    }
  }
}

TEST(Names, MetadataAndPathsCannotCommandATerminal) {
  const ScratchFiles files;
  const TestCluster cluster(1, {"--checkpoint-dir=" + files.folder()});
  const Client client = cluster.Connect();
  Must(client.CreateTable(Counter("t")));
  const std::string note = "é\x1b[2J\r\x7f\xc2\x9b\n";
  Must(client.Save("a", {.metadata = {{"note", note}}}));
  const std::string command = "sherwood --servers " + cluster.addresses();
  for (const char* arguments : {" checkpoints", " checkpoints a", " restore a"})
    EXPECT_TRUE(Ends(Shell(command + arguments), 0,
                     R"(note=é\x1b[2J\r\x7f\xc2\x9b\n)"));
  const std::string json = Shell(command + " checkpoints a --json").output;
  EXPECT_EQ(json.find_first_of(kControls), std::string::npos);
  EXPECT_EQ(nlohmann::json::parse(json)["metadata"]["note"], note);
  EXPECT_TRUE(Ends(Shell(command + " --tls-ca 'x\x1b' tables"), 2,
                   R"(cannot read x\x1b)"));
}

}  // namespace
}  // namespace sherwood
