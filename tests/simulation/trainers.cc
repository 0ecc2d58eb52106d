#include "tests/simulation/trainers.h"

#include <numeric>

#include "absl/strings/match.h"
#include "client/compare_copies.h"
#include "storage/checkpoint/checkpoint.h"

namespace sherwood::simulation {
namespace {

using namespace std::chrono_literals;

constexpr size_t kApart = 3;  // Trainers, and those that form a group.
constexpr uint32_t kInStep = 2;
constexpr Key kHotKeys = 400;
// Trainer i alone writes key kOwnKeys + i.
constexpr Key kOwnKeys = 1'000'000;

void Require(const absl::Status& status, const std::string& doing) {
  if (!status.ok()) Fail(doing + ": " + status.ToString());
}

template <typename T>
T Require(absl::StatusOr<T> result, const std::string& doing) {
  Require(result.status(), doing);
  return *std::move(result);
}

std::vector<Key> DrawKeys(size_t count, Key below) {
  std::vector<Key> keys(count);
  for (Key& key : keys) key = Below(below);
  return keys;
}

std::vector<float> OnesFor(const Table& table, std::span<const Key> keys) {
  std::vector<float> gradients(keys.size() * table.dim(), -1);
  return gradients;
}

// A pull promotes rows, on the primary alone.
void PullWholeRows(const Table& table, std::span<const Key> keys) {
  std::vector<float> rows(keys.size() * table.dim());
  const absl::Status status = table.Pull(keys, rows);
  if (absl::IsDeadlineExceeded(status)) return;
  Require(status, "pull");
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i] != rows[i - i % table.dim()]) Fail("a pulled row is torn");
  }
}

}  // namespace

Trainers::Trainers(World& world) : world_(world) {
  const Client client = Connect();
  const Table hot = Require(client.CreateTable(Counter("hot", 2)), "create");
  TableConfig config = Counter("wide", 100);
  if (world.shape.evicts) config.retention.eviction = Eviction::kLru;
  const Table wide = Require(client.CreateTable(config), "create");
  // These keys are never turned away.
  std::vector<Key> keys(kHotKeys + kApart);
  std::iota(keys.begin(), keys.end(), 0);
  std::iota(keys.begin() + kHotKeys, keys.end(), kOwnKeys);
  Require(hot.Assign(keys, std::vector<float>(2 * keys.size())), "assign");
  if (world.shape.spills && !world.shape.fills_memory) Fill(wide);

  last_began_.resize(kApart + (OneIn(2) ? kInStep : 0));
  for (size_t i = 0; i < last_began_.size(); ++i)
    threads_.push_back(
        Spawn(world.trainer_process, [this, i] { Train(i, i >= kApart); }));
  if (!world.shape.fills_memory)
    threads_.push_back(Spawn(world.trainer_process, [this] { Administer(); }));
  if (world.shape.followers > 0) {
    Require(client.CreateTable(Counter("churned", 1)), "create");
    threads_.push_back(Spawn(world.trainer_process, [this] { Churn(); }));
  }
}

TableConfig Trainers::Counter(const std::string& name, uint32_t dim) const {
  TableConfig config = {name, dim, Sgd{1}, Constant{0}};
  // Some tables stay in memory, and compete for it.
  config.spill = world_.shape.spills && (name == "wide" || !OneIn(4));
  return config;
}

Client Trainers::Connect(std::chrono::seconds timeout) const {
  return Require(
      Client::Connect(AddressesOf(world_.hosts), {.timeout = timeout}),
      "connect");
}

void Trainers::Fill(const Table& wide) {
  std::vector<Key> keys(100);
  for (Key first = 0; first < world_.shape.wide_keys(); first += keys.size()) {
    std::iota(keys.begin(), keys.end(), first);
    Require(wide.Push(keys, OnesFor(wide, keys)), "fill");
    Count("wide", keys, {});
  }
}

