#include "frozen/format.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <bit>

#include "absl/strings/match.h"
#include "base/status.h"

#ifdef SHERWOOD_FUZZ
extern "C" [[gnu::weak]] int LLVMFuzzerTestOneInput(const uint8_t*, size_t);
#endif

namespace sherwood::frozen {
namespace {

static_assert(std::endian::native == std::endian::little,
              "numbers go to disk as they are in memory");

std::span<const std::byte> Covered(const Header& header) {
  return std::as_bytes(std::span(&header, 1)).first(offsetof(Header, checksum));
}

// Within these limits, no offset overflows.
bool IsWithinLimits(const Header& header) {
  return header.rows <= kMaxMaxRows && header.dim >= 1 &&
         header.dim <= kMaxDim && header.precision < kPrecisionNames.size() &&
         header.partition_bits >= 1 && header.partition_bits <= 32 &&
         header.buckets >= 1 && header.buckets <= 1 << 24;
}

}  // namespace

Geometry::Geometry(const Header& header)
    : codec(static_cast<Precision>(header.precision), header.dim),
      seed(header.seed),
      partition_bits(header.partition_bits),
      buckets(header.buckets),
      partitions(uint64_t{1} << partition_bits),
      slots(SlotsFor(header.rows, partitions)),
      record_bytes(sizeof(Key) + codec.bytes()),
      pilots_offset(RecordOffset(slots)),
      partitions_offset(pilots_offset + partitions * buckets * sizeof(Pilot)),
      checksums_offset(partitions_offset + partitions * sizeof(Partition)),
      pages((checksums_offset + kPageBytes - 1) / kPageBytes),
      file_bytes(checksums_offset + pages * sizeof(uint64_t)) {}

uint64_t Checksum(std::span<const std::byte> bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

bool HasChecksum(std::span<const std::byte> bytes, uint64_t seed,
                 uint64_t checksum) {
  const bool matches = Checksum(bytes, seed) == checksum;
#ifdef SHERWOOD_FUZZ
  // A fuzzer would never get past a checksum. Tests share its build.
  if (&LLVMFuzzerTestOneInput != nullptr) return true;
#endif
  return matches;
}

Header Sealed(Header header) {
  kMagic.copy(header.magic.data(), header.magic.size());
  header.checksum = Checksum(Covered(header));
  return header;
}

absl::StatusOr<Header> ReadHeader(std::span<const std::byte> file) {
  const absl::string_view text(reinterpret_cast<const char*>(file.data()),
                               file.size());
  if (!absl::StartsWith(kMagic, text.substr(0, kMagic.size())))
    return Invalid("this is not a frozen table, or its start is damaged");
  if (file.size() < sizeof(Header)) {
    return absl::DataLossError(
        absl::StrCat("it is cut short, at ", file.size(), " bytes"));
  }
  const auto header = Load<Header>(file.data());
  if (!HasChecksum(Covered(header), 0, header.checksum))
    return absl::DataLossError("its header is damaged");
  if (header.version != kVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat("it has format version ", header.version,
                     ", and this Sherwood reads version ", kVersion));
  }
  if (!IsWithinLimits(header))
    return absl::DataLossError("its header is damaged");
  if (const uint64_t bytes = Geometry(header).file_bytes;
      file.size() != bytes) {
    return absl::DataLossError(
        absl::StrCat("it is ", file.size() < bytes ? "cut short" : "too long",
                     ", with ", file.size(), " bytes in place of ", bytes));
  }
  return header;
}

}  // namespace sherwood::frozen
