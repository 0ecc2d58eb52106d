#include "proto/table_codec.h"

#include "base/status.h"
#include "core/settings.h"

namespace sherwood {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

absl::Status RefuseUnknown(const Message& message) {
  if (message.GetReflection()->GetUnknownFields(message).empty())
    return absl::OkStatus();
  return Invalid(message.GetTypeName(),
                 " has a setting that this version of Sherwood does not know");
}

// The messages' fields have the names that core/settings.h gives.
template <typename Proto, typename Choice>
Proto ChoiceToProto(Choice choice) {
  Proto message;
  Message& kind = *Proto::GetReflection()->MutableMessage(
      &message, Proto::descriptor()->FindFieldByName(KindName(choice)));
  for (const Setting& setting : SettingsOf(choice)) {
    if (setting.IsLeftOut()) continue;
    kind.GetReflection()->SetFloat(
        &kind, kind.GetDescriptor()->FindFieldByName(setting.name),
        *setting.value);
  }
  return message;
}

template <typename Choice, typename Proto>
absl::StatusOr<Choice> ChoiceFromProto(const Proto& message) {
  RETURN_IF_ERROR(RefuseUnknown(message));
  const FieldDescriptor* chosen =
      Proto::descriptor()->FindFieldByNumber(message.kind_case());
  if (chosen == nullptr) return Choice();
  const Message& kind = Proto::GetReflection()->GetMessage(message, chosen);
  RETURN_IF_ERROR(RefuseUnknown(kind));
  Choice choice =
      KindNamed<Choice>(std::string(chosen->name())).value_or(Choice());
  for (const Setting& setting : SettingsOf(choice)) {
    const FieldDescriptor* field =
        kind.GetDescriptor()->FindFieldByName(setting.name);
    if (kind.GetReflection()->HasField(kind, field))
      *setting.value = kind.GetReflection()->GetFloat(kind, field);
  }
  return choice;
}

}  // namespace

v1::Optimizer ToProto(const Optimizer& optimizer) {
  return ChoiceToProto<v1::Optimizer>(optimizer);
}

v1::Retention ToProto(const Retention& retention) {
  v1::Retention message;
  message.set_min_count(retention.min_count);
  message.set_admit_probability(retention.admit_probability);
  message.set_ttl_seconds(retention.ttl_seconds);
  message.set_max_rows(retention.max_rows);
  message.set_eviction(static_cast<v1::Eviction>(retention.eviction));
  message.set_half_life_seconds(retention.half_life_seconds);
  return message;
}

v1::TableConfig ToProto(const TableConfig& config) {
  v1::TableConfig message;
  message.set_name(config.name);
  message.set_dim(config.dim);
  *message.mutable_optimizer() = ToProto(config.optimizer);
  *message.mutable_initializer() =
      ChoiceToProto<v1::Initializer>(config.initializer);
  if (config.seed) message.set_seed(*config.seed);
  message.set_layout(static_cast<v1::Layout>(config.layout));
  message.set_dtype(static_cast<v1::Dtype>(config.dtype));
  *message.mutable_retention() = ToProto(config.retention);
  message.set_spill(config.spill);
  return message;
}

v1::TableRecord ToProto(const TableRecord& record) {
  v1::TableRecord message;
  message.set_id(record.id);
  message.set_version(record.version);
  message.set_ready(record.ready);
  message.set_altered(record.altered);
  message.set_keeps_rows_whole(record.keeps_rows_whole);
  message.set_first_id(record.first_id);
  message.set_is_draft(record.is_draft);
  *message.mutable_config() = ToProto(record.config);
  if (const Origin& origin = record.origin; origin.checkpoint.id != 0) {
    *message.mutable_origin()->mutable_checkpoint() =
        ToProto(origin.checkpoint);
    message.mutable_origin()->set_restore_id(origin.restore_id);
    message.mutable_origin()->set_time_us(origin.time_us);
    message.mutable_origin()->set_table(origin.table);
  }
  return message;
}

v1::CheckpointRef ToProto(const CheckpointRef& checkpoint) {
  v1::CheckpointRef message;
  message.set_name(checkpoint.name);
  message.set_id(checkpoint.id);
  return message;
}

absl::StatusOr<Optimizer> FromProto(const v1::Optimizer& message) {
  ASSIGN_OR_RETURN(const Optimizer optimizer,
                   ChoiceFromProto<Optimizer>(message));
  RETURN_IF_ERROR(CheckOptimizer(optimizer));
  return optimizer;
}

absl::StatusOr<Dtype> FromProto(v1::Dtype dtype) {
  if (!v1::Dtype_IsValid(dtype)) return Invalid("unknown dtype");
  return static_cast<Dtype>(dtype);
}

absl::StatusOr<Retention> FromProto(const v1::Retention& message) {
  RETURN_IF_ERROR(RefuseUnknown(message));
  if (!v1::Eviction_IsValid(message.eviction()))
    return Invalid("unknown eviction");
  return Complete(Retention{
      message.min_count(),
      message.has_admit_probability() ? message.admit_probability() : 1,
      message.ttl_seconds(), message.max_rows(),
      static_cast<Eviction>(message.eviction()), message.half_life_seconds()});
}

absl::StatusOr<TableConfig> FromProto(const v1::TableConfig& message) {
  RETURN_IF_ERROR(RefuseUnknown(message));
  if (!v1::Layout_IsValid(message.layout())) return Invalid("unknown layout");
  TableConfig config = {.name = message.name(),
                        .dim = message.dim(),
                        .layout = static_cast<Layout>(message.layout()),
                        .spill = message.spill()};
  ASSIGN_OR_RETURN(config.optimizer, FromProto(message.optimizer()));
  ASSIGN_OR_RETURN(config.initializer,
                   ChoiceFromProto<Initializer>(message.initializer()));
  ASSIGN_OR_RETURN(config.dtype, FromProto(message.dtype()));
  ASSIGN_OR_RETURN(config.retention, FromProto(message.retention()));
  if (message.has_seed()) config.seed = message.seed();
  return Complete(std::move(config));
}

absl::StatusOr<TableRecord> FromProto(const v1::TableRecord& message) {
  if (message.id() == 0) return Invalid("the table's record has no id");
  ASSIGN_OR_RETURN(TableConfig config, FromProto(message.config()));
  const v1::Origin& origin = message.origin();
  std::string saved_name;
  if (message.has_origin()) {
    saved_name = origin.table().empty() ? config.name : origin.table();
    RETURN_IF_ERROR(CheckName(saved_name));
    RETURN_IF_ERROR(CheckName(origin.checkpoint().name(), "checkpoint"));
    if (origin.checkpoint().id() == 0 || origin.restore_id() == 0)
      return Invalid("the table's origin has no id");
  }
  return TableRecord{message.id(),
                     message.version(),
                     message.ready(),
                     std::move(config),
                     {FromProto(origin.checkpoint()), origin.restore_id(),
                      origin.time_us(), saved_name},
                     message.altered(),
                     message.keeps_rows_whole(),
                     message.first_id(),
                     message.is_draft()};
}

}  // namespace sherwood
