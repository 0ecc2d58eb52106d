#include "server/durability/catalog_file.h"

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "core/limits.h"
#include "storage/file/frames.h"

namespace sherwood {
namespace {

constexpr FileKind kCatalogKind = "cata";

}  // namespace

std::string CatalogFile::Place::Flags() const {
  if (shards == 0) return absl::StrCat("--etcd with --slots ", slots);
  return absl::StrCat("--shard ", shard, " --shards ", shards, " --slots ",
                      slots);
}

absl::StatusOr<CatalogFile> CatalogFile::Read(FileSystem& files,
                                              const std::string& directory) {
  const std::string path = PathIn(directory);
  ASSIGN_OR_RETURN(const VersionedBytes stored,
                   ReadSmallFile(files, path, kCatalogKind));
  Decoder in = stored.decoder();
  CatalogFile file = {
      {in.Get<uint32_t>(), in.Get<uint32_t>(), in.Get<uint32_t>()},
      TableList::Decode(in)};
  in.Require(file.place.slots > 0 && file.place.slots <= kMaxSlots);
  RETURN_IF_ERROR(CheckDecoded(in, path));
  return file;
}

absl::Status CatalogFile::Write(FileSystem& files, const std::string& directory,
                                Place place, const TableList& tables) {
  Encoder out;
  for (const uint32_t number : {place.shard, place.shards, place.slots})
    out.Put(number);
  tables.Encode(out);
  return WriteSmallFile(files, PathIn(directory), kCatalogKind, out.bytes);
}

}  // namespace sherwood
