#include "proto/wire.h"

#include <google/protobuf/io/coded_stream.h>

#include <optional>
#include <string>

#include "base/status.h"

namespace sherwood {
namespace {

namespace io = google::protobuf::io;

// A tag is a field's number, and then one of these in its low bits.
enum WireType : uint8_t {
  kVarint,
  kFixed64,
  kLengthDelimited,
  kStartGroup,
  kEndGroup,
  kFixed32
};
constexpr int kWireTypeBits = 3;

uint32_t TagOf(const BulkField& field) {
  return field.number << kWireTypeBits | kLengthDelimited;
}

void AppendString(Rope& rope, std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  rope.Append(std::span(*owner), owner);
}

// A FieldScanner finds where a message's fields begin and end. It reads each
// byte at most once, so it stays within a message that another process is
// changing. Protobuf's own stream does not: it looks ahead, and trusts what it
// saw.
class FieldScanner {
 public:
  explicit FieldScanner(const Rope& message)
      : next_(message.strands().data()), size_(message.size()) {}

  size_t position() const { return position_; }

  std::optional<uint64_t> ReadVarint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && position_ < size_; shift += 7) {
      if (rest_.empty()) rest_ = next_++->bytes;
      const uint8_t byte =
          *reinterpret_cast<const volatile uint8_t*>(rest_.data());
      rest_ = rest_.subspan(1);
      ++position_;
      value |= uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return value;
    }
    return std::nullopt;
  }

  bool Skip(uint64_t bytes) {
    if (bytes > size_ - position_) return false;
    position_ += bytes;
    for (; bytes > rest_.size(); rest_ = next_++->bytes) bytes -= rest_.size();
    rest_ = rest_.subspan(bytes);
    return true;
  }

  // Skips what follows a tag. The fields of a group follow as any others do.
  bool SkipValue(uint32_t tag) {
    switch (tag % (1U << kWireTypeBits)) {
      case kVarint:
        return ReadVarint().has_value();
      case kFixed64:
        return Skip(sizeof(uint64_t));
      case kFixed32:
        return Skip(sizeof(uint32_t));
      case kLengthDelimited:
        return Skip(ReadVarint().value_or(UINT64_MAX));
      case kStartGroup:
        ++open_groups_;
        return true;
      case kEndGroup:
        return open_groups_-- > 0;
      default:
        return false;
    }
  }

  bool is_in_group() const { return open_groups_ > 0; }

 private:
  const Rope::Strand* next_;
  const size_t size_;
  std::span<const std::byte> rest_;
  size_t position_ = 0;
  int open_groups_ = 0;
};

}  // namespace

Rope Encode(const google::protobuf::MessageLite& head,
            std::initializer_list<BulkField> bulk) {
  Rope message;
  AppendString(message, head.SerializeAsString());
  for (const BulkField& field : bulk) {
    if (field.bytes.size() == 0) continue;
    uint8_t prefix[16];
    uint8_t* end = io::CodedOutputStream::WriteTagToArray(TagOf(field), prefix);
    end = io::CodedOutputStream::WriteVarint64ToArray(field.bytes.size(), end);
    AppendString(message, std::string(prefix, end));
    message.Append(field.bytes);
  }
  return message;
}

absl::Status Decode(const Rope& message, size_t max_head_bytes,
                    google::protobuf::MessageLite& head,
                    std::initializer_list<BulkField> bulk) {
  FieldScanner input(message);
  const auto malformed = [&] {
    return Invalid("the message is not a valid ", head.GetTypeName());
  };

  Rope rest;
  size_t rest_start = 0;
  for (size_t taken = 0; input.position() < message.size();) {
    const size_t start = input.position();
    const auto tag = static_cast<uint32_t>(input.ReadVarint().value_or(0));
    if (tag >> kWireTypeBits == 0) return malformed();
    const BulkField* field = std::ranges::find(bulk, tag, TagOf);
    if (field == bulk.end() || input.is_in_group()) {
      if (!input.SkipValue(tag)) return malformed();
      if (rest.size() + input.position() - rest_start > max_head_bytes) {
        return Invalid("the message has over ", max_head_bytes,
                       " bytes besides its keys and rows");
      }
      continue;
    }
    const uint64_t size = input.ReadVarint().value_or(UINT64_MAX);
    if (!input.Skip(size) || ++taken > bulk.size()) return malformed();
    rest.Append(message.Slice(rest_start, start - rest_start));
    rest_start = input.position();
    field->bytes = message.Slice(rest_start - size, size);
  }
  rest.Append(message.Slice(rest_start, message.size() - rest_start));
  const PooledArray<char> bytes = rest.ToArray<char>();
  return head.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))
             ? absl::OkStatus()
             : malformed();
}

}  // namespace sherwood
