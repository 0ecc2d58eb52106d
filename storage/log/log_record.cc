#include "storage/log/log_record.h"

namespace sherwood {

void EncodeLogRecord(uint32_t slot, Mark mark, const Mutation& mutation,
                     Encoder& out) {
  for (const uint64_t number : {mark.epoch, mark.position, mutation.id.writer,
                                mutation.id.sequence, mutation.time_us})
    out.Put(number);
  out.Put(static_cast<uint16_t>(slot));
  out.Put(static_cast<uint16_t>(mutation.kind));
  out.PutCount(mutation.parts.size());
  for (const Mutation::Part& part : mutation.parts) {
    const size_t count = part.keys.size();
    const uint32_t words = part.table->WordsFor(mutation.kind);
    out.Put(part.table->id());
    out.PutCount(count);
    out.Put(static_cast<uint16_t>(words));
    out.Put(part.counts != nullptr);
    out.Put(*part.optimizer);
    out.Align();
    out.PutArray(part.keys);
    out.PutArray(std::span(part.values, count * words));
    if (part.counts != nullptr) out.PutArray(std::span(part.counts, count));
    out.Align();
  }
}

void LogRecord::Decode(Decoder& in, FindTable find) {
  mark = {in.Get<uint64_t>(), in.Get<uint64_t>()};
  mutation.id = {in.Get<uint64_t>(), in.Get<uint64_t>()};
  mutation.time_us = in.Get<uint64_t>();
  slot = in.Get<uint16_t>();
  const auto kind = in.Get<uint16_t>();
  in.Require(mark.epoch != 0 && kind <= static_cast<int>(WriteKind::kLoad));
  mutation.kind = static_cast<WriteKind>(kind);
  parts_.clear();
  optimizers_.resize(in.GetCount(24));
  for (Optimizer& optimizer : optimizers_) {
    StoredTable* table = find(in.Get<uint64_t>());
    const size_t count = in.GetCount(sizeof(Key));
    const auto words = in.Get<uint16_t>();
    const bool counted = in.GetBool();
    optimizer = in.GetOptimizer();
    in.Align();
    const Mutation::Part part = {
        table, &optimizer, in.GetArray<Key>(count),
        in.GetArray<float>(count * words).data(),
        counted ? in.GetArray<uint32_t>(count).data() : nullptr};
    in.Align();
    if (table == nullptr) continue;
    in.Require(words == table->WordsFor(mutation.kind) &&
               RowBytes({.dim = table->dim(), .optimizer = optimizer}) ==
                   table->row_bytes());
    parts_.push_back(part);
  }
  mutation.parts = parts_;
}

}  // namespace sherwood
