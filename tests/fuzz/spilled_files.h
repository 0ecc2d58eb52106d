// A data directory whose table has cold rows, for a fuzzer to damage.

#pragma once

#include <spdlog/spdlog.h>

#include <map>
#include <numeric>

#include "core/settings.h"
#include "server/durability/data_directory.h"
#include "server/spill/spill_rounds.h"
#include "tests/support/memory_file_system.h"
#include "tests/support/test_shard.h"

namespace sherwood {

// One life of a server on that directory. Its memory has no limit, so nothing
// spills unasked.
struct SpilledServer {
  explicit SpilledServer(FileSystem& files)
      : directory(DataDirectory::Open(files, {"/data"}, shard.engine)) {}

  TestShard shard{0, SlotMap::Fixed(4, 1), SystemMicros};
  const absl::StatusOr<std::unique_ptr<DataDirectory>> directory;
};

struct SpilledFiles {
  static constexpr uint32_t kDim = 16;
  static constexpr Key kKeys = 200;

  static std::vector<float> RowOf(Key key) {
    std::vector<float> row(kDim);
    std::iota(row.begin(), row.end(), static_cast<float>(key + 1));
    return row;
  }

  // A first life leaves two files of cold rows, and a snapshot.
  static const SpilledFiles& Get() {
    static const SpilledFiles spilled = [] {
      spdlog::set_level(spdlog::level::off);
      MemoryFileSystem files;
      Fill(files);
      SpilledFiles made;
      for (const std::string folder : {"/data/", "/data/cold/"}) {
        const auto names = files.List(folder.substr(0, folder.size() - 1));
        for (const std::string& name : names.value()) {
          if (name != "cold")
            made.by_path[folder + name] = files.Contents(folder + name);
        }
      }
      return made;
    }();
    return spilled;
  }

  // Damages the files whose paths start so. Each six bytes of the input are an
  // edit: which file, how, where, and with what.
  void Put(MemoryFileSystem& files, std::string_view prefix,
           std::span<const uint8_t> input) const {
    auto copies = by_path;
    std::vector<std::vector<std::byte>*> targets;
    for (auto& [path, bytes] : copies) {
      if (path.starts_with(prefix)) targets.push_back(&bytes);
    }
    for (; input.size() >= 6; input = input.subspan(6)) {
      std::vector<std::byte>& file = *targets[input[0] % targets.size()];
      if (!file.empty())
        Edit(file, input[1], (input[2] << 8 | input[3]) % file.size(),
             input[4] << 8 | input[5],
             *targets[input[0] / 16 % targets.size()]);
    }
    MakeDirectories(files, "/data/cold").IgnoreError();
    for (const auto& [path, bytes] : copies) files.Set(path, bytes);
  }

  std::map<std::string, std::vector<std::byte>> by_path;

 private:
  static void Fill(FileSystem& files) {
    SpilledServer server(files);
    TestShard& shard = server.shard;
    const TableConfig config = {"t", kDim, Sgd(), Constant{0}};
    const uint64_t id =
        shard.catalog().Create(Complete(config).value(), true).value().id;
    shard.catalog().Alter(id, {.spill = true}).value();
    const Catalog::Table table = shard.catalog().Find(id).value();
    ColdTable& cold = table->rows->cold();
    SpillRounds rounds(shard);
    for (Key key = 0; key < kKeys; ++key) {
      shard
          .Write(WriteKind::kAssign, {},
                 {{table, {&key, 1}, RowOf(key).data()}})
          .value();
      // The last rows stay hot.
      if (key % 45 == 44 && !rounds.Run({&table, 1}, {}).ok()) std::abort();
      if (key == kKeys / 2) cold.Seal(*cold.files()->back());
    }
    if (cold.counters().rows < kKeys / 2 ||
        !server.directory.value()->Compact({}).ok())
      std::abort();
  }

  static void Edit(std::vector<std::byte>& file, uint8_t how, size_t at,
                   size_t with, std::vector<std::byte> other) {
    constexpr size_t kRecordBytes =
        16 + sizeof(RowMetadata) + kDim * sizeof(float);
    switch (how % 8) {
      case 0:
        return file.resize(at + with);
      case 1:
        std::fill_n(&file[at], std::min(with, file.size() - at), std::byte{0});
        return;
      case 2:  // A sound record lands in the wrong place.
        other.resize(other.size() + kRecordBytes);
        with %= other.size() / kRecordBytes;
        at -= at % kRecordBytes;
        std::copy_n(&other[with * kRecordBytes],
                    std::min(kRecordBytes, file.size() - at), &file[at]);
        return;
      case 3:  // A snapshot's summary is at its end.
        at = file.size() - 1 - at % std::min<size_t>(file.size(), 512);
        [[fallthrough]];
      default:
        file[at] ^= static_cast<std::byte>(with);
    }
  }
};

}  // namespace sherwood
