#include "storage/file/encoding.h"

#include "core/settings.h"

namespace sherwood {
namespace {

// The order of the kinds, and of each one's settings, is part of the format.
template <typename Choice>
void PutChoice(Encoder& out, Choice choice) {
  out.Put(static_cast<uint8_t>(choice.index()));
  for (const Setting& setting : SettingsOf(choice)) out.Put(*setting.value);
}

template <typename Choice>
Choice GetChoice(Decoder& in) {
  const auto names = KindNames(Choice());
  const auto kind = in.Get<uint8_t>();
  in.Require(kind < names.size());
  Choice choice =
      KindNamed<Choice>(names[in.ok() ? kind : 0]).value_or(Choice());
  for (const Setting& setting : SettingsOf(choice)) {
    if (in.version() >= setting.since_version) *setting.value = in.Get<float>();
  }
  return choice;
}

}  // namespace

void Encoder::Put(const std::string& text) {
  PutCount(text.size());
  PutArray(std::span(text));
}

void Encoder::Put(const Optimizer& optimizer) { PutChoice(*this, optimizer); }

void Encoder::Put(const std::vector<bool>& bits) {
  PutCount(bits.size());
  const size_t first = bytes.size();
  bytes.resize(first + (bits.size() + 7) / 8);
  for (size_t i = 0; i < bits.size(); ++i) {
    if (bits[i]) bytes[first + i / 8] |= std::byte{1} << i % 8;
  }
}

void Encoder::Put(const Retention& retention) {
  Put(retention.min_count);
  Put(retention.admit_probability);
  Put(retention.ttl_seconds);
  Put(retention.max_rows);
  Put(static_cast<uint8_t>(retention.eviction));
  Put(retention.half_life_seconds);
}

void Encoder::Put(const TableTime& time) {
  Put(time.ticks);
  Put(time.event_us);
}

void Encoder::Put(const TableConfig& config) {
  Put(config.name);
  Put(config.dim);
  Put(config.optimizer);
  PutChoice(*this, config.initializer);
  Put(config.seed.value_or(0));
  Put(static_cast<uint8_t>(config.layout));
  Put(static_cast<uint8_t>(config.dtype));
  Put(config.retention);
  Put(config.spill);
}

void Encoder::Put(const CheckpointRef& checkpoint) {
  Put(checkpoint.name);
  Put(checkpoint.id);
}

std::string Decoder::GetString() {
  const std::span<const char> text = GetArray<char>(GetCount(1));
  return {text.begin(), text.end()};
}

Optimizer Decoder::GetOptimizer() {
  const auto optimizer = GetChoice<Optimizer>(*this);
  Require(CheckOptimizer(optimizer).ok());
  return optimizer;
}

std::vector<bool> Decoder::GetBits() {
  const size_t count = Get<uint32_t>();
  const Bytes packed = Take((count + 7) / 8);
  std::vector<bool> bits(ok_ ? count : 0);
  for (size_t i = 0; i < bits.size(); ++i)
    bits[i] = (std::to_integer<int>(packed[i / 8]) >> i % 8 & 1) != 0;
  return bits;
}

TableTime Decoder::GetTime() {
  const TableTime time = {Get<uint64_t>(), Get<uint64_t>()};
  Require(time.ticks >> 48 == 0);  // Any more would overflow as microseconds.
  return time;
}

Retention Decoder::GetRetention() {
  const Retention retention = {Get<uint32_t>(),
                               Get<float>(),
                               Get<uint32_t>(),
                               Get<uint64_t>(),
                               static_cast<Eviction>(Get<uint8_t>()),
                               Get<uint32_t>()};
  const absl::StatusOr<Retention> complete = Complete(retention);
  Require(complete.ok() && *complete == retention);
  return retention;
}

TableConfig Decoder::GetConfig() {
  TableConfig config = {GetString(),
                        Get<uint32_t>(),
                        GetOptimizer(),
                        GetChoice<Initializer>(*this),
                        Get<uint64_t>(),
                        static_cast<Layout>(Get<uint8_t>()),
                        static_cast<Dtype>(Get<uint8_t>()),
                        GetRetention(),
                        version_ > 1 && GetBool()};
  Require(Complete(config).ok());
  return config;
}

CheckpointRef Decoder::GetCheckpointRef() {
  CheckpointRef checkpoint = {GetString(), Get<uint64_t>()};
  Require(checkpoint.id == 0 ? checkpoint.name.empty()
                             : CheckName(checkpoint.name).ok());
  return checkpoint;
}

uint32_t Decoder::GetCount(size_t least_bytes) {
  const auto count = Get<uint32_t>();
  Require(count * least_bytes <= rest_.size());
  return ok_ ? count : 0;
}

Bytes Decoder::Take(size_t count) {
  Require(count <= rest_.size());
  const Bytes taken = rest_.first(ok_ ? count : 0);
  rest_ = rest_.subspan(ok_ ? count : rest_.size());
  return taken;
}

}  // namespace sherwood
