#include "storage/file/frames.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/status.h"

#ifdef SHERWOOD_FUZZ
extern "C" [[gnu::weak]] int LLVMFuzzerTestOneInput(const uint8_t*, size_t);
#endif

namespace sherwood {
namespace {

static_assert(std::endian::native == std::endian::little,
              "numbers go to disk as they are in memory");

struct FileHeader {
  std::array<char, 8> magic = {'S', 'H', 'E', 'R', 'W', 'O', 'O', 'D'};
  std::array<char, 4> kind = {};
  uint32_t version = 0;
};
static_assert(sizeof(FileHeader) == kFirstFrameOffset && sizeof(Frame) == 32);

FileHeader HeaderFor(FileKind kind) {
  FileHeader header = {.version = kFormatVersion};
  kind.copy(header.kind.data(), header.kind.size());
  return header;
}

uint64_t ChecksumOf(const Frame& frame, uint64_t offset) {
  return XXH3_64bits_withSeed(&frame, offsetof(Frame, checksum), offset);
}

bool Matches(uint64_t stored, uint64_t computed) {
#ifdef SHERWOOD_FUZZ
  // A fuzzer would never get past a checksum. Tests share its build.
  if (&LLVMFuzzerTestOneInput != nullptr) return true;
#endif
  return stored == computed;
}

template <typename T>
std::span<std::byte> BytesOf(T& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

}  // namespace

absl::Status Damaged(const std::string& path, std::string_view how) {
  return absl::DataLossError(
      absl::StrCat(path, " is damaged: ", std::string(how)));
}

absl::Status CheckDecoded(const Decoder& in, const std::string& path) {
  return in.ok() && in.done() ? absl::OkStatus()
                              : Damaged(path, "its contents make no sense");
}

std::vector<std::byte> FileStart(FileKind kind) {
  FileHeader header = HeaderFor(kind);
  const Bytes bytes = BytesOf(header);
  return {bytes.begin(), bytes.end()};
}

absl::StatusOr<uint64_t> WriteFrame(uint64_t offset, uint32_t type,
                                    uint32_t tag,
                                    std::initializer_list<Bytes> payload,
                                    WriteAt write) {
  Frame frame = {type, tag};
  XXH3_state_t hash;
  XXH3_64bits_reset(&hash);
  for (const Bytes part : payload) {
    XXH3_64bits_update(&hash, part.data(), part.size());
    frame.size += part.size();
  }
  frame.payload_checksum = XXH3_64bits_digest(&hash);
  frame.checksum = ChecksumOf(frame, offset);
  RETURN_IF_ERROR(write(offset, BytesOf(frame)));
  offset += sizeof(frame);
  for (const Bytes part : payload) {
    RETURN_IF_ERROR(write(offset, part));
    offset += part.size();
  }
  return offset;
}

absl::StatusOr<std::unique_ptr<FrameWriter>> FrameWriter::Create(
    FileSystem& files, const std::string& path, FileKind kind) {
  auto writer = std::make_unique<FrameWriter>();
  ASSIGN_OR_RETURN(writer->new_, NewFile::Create(files, path));
  RETURN_IF_ERROR(writer->new_->file().Write(0, FileStart(kind)));
  return writer;
}

absl::Status FrameWriter::Append(uint32_t type, uint32_t tag,
                                 std::initializer_list<Bytes> payload) {
  const auto write = [&](uint64_t offset, Bytes bytes) {
    return new_->file().Write(offset, bytes);
  };
  ASSIGN_OR_RETURN(size_, WriteFrame(size_, type, tag, payload, write));
  return absl::OkStatus();
}

absl::StatusOr<FrameReader> FrameReader::Open(FileSystem& files,
                                              const std::string& path,
                                              FileKind kind) {
  ASSIGN_OR_RETURN(auto file, files.Open(path, FileSystem::kRead));
  return Open(std::move(file), path, kind);
}

absl::StatusOr<FrameReader> FrameReader::Open(std::unique_ptr<Readable> file,
                                              const std::string& path,
                                              FileKind kind) {
  FrameReader reader;
  reader.path_ = path;
  reader.file_ = std::move(file);
  ASSIGN_OR_RETURN(reader.size_, reader.file_->Size());
  FileHeader header;
  if (reader.size_ < sizeof(header)) return Damaged(path, "it is cut short");
  RETURN_IF_ERROR(reader.file_->Read(0, BytesOf(header)));
  const FileHeader expected = HeaderFor(kind);
  if (header.magic != expected.magic || header.kind != expected.kind ||
      header.version == 0)
    return Damaged(path, "it does not start as this kind of file does");
  if (header.version > kFormatVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat(path, " has format version ", header.version,
                     ", and this Sherwood reads up to ", kFormatVersion,
                     ": use a newer one"));
  }
  reader.version_ = header.version;
  return reader;
}

absl::StatusOr<Frame> FrameReader::Next() {
  Frame frame = {};
  if (offset_ > size_ || size_ - offset_ < sizeof(frame))
    return Damaged(path_, "it is cut short");
  RETURN_IF_ERROR(file_->Read(offset_, BytesOf(frame)));
  if (!Matches(frame.checksum, ChecksumOf(frame, offset_)))
    return Damaged(path_, absl::StrCat("no frame starts at byte ", offset_));
  if (frame.size > size_ - offset_ - sizeof(frame))
    return Damaged(path_, "it is cut short");
  offset_ += sizeof(frame) + frame.size;
  return frame;
}

absl::StatusOr<Bytes> FrameReader::Payload(const Frame& frame) {
  if (buffer_.size() < frame.size) buffer_ = PooledArray<std::byte>(frame.size);
  const std::span<std::byte> payload = buffer_.span().first(frame.size);
  RETURN_IF_ERROR(file_->Read(offset_ - frame.size, payload));
  if (!Matches(frame.payload_checksum,
               XXH3_64bits(payload.data(), payload.size()))) {
    return Damaged(path_, absl::StrCat("the frame at byte ",
                                       offset_ - frame.size - sizeof(frame),
                                       " fails its checksum"));
  }
  return payload;
}

absl::StatusOr<bool> FrameReader::HasFrameAfter(uint64_t offset) const {
  constexpr uint64_t kStep = 8;
  constexpr uint64_t kChunkBytes = 1 << 20;
  std::vector<std::byte> chunk;
  for (offset += kStep; offset < size_; offset += kChunkBytes) {
    chunk.resize(std::min(kChunkBytes + sizeof(Frame), size_ - offset));
    RETURN_IF_ERROR(file_->Read(offset, chunk));
    for (size_t at = 0; at + sizeof(Frame) <= chunk.size(); at += kStep) {
      Frame frame = {};
      std::memcpy(&frame, &chunk[at], sizeof(frame));
      if (frame.checksum == ChecksumOf(frame, offset + at)) return true;
    }
  }
  return false;
}

absl::StatusOr<VersionedBytes> FrameReader::OnlyPayload() {
  ASSIGN_OR_RETURN(const Frame frame, Next());
  ASSIGN_OR_RETURN(const Bytes payload, Payload(frame));
  if (offset_ != size_) return Damaged(path_, "it goes on past its end");
  return VersionedBytes{{payload.begin(), payload.end()}, version_};
}

std::vector<std::byte> SmallFile(FileKind kind, Bytes payload) {
  Encoder file = {FileStart(kind)};
  WriteFrame(kFirstFrameOffset, 0, 0, {payload}, [&](uint64_t, Bytes bytes) {
    file.PutArray(bytes);
    return absl::OkStatus();
  }).IgnoreError();
  return std::move(file.bytes);
}

absl::Status WriteSmallFile(FileSystem& files, const std::string& path,
                            FileKind kind, Bytes payload) {
  ASSIGN_OR_RETURN(const auto writer, FrameWriter::Create(files, path, kind));
  RETURN_IF_ERROR(writer->Append(0, 0, {payload}));
  return writer->Publish();
}

absl::StatusOr<VersionedBytes> ReadSmallFile(FileSystem& files,
                                             const std::string& path,
                                             FileKind kind) {
  ASSIGN_OR_RETURN(FrameReader reader, FrameReader::Open(files, path, kind));
  return reader.OnlyPayload();
}

}  // namespace sherwood
