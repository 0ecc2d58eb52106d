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
  for (const Setting& setting : SettingsOf(choice))
    *setting.value = in.Get<float>();
  return choice;
}

}  // namespace

void Encoder::Put(const std::string& text) {
  PutCount(text.size());
  PutArray(std::span(text));
}

void Encoder::Put(const Optimizer& optimizer) { PutChoice(*this, optimizer); }

void Encoder::Put(const TableConfig& config) {
  Put(config.name);
  Put(config.dim);
  Put(config.optimizer);
  PutChoice(*this, config.initializer);
  Put(config.seed.value_or(0));
  Put(static_cast<uint8_t>(config.layout));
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

TableConfig Decoder::GetConfig() {
  TableConfig config = {GetString(),     Get<uint32_t>(),
                        GetOptimizer(),  GetChoice<Initializer>(*this),
                        Get<uint64_t>(), static_cast<Layout>(Get<uint8_t>())};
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