void Trainers::Train(size_t trainer, bool in_step) {
  // Some give up early, and resume.
  const Client client = trainer == 0 ? Connect(2s) : Connect();
  const Table hot = Require(client.OpenTable("hot"), "open");
  const Table wide = Require(client.OpenTable("wide"), "open");
  std::optional<Group> group;
  if (in_step) {
    group = Require(client.JoinGroup({"group", kInStep,
                                      static_cast<uint32_t>(trainer - kApart),
                                      Reduction::kSum}),
                    "join");
  }
  // It calls one server, so nobody else tells it when that has been replaced.
  const bool is_narrow = trainer == 1;
  const Shape& shape = world_.shape;
  const size_t most_wide = shape.fills_memory ? 60 : (shape.spills ? 16 : 4);
  for (; !must_stop_; Rest(300ms)) {
    std::vector<Key> keys = DrawKeys(is_narrow ? 0 : Below(12), kHotKeys);
    const Key own = kOwnKeys + trainer;
    if (!in_step) keys.push_back(own);
    const std::vector<Key> wide_keys =
        in_step || is_narrow ? std::vector<Key>()
                             : DrawKeys(Below(most_wide), shape.wide_keys());
    if (shape.spills && OneIn(2)) PullWholeRows(wide, wide_keys);
    const std::vector<float> ones[] = {OnesFor(hot, keys),
                                       OnesFor(wide, wide_keys)};
    const PushBatch batches[] = {{hot, keys, ones[0]},
                                 {wide, wide_keys, ones[1]}};
    const Duration began = Elapsed();
    Receipt receipt;
    absl::Status status =
        group ? group->Push(batches, &receipt) : client.Push(batches, &receipt);
    while (absl::IsDeadlineExceeded(status) && !group)
      status = receipt.Resume();
    if (!absl::IsResourceExhausted(status) || receipt.turned_away().empty())
      Require(status, "push");
    Count("hot", keys, receipt);
    if (!world_.shape.evicts) Count("wide", wide_keys, receipt);
    last_began_[trainer] = began;
    ++pushes_;

    float row[2];
    if (in_step) continue;
    status = hot.Pull({&own, 1}, row);
    if (absl::IsDeadlineExceeded(status)) continue;
    Require(status, "pull");
    if (row[0] != static_cast<float>(counts_["hot"][own]))
      Fail(absl::StrCat("a trainer has pushed ", counts_["hot"][own],
                        " times, and reads ", row[0]));
  }
  if (group) Require(group->Leave(), "leave");
}

void Trainers::Count(const std::string& table, std::span<const Key> keys,
                     const Receipt& receipt) {
  const std::vector<Key> refused = receipt.turned_away()[table];
  for (const Key key : keys) {
    if (std::ranges::count(refused, key) == 0) ++counts_[table][key];
  }
}

// Each key is written seldom, so a follower that misses a write stays wrong.
void Trainers::Churn() {
  const Table table = Require(Connect().OpenTable("churned"), "open");
  for (int round = 0; !must_stop_; ++round, Rest(500ms)) {
    const std::vector<Key> keys = DrawKeys(Below(20), 2000);
    const std::vector<float> rows(keys.size(), static_cast<float>(round));
    const absl::Status status =
        OneIn(2) ? table.Assign(keys, rows) : table.Erase(keys);
    if (!absl::IsResourceExhausted(status)) Require(status, "churn");
  }
}

void Trainers::Administer() {
  const Client client = Connect();
  for (int round = 0; !must_stop_; ++round) {
    const std::string name = absl::StrCat("scratch", round);
    const absl::Status status = TryTable(client, name);
    // A full disk or memory refuses some steps, and a restart aborts others.
    if (!absl::IsAborted(status) && !absl::IsResourceExhausted(status))
      Require(status, "administer");
    while (client.OpenTable(name).ok() && !client.admin().DropTable(name).ok())
      SleepFor(1s);
    Rest(10s);
  }
}

