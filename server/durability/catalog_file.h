#pragma once

#include <string>

#include "server/catalog/table_list.h"
#include "storage/file/file_system.h"

namespace sherwood {

// The file in a data directory that lists the server's tables, and says which
// shard of which shape of cluster the directory belongs to.
struct CatalogFile {
  struct Place {
    // Returns the flags that put a server in this place.
    std::string Flags() const;

    uint32_t shard = 0;
    uint32_t shards = 0;  // 0 in an elastic cluster.
    uint32_t slots = 0;
  };

  // Fails with DATA_LOSS if the file is damaged, and NOT_FOUND if it is absent.
  static absl::StatusOr<CatalogFile> Read(FileSystem& files,
                                          const std::string& directory);
  static absl::Status Write(FileSystem& files, const std::string& directory,
                            Place place, const TableList& tables);
  static std::string PathIn(const std::string& directory) {
    return directory + "/catalog";
  }

  Place place;
  TableList tables;
};

}  // namespace sherwood
