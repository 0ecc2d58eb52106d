#include "storage/log/log_record.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "storage/optimizer/optimizer.h"

namespace sherwood {
namespace {

// What a part has besides its keys and values.
enum PartFlag : uint8_t { kHasCounts = 1, kHasLead = 2 };

// Of the retention, only what bears on a write.
void PutTerms(const Terms& terms, Encoder& out) {
  out.Put(terms.optimizer);
  out.Put(static_cast<uint16_t>(terms.retention.min_count));
  out.Put(terms.retention.admit_probability);
  out.Put(terms.retention.half_life_seconds);
  out.Put(terms.time);
  out.Put(terms.noise);
  if (terms.lead_ticks != 0) out.Put(terms.lead_ticks);
}

Terms GetTerms(Decoder& in, uint8_t flags) {
  return {in.GetOptimizer(),
          {.min_count = in.Get<uint16_t>(),
           .admit_probability = in.Get<float>(),
           .half_life_seconds = in.Get<uint32_t>()},
          in.GetTime(),
          in.Get<uint64_t>(),
          (flags & kHasLead) != 0 ? in.Get<uint64_t>() : 0,
          // A replay gives the bits that the writer of the log computed.
          in.version() > 1 ? StepFrom::kWeights : StepFrom::kState};
}

// The part's keys are those from `first` on in `turned_away`.
void PutPart(WriteKind kind, const TableWrite& part,
             const std::vector<bool>& turned_away, size_t first, Encoder& out) {
  const size_t all = part.keys.size();
  size_t kept = all;
  for (size_t i = 0; !turned_away.empty() && i < all; ++i)
    kept -= turned_away[first + i] ? 1 : 0;
  const auto put_kept = [&](const auto* array, size_t width) {
    if (kept == all) return out.PutArray(std::span(array, all * width));
    for (size_t i = 0; i < all; ++i) {
      if (!turned_away[first + i])
        out.PutArray(std::span(array + i * width, width));
    }
  };
  const uint32_t words = part.table->WordsFor(kind);
  out.Put(part.table->id());
  out.PutCount(kept);
  out.Put(static_cast<uint16_t>(words));
  out.Put<uint8_t>((part.counts != nullptr ? kHasCounts : 0) |
                   (part.terms->lead_ticks != 0 ? kHasLead : 0));
  if (kind != WriteKind::kErase) PutTerms(*part.terms, out);
  out.Align();
  put_kept(part.keys.data(), 1);
  put_kept(part.values, words);
  if (part.counts != nullptr) put_kept(part.counts, 1);
  out.Align();
}

bool Fits(const Optimizer& optimizer, const RowFormat& format) {
  return format.state_offset() +
             sizeof(float) * StateWords(optimizer, format.dim()) ==
         format.bytes();
}

bool HasEachTableOnce(std::span<const TableWrite> parts) {
  if (parts.size() < 2) return true;
  absl::flat_hash_set<const StoredTable*> tables(parts.size());
  return std::ranges::all_of(parts, [&](const TableWrite& part) {
    return tables.insert(part.table).second;
  });
}

}  // namespace

void EncodeLogRecord(uint32_t slot, Mark mark, const Mutation& mutation,
                     const Skipped& skipped, Encoder& out,
                     LogRecord::Purpose purpose) {
  const WriteId& id = mutation.id;
  for (const uint64_t number :
       {mark.epoch, mark.position, id.writer, id.sequence, id.step})
    out.Put(number);
  out.Put(static_cast<uint16_t>(slot));
  out.Put(static_cast<uint8_t>(mutation.kind));
  out.Put(static_cast<uint8_t>(purpose));
  out.Put(skipped.turned_away);
  out.PutCount(mutation.parts.size());
  size_t first = 0;
  for (const TableWrite& part : mutation.parts) {
    PutPart(mutation.kind, part, skipped.turned_away, first, out);
    first += part.keys.size();
  }
  out.Align();
}

void EncodeReset(uint32_t slot, const SlotHistory& history, Encoder& out) {
  EncodeLogRecord(slot, {}, {}, {}, out, LogRecord::kReset);
  history.Encode(out);
  out.Align();
}

void LogRecord::Decode(Decoder& in, FindTable find, bool is_live) {
  mark = {in.Get<uint64_t>(), in.Get<uint64_t>()};
  mutation.id = {in.Get<uint64_t>(), in.Get<uint64_t>(), in.Get<uint64_t>()};
  slot = in.Get<uint16_t>();
  const auto kind = static_cast<WriteKind>(in.Get<uint8_t>());
  purpose = static_cast<Purpose>(in.Get<uint8_t>());
  in.Require(kind <= WriteKind::kLoadWaiting && purpose <= kReset &&
             (mark.epoch != 0 || purpose == kReset));
  mutation.kind = kind;
  turned_away = in.GetBits();
  parts_.clear();
  terms_.assign(in.GetCount(15), {});
  for (Terms& terms : terms_) {
    StoredTable* table = find(in.Get<uint64_t>());
    const size_t count = in.GetCount(sizeof(Key));
    const auto words = in.Get<uint16_t>();
    const auto flags = in.Get<uint8_t>();
    if (kind != WriteKind::kErase) terms = GetTerms(in, flags);
    in.Align();
    const TableWrite part = {table, &terms, in.GetArray<Key>(count),
                             in.GetArray<float>(count * words).data(),
                             (flags & kHasCounts) != 0
                                 ? in.GetArray<uint32_t>(count).data()
                                 : nullptr};
    in.Align();
    if (table == nullptr) continue;
    if (!is_live || purpose != kMutation)
      terms.ceiling = table->memory().limits().load_bytes;
    in.Require(
        words == table->WordsFor(kind) &&
        (kind == WriteKind::kErase || Fits(terms.optimizer, table->format())));
    parts_.push_back(part);
  }
  in.Require(HasEachTableOnce(parts_));
  mutation.parts = parts_;
  in.Align();
  if (purpose != kReset) return;
  history = SlotHistory::Decode(in);
  in.Align();
}

}  // namespace sherwood
