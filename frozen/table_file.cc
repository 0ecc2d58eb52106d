#include "frozen/table_file.h"

#include <algorithm>
#include <atomic>

#include "base/printable.h"
#include "base/status.h"

namespace sherwood::frozen {
namespace {

absl::Status ReadPartitions(TableFile& file) {
  const Geometry& geometry = file.geometry;
  const uint64_t offset = geometry.partitions_offset;
  if (!file.pages.AreSound(offset, geometry.checksums_offset - offset))
    return file.DamageNear(offset);
  uint64_t slots = 0;
  for (uint64_t i = 0; i < geometry.partitions; ++i) {
    const auto partition =
        Load<Partition>(file.At(offset + i * sizeof(Partition)));
    if (partition.first_slot != slots || partition.slots == 0)
      return file.DamageNear(offset);
    slots += partition.slots;
    file.partitions.push_back(partition);
  }
  return slots == geometry.slots ? absl::OkStatus() : file.DamageNear(offset);
}

}  // namespace

absl::StatusOr<TableFile> TableFile::Open(const std::string& path) {
  if (path.find('\0') != std::string::npos)
    return Invalid("the path ", Printable(path), " has a zero byte");
  absl::StatusOr<Mapping> mapping = Mapping::Open(path);
  RETURN_IF_ERROR(Within(path, mapping.status()));
  const absl::StatusOr<Header> header = ReadHeader(mapping->bytes());
  RETURN_IF_ERROR(Within(path, header.status()));
  const Geometry geometry(*header);
  TableFile file = {
      .path = path,
      .header_checksum = header->checksum,
      .name = {header->name.begin(), std::ranges::find(header->name, '\0')},
      .rows = header->rows,
      .geometry = geometry,
      .pages = {mapping->bytes(), geometry},
      .mapping = *std::move(mapping)};
  RETURN_IF_ERROR(ReadPartitions(file));
  return file;
}

absl::Status TableFile::DamageNear(uint64_t offset) const {
  return absl::DataLossError(
      absl::StrCat(path, ": it is damaged near byte ", offset));
}

absl::Status TableFile::CheckNotOverwritten() const {
  // A copy writes the header first, so this must read it after any rows.
  std::atomic_thread_fence(std::memory_order_acquire);
  if (Load<uint64_t>(At(offsetof(Header, checksum))) == header_checksum)
    return absl::OkStatus();
  return absl::DataLossError(absl::StrCat(
      path, ": it has been overwritten since it was opened; open it again, ",
      "and next time rename the new file over it"));
}

}  // namespace sherwood::frozen
