#include "sherwood/cuda/lookup.h"

#include <algorithm>
#include <atomic>
#include <future>

#include "absl/container/flat_hash_map.h"
#include "base/status.h"
#include "client/calls/counted_batches.h"
#include "client/calls/wire_pull.h"
#include "client/cuda/expander.h"
#include "client/cuda/lookup_on.h"
#include "client/cuda/reducer.h"
#include "client/session.h"
#include "client/transport/fork_guard.h"
#include "client/transport/interruption.h"
#include "core/settings.h"

namespace sherwood::cuda {
namespace {

absl::Status ToStatus(const MaybeError& error) {
  if (!error) return absl::OkStatus();
  constexpr absl::StatusCode kCodes[] = {
      absl::StatusCode::kInvalidArgument, absl::StatusCode::kFailedPrecondition,
      absl::StatusCode::kResourceExhausted, absl::StatusCode::kInternal};
  return {kCodes[error->kind], error->message};
}

absl::Status OutOfOrder(const char* call, const char* needs) {
  return absl::FailedPreconditionError(absl::StrCat(call, " needs ", needs));
}

}  // namespace

// While `task` runs, the worker has the backend and the buffers to itself.
struct Lookup::State {
  enum class Stage : uint8_t { kIdle, kPulling, kPulled, kPushing };

  State(const Client& client, std::unique_ptr<Backend> device)
      : client(client), backend(std::move(device)) {}
  ~State() { AwaitTask().IgnoreError(); }

  absl::Status AwaitTask() {
    if (!task.valid()) return absl::OkStatus();
    // An interruption of this thread is passed on to the worker.
    using internal::Interruption;
    while (!interrupted &&
           Interruption::NextLook() != SteadyClock::time_point::max() &&
           task.wait_until(Interruption::NextLook()) ==
               std::future_status::timeout)
      interrupted = Interruption::Asked(SteadyClock::now());
    return std::exchange(task, {}).get();
  }

  template <typename Work>
  void StartTask(Work work) {
    const auto job =
        std::make_shared<std::packaged_task<absl::Status()>>(std::move(work));
    task = job->get_future();
    interrupted = false;
    worker.Submit([this, job] {
      const internal::Interruption passed_on(
          [this] { return interrupted.load(); });
      (*job)();
    });
  }

  absl::Status Fetch(PullMode mode) {
    RETURN_IF_ERROR(ToStatus(index.Await()));
    RETURN_IF_ERROR(ToStatus(expander.ReserveHostRows()));
    std::vector<internal::WireBatch> batches;
    batches.reserve(tables.size());
    for (uint32_t t = 0; t < tables.size(); ++t)
      batches.push_back(
          {tables[t], index.host_keys(t), expander.host_rows<std::byte>(t)});
    return internal::PullInWireType(client, batches, mode);
  }

  absl::Status Send(std::span<State* const> members,
                    const PushSettings& settings) {
    std::vector<PushBatch> batches;
    for (State* member : members) {
      RETURN_IF_ERROR(
          ToStatus(member->backend->Await(Backend::kGradientsDownloaded)));
      for (uint32_t t = 0; t < member->tables.size(); ++t) {
        internal::AddCounted({member->tables[t],
                              member->index.host_keys(t),
                              member->reducer.host_gradients(t),
                              {.counts = member->reducer.host_counts(t),
                               .learning_rate = settings.learning_rate,
                               .event_time = settings.event_time}},
                             batches);
      }
    }
    return settings.group ? settings.group->Push(batches, &receipt)
                          : client.Push(batches, &receipt);
  }

  bool has_gradients() const {
    return stage == Stage::kPulled && reducer.reduced();
  }

