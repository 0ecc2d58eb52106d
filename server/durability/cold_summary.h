#pragma once

#include <vector>

#include "storage/cold/cold_file.h"
#include "storage/file/encoding.h"

namespace sherwood {

// What a snapshot's summary says of one table's cold rows. Their index is in
// its frames.
struct ColdSummary {
  void Encode(Encoder& out) const {
    out.PutCount(files.size());
    if (files.empty()) return;
    for (const auto& [id, first, size, oldest_write] : files) {
      out.Put(id);
      out.Put(first);
      out.Put(size);
      out.Put(oldest_write);
    }
    out.Put(hash_seed);
    for (const uint64_t digest : digests) out.Put(digest);
  }

  static ColdSummary Decode(Decoder& in, size_t slot_count) {
    ColdSummary summary;
    summary.files.resize(in.GetCount(sizeof(ColdFile::Description)));
    if (summary.files.empty()) return summary;
    for (ColdFile::Description& file : summary.files)
      file = {in.Get<uint64_t>(), in.Get<uint32_t>(), in.Get<uint32_t>(),
              in.Get<uint64_t>()};
    summary.hash_seed = in.Get<uint64_t>();
    summary.digests.resize(slot_count);
    for (uint64_t& digest : summary.digests) digest = in.Get<uint64_t>();
    return summary;
  }

  std::vector<ColdFile::Description> files;  // In order of position.
  // The seed and the digests are left out if there are no files.
  uint64_t hash_seed = 0;
  std::vector<uint64_t> digests;  // For each slot.
};

}  // namespace sherwood
