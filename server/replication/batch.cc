#include "server/replication/batch.h"

#include <tuple>

namespace sherwood {
namespace {

auto FieldsOf(Section& s) {
  return std::tie(s.slot, s.term, s.since, s.purpose, s.position, s.floor,
                  s.bytes);
}

auto FieldsOf(Answer& a) {
  return std::tie(a.result, a.end.epoch, a.end.position, a.digest.tables,
                  a.digest.rows, a.bytes);
}

}  // namespace

template <typename Part>
void Parts<Part>::EncodeHead(Encoder& out) const {
  out.PutCount(parts.size());
  for (Part part : parts) {
    std::apply([&](auto... field) { (out.Put(uint64_t{field}), ...); },
               FieldsOf(part));
  }
  out.Align();
}

template <typename Part>
Parts<Part> Parts<Part>::Decode(Decoder& in) {
  Parts decoded;
  decoded.parts.resize(in.GetCount(sizeof(Part) / 2));
  size_t bytes = 0;
  for (Part& part : decoded.parts) {
    std::apply(
        [&]<typename... Field>(Field&... field) {
          ((field = static_cast<Field>(in.Get<uint64_t>())), ...);
        },
        FieldsOf(part));
    in.Require(part.bytes % 8 == 0);
    bytes += part.bytes;
  }
  in.Align();
  decoded.records = in.GetArray<std::byte>(bytes);
  in.Require(in.done());
  return decoded;
}

template struct Parts<Section>;
template struct Parts<Answer>;

}  // namespace sherwood