  const Client client;
  const std::unique_ptr<Backend> backend;
  KeyIndex index{*backend};
  Expander expander{*backend, index, internal::WireTypeOf(client)};
  Reducer reducer{*backend, index};
  std::vector<Table> tables;
  Stage stage = Stage::kIdle;
  Receipt receipt;
  std::shared_future<absl::Status> task;  // May be another lookup's push.
  std::atomic<bool> interrupted = false;
  internal::WorkerPool worker{1, [this] { backend->AdoptThread(); }};
};

Lookup LookupOn(const Client& client, std::unique_ptr<Backend> backend) {
  return Lookup(
      internal::MakeForkSafe<Lookup::State>(client, std::move(backend)));
}

absl::StatusOr<Lookup> Lookup::Create(const Client& client,
                                      Allocator allocator) {
  RETURN_IF_ERROR(internal::CheckNotForked());
  auto opened = OpenCudaBackend(std::move(allocator));
  if (const Error* error = std::get_if<Error>(&opened)) return ToStatus(*error);
  return LookupOn(client, std::get<0>(std::move(opened)));
}

absl::Status Lookup::CheckUsable() const {
  return state_
             ? internal::CheckNotForked()
             : absl::FailedPreconditionError("the lookup has been moved from");
}

absl::Status Lookup::CheckPulled(const char* call, Stream stream) const {
  RETURN_IF_ERROR(CheckUsable());
  if (state_->stage != State::Stage::kPulled)
    return OutOfOrder(call, "a finished pull whose push has not started");
  return ToStatus(state_->backend->CheckStream(stream));
}

absl::Status Lookup::StartPull(std::span<const Feature> features, Stream stream,
                               PullMode mode, std::optional<Key> padding) {
  RETURN_IF_ERROR(CheckUsable());
  State& state = *state_;
  if (state.stage == State::Stage::kPushing)
    RETURN_IF_ERROR(Within("the last batch's push failed", FinishPush()));
  // The task may be a pull that was abandoned, or another lookup's push.
  state.AwaitTask().IgnoreError();
  state.stage = State::Stage::kIdle;
  state.reducer.Reset();
  RETURN_IF_ERROR(ToStatus(state.backend->CheckStream(stream)));

  state.tables.clear();
  absl::flat_hash_map<uint64_t, uint32_t> index_of;
  std::vector<uint32_t> dims;
  std::vector<FeatureInput> inputs;
  inputs.reserve(features.size());
  for (const auto& [table, bags] : features) {
    const auto [entry, is_new] = index_of.try_emplace(
        internal::Internals::Of(table).record->id, dims.size());
    if (is_new) {
      state.tables.push_back(table);
      dims.push_back(table.dim());
    }
    inputs.push_back({entry->second, bags});
  }
  MaybeError error = state.index.Build(
      dims, inputs, stream, {padding.has_value(), padding.value_or(0)});
  // The device sorts for the push while the servers answer.
  if (!error && mode == PullMode::kTraining) error = state.reducer.Sort(stream);
  if (error) {
    // After a failure the caller may free its keys, which queued work reads.
    RETURN_IF_ERROR(ToStatus(state.backend->Drain(stream)));
    return ToStatus(error);
  }
  state.stage = State::Stage::kPulling;
  state.StartTask([&state, mode] { return state.Fetch(mode); });
  return absl::OkStatus();
}

absl::Status Lookup::AwaitRows(Stream stream) {
  RETURN_IF_ERROR(CheckUsable());
  State& state = *state_;
  if (state.stage == State::Stage::kPulled)
    return ToStatus(state.backend->CheckStream(stream));
  if (state.stage != State::Stage::kPulling)
    return OutOfOrder("waiting for rows", "a pull that has been started");
  state.stage = State::Stage::kIdle;
  RETURN_IF_ERROR(state.AwaitTask());
  RETURN_IF_ERROR(ToStatus(state.backend->CheckStream(stream)));
  RETURN_IF_ERROR(ToStatus(state.expander.UploadRows(stream)));
  state.stage = State::Stage::kPulled;
  return absl::OkStatus();
}

absl::Status Lookup::FinishPull(Dtype dtype, std::span<const Matrix> outputs,
                                Stream stream) {
  RETURN_IF_ERROR(AwaitRows(stream));
  return ToStatus(state_->expander.Expand(dtype, outputs, stream));
}

absl::Status Lookup::Reduce(Dtype dtype, std::span<const ConstMatrix> gradients,
                            Stream stream) {
  RETURN_IF_ERROR(CheckPulled("Reduce", stream));
  return ToStatus(state_->reducer.Reduce(dtype, gradients, stream));
}

absl::Status Lookup::ReduceInto(Dtype dtype,
                                std::span<const ConstMatrix> gradients,
                                float* values, uint32_t* counts,
                                Stream stream) {
  RETURN_IF_ERROR(CheckPulled("ReduceInto", stream));
  return ToStatus(
      state_->reducer.ReduceInto(dtype, gradients, values, counts, stream));
}

std::vector<TablePlace> Lookup::places() const {
  std::vector<TablePlace> places;
  if (state_ == nullptr || state_->stage != State::Stage::kPulled)
    return places;
  const KeyIndex& index = state_->index;
  for (const uint32_t t : index.layout().order) {
    const Layout::Table& table = index.layout().tables[t];
    places.push_back({state_->tables[t], index.host_keys(t), table.first_id,
                      table.first_value});
  }
  return places;
}

Gradients Lookup::gradients() const {
  if (state_ == nullptr || !state_->has_gradients()) return {};
  const Layout& layout = state_->index.layout();
  Gradients all = {state_->reducer.gradients(), layout.value_count};
  for (size_t t = 0; t < layout.tables.size(); ++t) {
    const Layout::Table& place = layout.tables[t];
    all.tables.push_back({state_->tables[t], place.unique_count,
                          state_->index.unique_keys() + place.first_id,
                          state_->reducer.counts() + place.first_id,
                          all.values + place.first_value});
  }
  return all;
}

absl::Status Lookup::StartPush(Stream stream, const PushSettings& settings) {
  RETURN_IF_ERROR(CheckUsable());
  RETURN_IF_ERROR(CheckLearningRate(settings.learning_rate));
  std::vector<State*> members = {state_.get()};
  for (const Lookup* other : settings.others) {
    if (other == nullptr || other->state_ == nullptr ||
        std::ranges::count(members, other->state_.get()) > 0) {
      return Invalid(
          "one of the other lookups is null, moved from or given twice");
    }
    members.push_back(other->state_.get());
  }
  if (!std::ranges::all_of(members, &State::has_gradients))
    return OutOfOrder("StartPush",
                      "gradients from Reduce that have not been pushed");
  RETURN_IF_ERROR(ToStatus(state_->backend->CheckStream(stream)));
  for (State* member : members)
    RETURN_IF_ERROR(ToStatus(member->reducer.Download(stream)));

  State& state = *state_;
  state.receipt = {};
  state.StartTask(
      [&state, members, settings] { return state.Send(members, settings); });
  for (State* member : members) {
    member->task = state.task;
    member->stage =
        member == &state ? State::Stage::kPushing : State::Stage::kIdle;
  }
  return absl::OkStatus();
}

absl::Status Lookup::FinishPush(Receipt* receipt) {
  RETURN_IF_ERROR(CheckUsable());
  State& state = *state_;
  if (state.stage != State::Stage::kPushing)
    return OutOfOrder("FinishPush", "a push that this lookup has started");
  state.stage = State::Stage::kIdle;
  absl::Status status = state.AwaitTask();
  Receipt own = std::exchange(state.receipt, {});
  if (receipt != nullptr) *receipt = std::move(own);
  return status;
}

}  // namespace sherwood::cuda
