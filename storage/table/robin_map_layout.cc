// InlineMap and Buckets read tsl::robin_map's buckets, whose layout is private
// to that library. This file has no code: it is compiled without access
// control, and fails the build if a version of the library lays them out
// otherwise.

#include <cstddef>
#include <type_traits>
#include <utility>

#include "storage/table/inline_map.h"

namespace sherwood {
namespace {

template <size_t kRowBytes>
constexpr bool HasTheKnownLayout() {
  using Bucket = decltype(InlineMap<kRowBytes>::map_)::ht::bucket_entry;
  return sizeof(Bucket) == BlockMap::BucketBytes(kRowBytes) &&
         offsetof(Bucket, m_dist_from_ideal_bucket) == 0 &&
         std::is_same_v<decltype(Bucket::m_dist_from_ideal_bucket), int16_t> &&
         Bucket::EMPTY_MARKER_DIST_FROM_IDEAL_BUCKET == -1 &&
         offsetof(Bucket, m_value) + sizeof(Key) + kRowBytes ==
             sizeof(Bucket) &&
         // Past this distance the map would try to grow.
         Bucket::DIST_FROM_IDEAL_BUCKET_LIMIT >= 8192;
}

template <size_t... kIndex>
constexpr bool AllHaveTheKnownLayout(std::index_sequence<kIndex...>) {
  return ((kValueSizes[kIndex] <= kWaitingBytes ||
           HasTheKnownLayout<kValueSizes[kIndex]>()) &&
          ...);
}

static_assert(
    AllHaveTheKnownLayout(std::make_index_sequence<std::size(kValueSizes)>()),
    "this version of tsl::robin_map has buckets that InlineMap cannot read");

}  // namespace
}  // namespace sherwood
