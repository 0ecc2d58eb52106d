#include "proto/wire.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/wire_format_lite.h>

#include <deque>
#include <string>

#include "core/status.h"

namespace sherwood {
namespace {

namespace io = google::protobuf::io;
using google::protobuf::internal::WireFormatLite;

uint32_t TagOf(const BulkField& field) {
  return WireFormatLite::MakeTag(field.number,
                                 WireFormatLite::WIRETYPE_LENGTH_DELIMITED);
}

void AppendString(Rope& rope, std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  rope.Append(std::span(*owner), owner);
}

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
  std::deque<io::ArrayInputStream> arrays;
  std::vector<io::ZeroCopyInputStream*> streams;
  for (const Rope::Strand& strand : message.strands()) {
    streams.push_back(&arrays.emplace_back(
        strand.bytes.data(), static_cast<int>(strand.bytes.size())));
  }
  io::ConcatenatingInputStream joined(streams.data(),
                                      static_cast<int>(streams.size()));
  io::CodedInputStream input(&joined);
  const auto position = [&] {
    return static_cast<size_t>(input.CurrentPosition());
  };
  const auto malformed = [&] {
    return Invalid("the message is not a valid ", head.GetTypeName());
  };

  Rope rest;
  size_t rest_start = 0;
  for (size_t taken = 0; position() < message.size();) {
    const size_t start = position();
    const uint32_t tag = input.ReadTag();
    const BulkField* field = std::ranges::find(bulk, tag, TagOf);
    if (field == bulk.end()) {
      if (!WireFormatLite::SkipField(&input, tag)) return malformed();
      if (rest.size() + position() - rest_start > max_head_bytes) {
        return Invalid("the message has over ", max_head_bytes,
                       " bytes besides its keys and rows");
      }
      continue;
    }
    uint32_t size = 0;
    if (!input.ReadVarint32(&size) || size > message.size() - position() ||
        ++taken > bulk.size())
      return malformed();
    rest.Append(message.Slice(rest_start, start - rest_start));
    field->bytes = message.Slice(position(), size);
    input.Skip(static_cast<int>(size));
    rest_start = position();
  }
  rest.Append(message.Slice(rest_start, message.size() - rest_start));
  const PooledArray<char> bytes = rest.ToArray<char>();
  return head.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))
             ? absl::OkStatus()
             : malformed();
}

}  // namespace sherwood
