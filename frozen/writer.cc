#include "frozen/writer.h"

#include <algorithm>
#include <deque>

#include "frozen/pilots.h"

namespace sherwood::frozen {
namespace {

// Writes a file from front to back, and ends it with its pages' checksums.
class PageWriter {
 public:
  PageWriter(File file, const std::string& path, uint64_t seed)
      : file_(std::move(file)), checksums_(path + ".checksums"), seed_(seed) {
    std::setvbuf(file_.get(), nullptr, _IONBF, 0);
  }

  absl::Status Append(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      const size_t size = std::min(bytes.size(), kChunkBytes - chunk_.size());
      chunk_.insert(chunk_.end(), bytes.data(), bytes.data() + size);
      bytes = bytes.subspan(size);
      if (chunk_.size() == kChunkBytes) RETURN_IF_ERROR(Flush());
    }
    return absl::OkStatus();
  }

  absl::Status Finish() {
    RETURN_IF_ERROR(Flush());
    RETURN_IF_ERROR(
        checksums_.Drain(1, [&](auto bytes) { return Write(bytes); }));
    return CheckIo(std::fclose(file_.release()) == 0);
  }

 private:
  // The kernel can cache such a write as one huge page.
  static constexpr size_t kChunkBytes = 2 << 20;

  absl::Status Write(std::span<const std::byte> bytes) {
    return CheckIo(std::fwrite(bytes.data(), bytes.size(), 1, file_.get()) ==
                   1);
  }

  absl::Status Flush() {
    if (chunk_.empty()) return absl::OkStatus();
    for (size_t at = 0; at < chunk_.size(); at += kPageBytes) {
      const uint64_t checksum =
          Checksum({&chunk_[at], std::min(kPageBytes, chunk_.size() - at)},
                   seed_ + pages_++);
      RETURN_IF_ERROR(
          checksums_.Append(std::as_bytes(std::span(&checksum, 1))));
    }
    RETURN_IF_ERROR(Write(chunk_));
    chunk_.clear();
    return absl::OkStatus();
  }

  File file_;
  Spool checksums_;
  const uint64_t seed_;
  uint64_t pages_ = 0;
  std::vector<std::byte> chunk_;
};

// Turns a spool of records, in any order, into the file.
class Assembler {
 public:
  Assembler(File file, const std::string& path, const Header& header,
            Writer::Progress progress)
      : header_(header),
        geometry_(header),
        progress_(progress),
        output_(std::move(file), path, header.seed),
        pilots_(path + ".pilots") {}

  absl::Status Run(Spool& records) {
    RETURN_IF_ERROR(output_.Append(std::as_bytes(std::span(&header_, 1))));
    RETURN_IF_ERROR(AddPartitions(records, 0));
    RETURN_IF_ERROR(
        pilots_.Drain(1, [&](auto bytes) { return output_.Append(bytes); }));
    RETURN_IF_ERROR(output_.Append(std::as_bytes(std::span(partitions_))));
    return output_.Finish();
  }

 private:
  // A pass has a file open for each value of these bits.
  static constexpr uint32_t kBitsPerPass = 7;
  static constexpr uint32_t kMostSalts = 100;

  uint64_t HashAt(const std::byte* record) const {
    return geometry_.HashOf(Load<Key>(record));
  }

  absl::Status Drain(Spool& records, Spool::Visit visit) {
    const uint64_t passes =
        (geometry_.partition_bits + kBitsPerPass - 1) / kBitsPerPass + 1;
    return records.Drain(geometry_.record_bytes, [&](auto piece) {
      progress_(rows_moved_ += piece.size() / geometry_.record_bytes,
                passes * header_.rows);
      return visit(piece);
    });
  }

  // The hashes of `records` have their first `shared_bits` in common.
  absl::Status AddPartitions(Spool& records, uint32_t shared_bits) {
    const uint32_t bits =
        std::min(kBitsPerPass, geometry_.partition_bits - shared_bits);
    if (bits == 0) return AddPartition(records);
    std::deque<Spool> parts;
    for (uint32_t i = 0; i < 1U << bits; ++i)
      parts.emplace_back(absl::StrCat(records.path(), ".", i));
    RETURN_IF_ERROR(Drain(records, [&](std::span<const std::byte> piece) {
      for (size_t at = 0; at < piece.size(); at += geometry_.record_bytes) {
        Spool& part = parts[HashAt(&piece[at]) << shared_bits >> (64 - bits)];
        RETURN_IF_ERROR(part.Append(piece.subspan(at, geometry_.record_bytes)));
      }
      return absl::OkStatus();
    }));
    for (Spool& part : parts) RETURN_IF_ERROR(part.Close());
    for (Spool& part : parts)
      RETURN_IF_ERROR(AddPartitions(part, shared_bits + bits));
    return absl::OkStatus();
  }

