#include "server/cluster/report.h"

#include <algorithm>

namespace sherwood {

std::vector<std::byte> Report::Encode() const {
  Encoder out;
  out.Put(kFormatVersion);
  out.Put(server.id);
  out.Put(server.life);
  out.Put(server.address);
  out.Put(server.zone);
  out.Put(server.draining);
  out.PutCount(silent.size());
  for (const uint64_t id : silent) out.Put(id);
  out.Put(standing);
  out.Put(is_short_of_memory);
  out.Put(disk_is_full);
  out.Put(memory_bytes);
  out.Put(disk_bytes);
  out.Put(spill_bytes);
  out.Put(slot_bytes);
  out.Put(slot_spill_bytes);
  return std::move(out.bytes);
}

absl::StatusOr<Report> Report::Decode(Bytes bytes) {
  Decoder in(bytes);
  in.Require(in.GetVersion() == kFormatVersion);
  Report report = {{in.Get<uint64_t>(), in.Get<uint64_t>(), in.GetString()}};
  report.server.zone = in.GetString();
  report.server.draining = in.GetBool();
  for (uint32_t left = in.GetCount(sizeof(uint64_t)); left > 0; --left)
    report.silent.insert(in.Get<uint64_t>());
  report.standing = in.Get<uint32_t>();
  report.is_short_of_memory = in.GetBool();
  report.disk_is_full = in.GetBool();
  report.memory_bytes = in.Get<uint64_t>();
  report.disk_bytes = in.Get<uint64_t>();
  report.spill_bytes = in.Get<uint64_t>();
  report.slot_bytes = in.Get<uint64_t>();
  report.slot_spill_bytes = in.Get<uint64_t>();
  if (in.ok() && in.done() && report.server.id != 0) return report;
  return absl::DataLossError("a server's report makes no sense");
}

const Report* ReportOf(std::span<const Report> reports, uint64_t server) {
  const auto found = std::ranges::find(
      reports, server, [](const Report& report) { return report.server.id; });
  return found == reports.end() ? nullptr : &*found;
}

}  // namespace sherwood
