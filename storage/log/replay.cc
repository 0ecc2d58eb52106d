#include "storage/log/replay.h"

#include "base/status.h"
#include "storage/log/log.h"

namespace sherwood {
namespace {

absl::StatusOr<Bytes> NextPayload(FrameReader& reader) {
  ASSIGN_OR_RETURN(const Frame frame, reader.Next());
  return reader.Payload(frame);
}

}  // namespace

absl::StatusOr<Replayed> ReplaySegment(
    FileSystem& files, const std::string& path, bool may_be_torn,
    FindTable find, LookAhead look_ahead,
    absl::FunctionRef<absl::Status(LogRecord&)> apply) {
  ASSIGN_OR_RETURN(FrameReader reader,
                   FrameReader::Open(files, path, kLogKind));
  LogRecord record;
  uint64_t end = reader.offset();
  for (; end < reader.size(); end = reader.offset()) {
    const absl::StatusOr<Bytes> payload = NextPayload(reader);
    if (absl::IsDataLoss(payload.status())) {
      ASSIGN_OR_RETURN(const bool goes_on, reader.HasFrameAfter(end));
      if (may_be_torn && !goes_on) break;
      return absl::DataLossError(absl::StrCat(
          payload.status().message(),
          ". To give up every write from there on, truncate it to ", end,
          " bytes, and remove any later logs and the file 'newest'"));
    }
    RETURN_IF_ERROR(payload.status());
    size_t unready_bytes = payload->size();
    for (Decoder in(*payload, reader.version()); !in.done();) {
      if (in.rest().size() <= unready_bytes) {
        ASSIGN_OR_RETURN(unready_bytes, look_ahead(in));
      }
      record.Decode(in, find);
      if (!in.ok()) return Damaged(path, "a record makes no sense");
      RETURN_IF_ERROR(Within(path, apply(record)));
    }
  }
  return Replayed{end, reader.size() - end};
}

}  // namespace sherwood
