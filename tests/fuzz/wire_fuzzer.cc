// Our decoder of messages with bulk fields, against protobuf's own.

#include <google/protobuf/stubs/logging.h>

#include "proto/wire.h"
#include "sherwood/v1/rows.pb.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace sherwood;
  using Request = v1::WriteRequest;
  const google::protobuf::LogSilencer quiet;
  Rope message, keys, values;
  message.Append(std::span(data, size / 3), nullptr);
  message.Append(std::span(data, size).subspan(size / 3), nullptr);
  Request head, whole;
  if (!Decode(message, 1024, head,
              {{Request::kKeysFieldNumber, keys},
               {Request::kValuesFieldNumber, values}})
           .ok() ||
      !whole.ParseFromArray(data, static_cast<int>(size)))
    return 0;
  if (!std::ranges::equal(keys.ToArray<char>(), whole.keys()) ||
      values.size() != whole.values().size() ||
      head.sequence() != whole.sequence())
    std::abort();
  return 0;
}
