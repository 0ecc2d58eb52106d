#include "storage/checkpoint/manifest.h"

#include <algorithm>
#include <bit>

#include "base/status.h"
#include "core/limits.h"
#include "storage/file/encoding.h"

namespace sherwood {

std::vector<std::byte> Manifest::Encode() const {
  Encoder out;
  out.Put(id);
  out.Put(time_us);
  out.Put(part);
  out.PutCount(metadata.size());
  for (const auto& [name, value] : metadata) {
    out.Put(name);
    out.Put(value);
  }
  out.PutCount(part_bytes.size());
  out.PutArray(std::span(part_bytes));
  out.PutCount(owners.size());
  out.PutArray(std::span(owners));
  out.PutCount(tables.size());
  for (const Table& table : tables) {
    out.Put(table.config);
    out.Put(table.base);
    const TableUsage& usage = table.usage;
    for (const uint64_t number :
         {usage.rows, usage.waiting_keys, usage.bytes, usage.waiting_bytes})
      out.Put(number);
    out.Put(table.whole);
    for (const TableTime& time : table.clocks) out.Put(time);
    out.Put(table.altered);
    out.Put(table.keeps_rows_whole);
  }
  out.Put(replaces);
  out.Put(attached_bytes);
  out.Put(fold_id);
  for (const std::string& table : left_out) out.Put(table);
  return std::move(out.bytes);
}

absl::StatusOr<Manifest> Manifest::Decode(const VersionedBytes& stored,
                                          const std::string& path) {
  Decoder in = stored.decoder();
  Manifest manifest = {in.Get<uint64_t>(), in.Get<uint64_t>(),
                       in.Get<uint32_t>()};
  for (uint32_t left = in.GetCount(8); left > 0; --left) {
    const std::string name = in.GetString();
    manifest.metadata[name] = in.GetString();
  }
  manifest.part_bytes.resize(in.GetCount(8));
  for (uint64_t& size : manifest.part_bytes) size = in.Get<uint64_t>();
  manifest.owners.resize(in.GetCount(4));
  for (uint32_t& owner : manifest.owners) {
    owner = in.Get<uint32_t>();
    in.Require(owner < manifest.part_bytes.size());
  }
  const uint32_t slots = manifest.slots();
  // Later times overflow the system clock's nanoseconds.
  in.Require(manifest.time_us <= INT64_MAX / 1000);
  in.Require(manifest.id != 0 && std::has_single_bit(slots) &&
             slots <= kMaxSlots);
  for (uint32_t left = in.GetCount(1); left > 0 && in.ok(); --left) {
    Table table = {in.GetConfig(),
                   in.GetCheckpointRef(),
                   {in.Get<uint64_t>(), in.Get<uint64_t>(), in.Get<uint64_t>(),
                    in.Get<uint64_t>()},
                   in.GetBits()};
    // A restore sets memory aside for the keys, once it knows that the bytes
    // fit.
    const TableUsage& usage = table.usage;
    in.Require(table.whole.size() == slots && usage.bytes >> 48 == 0 &&
               std::max(usage.rows, usage.waiting_keys) <= usage.bytes / 16);
    while (in.ok() && table.clocks.size() < manifest.part_bytes.size())
      table.clocks.push_back(in.GetTime());
    // Version 1 did not say, so any setting may have been.
    table.altered = in.version() > 1 ? in.Get<SettingSet>() : kEverySetting;
    table.keeps_rows_whole = in.version() == 1 || in.GetBool();
    in.Require(manifest.tables.empty() ||
               manifest.tables.back().config.name < table.config.name);
    manifest.tables.push_back(std::move(table));
  }
  if (in.version() > 1) {
    manifest.replaces = in.Get<uint64_t>();
    manifest.attached_bytes = in.Get<uint64_t>();
    manifest.fold_id = in.Get<uint64_t>();
    while (in.ok() && !in.done()) manifest.left_out.push_back(in.GetString());
    in.Require(manifest.attached_bytes <= kMaxAttachedBytes);
  }
  RETURN_IF_ERROR(CheckDecoded(in, path));
  return manifest;
}

std::optional<uint32_t> Manifest::TagOf(const std::string& table) const {
  const auto found = std::ranges::lower_bound(
      tables, table, {}, [](const Table& entry) -> const std::string& {
        return entry.config.name;
      });
  if (found == tables.end() || found->config.name != table) return std::nullopt;
  return found - tables.begin();
}

std::vector<size_t> Manifest::RowBytesByTag() const {
  std::vector<size_t> sizes;
  sizes.reserve(tables.size());
  for (const Table& table : tables) sizes.push_back(RowBytes(table.config));
  return sizes;
}

}  // namespace sherwood
