// Tables' settings and records, to and from their messages.

#pragma once

#include "absl/status/statusor.h"
#include "core/table_record.h"
#include "sherwood/v1/admin.pb.h"

namespace sherwood {

v1::Optimizer ToProto(const Optimizer& optimizer);
v1::Retention ToProto(const Retention& retention);
v1::TableConfig ToProto(const TableConfig& config);
v1::TableRecord ToProto(const TableRecord& record);
v1::CheckpointRef ToProto(const CheckpointRef& checkpoint);

inline CheckpointRef FromProto(const v1::CheckpointRef& message) {
  return {message.name(), message.id()};
}

// These check every setting, and refuse those that they do not know.
absl::StatusOr<Optimizer> FromProto(const v1::Optimizer& message);
absl::StatusOr<Dtype> FromProto(v1::Dtype dtype);
absl::StatusOr<Retention> FromProto(const v1::Retention& message);
absl::StatusOr<TableConfig> FromProto(const v1::TableConfig& message);
absl::StatusOr<TableRecord> FromProto(const v1::TableRecord& message);

}  // namespace sherwood