  absl::Status AddPartition(Spool& spool) {
    const size_t width = geometry_.record_bytes;
    std::vector<std::byte> records;
    records.reserve(spool.size());
    RETURN_IF_ERROR(Drain(spool, [&](std::span<const std::byte> piece) {
      records.insert(records.end(), piece.begin(), piece.end());
      return absl::OkStatus();
    }));

    const uint64_t index = partitions_.size();
    Partition& partition = partitions_.emplace_back();
    partition.first_slot = SlotsFor(rows_placed_, index);
    rows_placed_ += records.size() / width;
    partition.slots = static_cast<uint32_t>(SlotsFor(rows_placed_, index + 1) -
                                            partition.first_slot);
    ASSIGN_OR_RETURN(const std::vector<Pilot> pilots,
                     Solve(records, partition));
    RETURN_IF_ERROR(pilots_.Append(std::as_bytes(std::span(pilots))));

    std::vector<std::byte> slots = EmptySlots(index);
    for (size_t at = 0; at < records.size(); at += width) {
      const uint64_t hash = HashAt(&records[at]);
      const size_t slot =
          partition.SlotOf(hash, pilots[geometry_.BucketOf(hash)]);
      std::memcpy(&slots[slot * width], &records[at], width);
    }
    return output_.Append(slots);
  }

  // Returns the partition's pilots, and sets its salt.
  absl::StatusOr<std::vector<Pilot>> Solve(std::span<const std::byte> records,
                                           Partition& partition) const {
    std::vector<uint64_t> hashes(records.size() / geometry_.record_bytes);
    for (size_t i = 0; i < hashes.size(); ++i)
      hashes[i] = HashAt(&records[i * geometry_.record_bytes]);
    std::ranges::sort(hashes);
    if (const auto twice = std::ranges::adjacent_find(hashes);
        twice != hashes.end()) {
      const std::byte* record = records.data();
      while (HashAt(record) != *twice) record += geometry_.record_bytes;
      return Invalid("the key ", Load<Key>(record), " has come twice");
    }
    for (; partition.salt < kMostSalts; ++partition.salt) {
      if (auto pilots = FindPilots(geometry_, partition, hashes))
        return *std::move(pilots);
    }
    return absl::InternalError("no perfect hash was found for these keys");
  }

  // Returns a partition's slots, all empty. An empty slot holds a key of
  // another partition, which no lookup seeks here.
  std::vector<std::byte> EmptySlots(uint64_t partition) const {
    Key stranger = 0;
    while (geometry_.PartitionOf(geometry_.HashOf(stranger)) == partition)
      ++stranger;
    std::vector<std::byte> slots(partitions_[partition].slots *
                                 geometry_.record_bytes);
    for (size_t at = 0; at < slots.size(); at += geometry_.record_bytes)
      std::memcpy(&slots[at], &stranger, sizeof(stranger));
    return slots;
  }

  const Header header_;
  const Geometry geometry_;
  const Writer::Progress progress_;
  PageWriter output_;
  Spool pilots_;
  std::vector<Partition> partitions_;
  uint64_t rows_placed_ = 0;
  uint64_t rows_moved_ = 0;  // In all passes.
};

}  // namespace

Writer::Writer(std::string path, const std::string& table,
               const WeightCodec& codec, size_t partition_bytes)
    : path_(std::move(path)),
      codec_(codec),
      partition_bytes_(partition_bytes),
      header_{.dim = codec.dim(),
              .precision = static_cast<uint32_t>(codec.precision())},
      records_(path_ + ".records"),
      record_(sizeof(Key) + codec.bytes()) {
  table.copy(header_.name.data(), header_.name.size());
}

absl::Status Writer::Append(std::span<const Key> keys,
                            std::span<const float> weights) {
  for (size_t i = 0; i < keys.size(); ++i) {
    std::memcpy(record_.data(), &keys[i], sizeof(Key));
    if (!codec_.Encode(&weights[i * codec_.dim()], &record_[sizeof(Key)])) {
      return absl::OutOfRangeError(absl::StrCat(
          "the key ", keys[i], " has a weight that is too large for ",
          ToString(codec_.precision())));
    }
    // A hash that depends on every row is one that chosen keys cannot skew.
    header_.seed += Checksum(record_);
    ++header_.rows;
    RETURN_IF_ERROR(records_.Append(record_));
  }
  return absl::OkStatus();
}

absl::Status Writer::Finish(Progress progress) {
  // An empty slot needs a key of another partition, so there are at least two.
  header_.partition_bits = 1;
  while (records_.size() >> header_.partition_bits > partition_bytes_)
    ++header_.partition_bits;
  header_.buckets = BucketsFor(header_.rows >> header_.partition_bits);
  File file(std::fopen(path_.c_str(), "wbxe"));
  RETURN_IF_ERROR(CheckIo(file != nullptr));
  return Assembler(std::move(file), path_, Sealed(header_), progress)
      .Run(records_);
}

}  // namespace sherwood::frozen