absl::Status Trainers::TryTable(const Client& client,
                                const std::string& name) const {
  ASSIGN_OR_RETURN(const Table table, client.CreateTable(Counter(name, 1)));
  // Followers get time to load each version of the table, and to be checked.
  const Duration stay = world_.shape.followers > 0 ? 4s : 0s;
  std::vector<Key> keys(50);
  std::iota(keys.begin(), keys.end(), 0);
  // Checkpoint i has rows of i, and the second is an increment.
  for (const int i : {1, 2, 3}) {
    RETURN_IF_ERROR(table.Push(keys, OnesFor(table, keys)));
    const SaveOptions options = {.tables = {name}, .incremental = i == 2};
    if (i < 3)
      RETURN_IF_ERROR(
          client.Save(absl::StrCat(name, "-", i), options).status());
  }
  for (const int i : {1, 2}) {
    Rest(stay);
    const absl::Status restored =
        client.Restore(absl::StrCat(name, "-", i), {.live = !OneIn(3)})
            .status();
    if (absl::StrContains(restored.message(), "every copy of some slots"))
      return absl::AbortedError(restored.message());
    RETURN_IF_ERROR(restored);
    std::vector<float> rows(keys.size());
    RETURN_IF_ERROR(table.Pull(keys, rows));
    if (std::ranges::count(rows, i) != std::ssize(rows))
      Fail("table " + name + " is not as it was saved");
  }
  Rest(stay);
  return absl::OkStatus();
}

void Trainers::Rest(Duration most) const {
  SleepFor(Between(0s, most));
  while (is_held_) Wait(&is_held_);
}

void Trainers::HoldDuring(absl::FunctionRef<void()> action) {
  is_held_ = true;
  action();
  is_held_ = false;
  Wake(&is_held_);
}

bool Trainers::HaveAllPushedSince(Duration time) const {
  return std::ranges::min(last_began_) >= time;
}

void Trainers::Stop() {
  must_stop_ = true;
  for (Fiber* thread : threads_) Join(thread);
}

void Trainers::Check() const {
  const Client client = Connect();
  for (const auto& [name, counts] : counts_) {
    const Table table = Require(client.OpenTable(name), "open");
    Counts found;
    Require(table.Scan([&](const ScanPage& page) {
      for (size_t i = 0; i < page.keys.size(); ++i)
        found[page.keys[i]] = static_cast<uint32_t>(page.rows[i * table.dim()]);
      return true;
    }),
            "scan");
    CheckRows(name, found);
  }
  if (!world_.shape.fills_memory)
    Require(TryTable(client, "last"), "administer, with no fault");
  const auto copies = Require(internal::CompareCopies(client), "compare");
  if (!copies.differences.empty())
    Fail(absl::StrCat("the copies of slot ", copies.differences[0].slot,
                      " differ"));
  if (copies.compared < world_.shape.slots * (world_.shape.replicas - 1))
    Fail("some copies were not compared");
}

void Trainers::Check(const CheckpointDirectory& directory,
                     const std::string& name) const {
  Checkpoint checkpoint = Require(Checkpoint::Open(directory, name), "read");
  for (const auto& [table, counts] : counts_) {
    const RowFormat format(Require(checkpoint.Find(table), "find")->config);
    std::vector<float> weights(format.dim());
    Counts found;
    const auto note = [&](const RowsChunk& chunk) {
      for (size_t i = 0; i < chunk.keys.size(); ++i) {
        format.GetWeights(&chunk.rows[i * format.bytes()], weights.data());
        found[chunk.keys[i]] = static_cast<uint32_t>(weights[0]);
      }
      return absl::OkStatus();
    };
    Require(checkpoint.Read({table}, note), "read");
    CheckRows(table, found);
  }
}

void Trainers::CheckRows(const std::string& table, const Counts& found) const {
  std::map<Key, int64_t> excess(found.begin(), found.end());
  for (const auto& [key, count] : counts_.at(table)) excess[key] -= count;
  for (const auto& [key, more] : excess) {
    if (more != 0)
      Fail(absl::StrCat("key ", key, " of table ", table,
                        more > 0 ? " has repeated " : " has lost ",
                        std::abs(more), " pushes"));
  }
}

}  // namespace sherwood::simulation
