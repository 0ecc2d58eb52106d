#include "storage/slot/record.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "core/limits.h"

namespace sherwood {
namespace {

struct PartHeader {
  uint64_t table_id;
  uint64_t ticks;
  uint32_t key_count;
  uint32_t has_settings;  // If 0, it has those of the part before it.
};

// A record has only the settings of retention that affect a write.
void PutRetention(const Retention& retention, Encoder& out) {
  out.Put(static_cast<uint16_t>(retention.min_count));
  out.Put(retention.admit_probability);
  out.Put(retention.half_life_seconds);
}
Retention GetRetention(Decoder& in) {
  return {.min_count = in.Get<uint16_t>(),
          .admit_probability = in.Get<float>(),
          .half_life_seconds = in.Get<uint32_t>()};
}

bool Fits(const Optimizer& optimizer, const RowFormat& format) {
  return format.state_offset() +
             sizeof(float) * StateWords(optimizer, format.dim()) ==
         format.bytes();
}

bool HasEachTableOnce(std::span<const TableWrite> tables) {
  if (tables.size() < 2) return true;
  absl::flat_hash_set<const StoredTable*> seen(tables.size());
  return std::ranges::all_of(tables, [&](const TableWrite& write) {
    return seen.insert(write.table).second;
  });
}

}  // namespace

Bytes RecordEncoder::Encode(Mark mark, const SlotBatch& batch,
                            const Skipped& skipped,
                            LogRecord::Purpose purpose) {
  if (settings_.empty()) EncodeSettings();
  out_.bytes.clear();
  const auto [writer, sequence, step] = head_.id;
  for (const uint64_t number :
       {mark.epoch, mark.position, writer, sequence, step})
    out_.Put(number);
  out_.Put(static_cast<uint16_t>(batch.slot));
  out_.Put(static_cast<uint8_t>(head_.kind));
  out_.Put(static_cast<uint8_t>(purpose));
  out_.Put(skipped.turned_away);
  PutParts(batch, skipped.turned_away);
  PutArrays(batch, skipped.turned_away);
  return out_.bytes;
}

void RecordEncoder::EncodeSettings() {
  Encoder& out = settings_bytes_;
  std::vector<size_t> ends;
  for (const TableWrite& write : head_.tables) {
    const WriteParams& params = write.params;
    out.Put(static_cast<uint16_t>(write.width));
    out.Put(params.optimizer);
    PutRetention(params.retention, out);
    out.PutArray<uint64_t>(
        {{params.time.event_us, params.noise, params.lead_ticks}});
    out.Align();
    ends.push_back(out.bytes.size());
  }
  for (size_t first = 0; const size_t end : ends) {
    const Bytes own = Bytes(out.bytes).subspan(first, end - first);
    const bool repeats = first > 0 && std::ranges::equal(own, settings_.back());
    settings_.push_back(repeats ? settings_.back() : own);
    first = end;
  }
}

void RecordEncoder::PutParts(const SlotBatch& batch,
                             const std::vector<bool>& turned_away) {
  // A table has a key or two here, so a branch on its end would be
  // mispredicted.
  const auto key_count = static_cast<uint32_t>(batch.keys.size());
  ends_.resize(std::max<size_t>(ends_.size(), key_count));
  size_t parts = 0;
  for (uint32_t end = 1; end <= key_count; ++end) {
    ends_[parts] = end;
    parts +=
        end == key_count || batch.tables[end] != batch.tables[end - 1] ? 1 : 0;
  }
  out_.PutCount(parts);
  out_.Put<uint8_t>(batch.counts != nullptr ? 1 : 0);
  out_.Align();

  const std::byte* last_settings = nullptr;
  for (uint32_t first = 0; const uint32_t end : std::span(ends_).first(parts)) {
    const TableIndex table = batch.tables[first];
    const TableWrite& write = head_.tables[table];
    const Bytes settings = settings_[table];
    PartHeader header = {write.table->id(), write.params.time.ticks,
                         end - first,
                         settings.data() != last_settings ? 1U : 0U};
    if (!turned_away.empty())
      header.key_count -= std::count(turned_away.begin() + first,
                                     turned_away.begin() + end, true);
    out_.PutArray<PartHeader>({&header, 1});
    if (header.has_settings != 0) out_.PutArray(settings);
    last_settings = settings.data();
    first = end;
  }
}

void RecordEncoder::PutArrays(const SlotBatch& batch,
                              const std::vector<bool>& turned_away) {
  const auto put_kept = [&](auto array, auto width_of) {
    if (turned_away.empty()) return out_.PutArray(array);
    for (size_t i = 0, at = 0; i < batch.keys.size(); at += width_of(i++)) {
      if (!turned_away[i]) out_.PutArray(array.subspan(at, width_of(i)));
    }
  };
  const auto one = [](size_t) { return 1; };
  put_kept(batch.keys, one);
  put_kept(batch.values,
           [&](size_t i) { return head_.tables[batch.tables[i]].width; });
  if (batch.counts != nullptr)
    put_kept(std::span(batch.counts, batch.keys.size()), one);
  out_.Align();
}

void EncodeReset(uint32_t slot, const SlotHistory& history, Encoder& out) {
  out.PutArray(
      RecordEncoder(WriteHead()).Encode({}, {slot}, {}, LogRecord::kReset));
  history.Encode(out);
  out.Align();
}

void LogRecord::Decode(Decoder& in, FindTable find) {
  auto& [head, batch] = mutation;
  mark = {in.Get<uint64_t>(), in.Get<uint64_t>()};
  head.id = {in.Get<uint64_t>(), in.Get<uint64_t>(), in.Get<uint64_t>()};
  batch = {in.Get<uint16_t>()};
  head.kind = static_cast<WriteKind>(in.Get<uint8_t>());
  purpose = static_cast<Purpose>(in.Get<uint8_t>());
  in.Require(head.kind <= WriteKind::kLoadWaiting && purpose <= kReset &&
             (mark.epoch != 0 || purpose == kReset));
  turned_away = in.GetBits();
  parts_.clear();
  tables_.clear();
  in.version() == 1 ? DecodePartsOfVersion1(in, find) : DecodeParts(in, find);
  in.Align();
  in.Require(tables_.size() <= kMaxTables && HasEachTableOnce(tables_));
  if (!in.ok()) return;

  if (in.version() == 1 || tables_.size() < parts_.size()) JoinParts();
  indices_.clear();
  for (TableIndex table = 0; const Part& part : parts_) {
    if (part.table != nullptr)
      indices_.insert(indices_.end(), part.key_count, table++);
  }
  batch.tables = indices_.data();
  head.tables = tables_;
  if (purpose != kReset) return;
  history = SlotHistory::Decode(in);
  in.Align();
}

void LogRecord::DecodeParts(Decoder& in, FindTable find) {
  const uint32_t part_count = in.GetCount(sizeof(PartHeader));
  const bool has_counts = in.GetBool();
  in.Align();
  WriteParams params;
  uint32_t width = 0;
  size_t key_count = 0, value_count = 0;
  for (uint32_t i = 0; i < part_count && in.ok(); ++i) {
    const PartHeader header = {in.Get<uint64_t>(), in.Get<uint64_t>(),
                               in.GetCount(sizeof(Key)), in.Get<uint32_t>()};
    in.Require(header.has_settings != 0 || i > 0);
    if (header.has_settings != 0) {
      width = in.Get<uint16_t>();
      params = {in.GetOptimizer(),
                GetRetention(in),
                {0, in.Get<uint64_t>()},
                in.Get<uint64_t>(),
                in.Get<uint64_t>()};
      in.Align();
    }
    params.time.ticks = header.ticks;
    AddPart(in, {find(header.table_id), header.key_count, width}, params);
    key_count += header.key_count;
    value_count += size_t{header.key_count} * width;
    in.Require(key_count <= in.rest().size());
  }
  SlotBatch& batch = mutation.batch;
  batch.keys = in.GetArray<Key>(key_count);
  batch.values = in.GetArray<float>(value_count);
  if (has_counts) batch.counts = in.GetArray<uint32_t>(key_count).data();
  if (!in.ok() || tables_.size() == parts_.size()) return;

  for (size_t key = 0, value = 0; Part & part : parts_) {
    part.arrays = {
        .keys = batch.keys.subspan(key, part.key_count),
        .values = batch.values.subspan(value, part.key_count * part.width),
        .counts = has_counts ? batch.counts + key : nullptr};
    key += part.arrays.keys.size();
    value += part.arrays.values.size();
  }
}

// In version 1, each part had all its settings, and arrays of its own.
void LogRecord::DecodePartsOfVersion1(Decoder& in, FindTable find) {
  constexpr uint8_t kHasCounts = 1;
  for (uint32_t left = in.GetCount(15); left > 0 && in.ok(); --left) {
    Part part = {find(in.Get<uint64_t>()), in.GetCount(sizeof(Key)),
                 in.Get<uint16_t>()};
    const auto flags = in.Get<uint8_t>();
    WriteParams params;
    if (mutation.head.kind != WriteKind::kErase) {
      // A replay gives the bits that the writer of the log computed.
      params = {in.GetOptimizer(),
                GetRetention(in),
                in.GetTime(),
                in.Get<uint64_t>(),
                0,
                StepFrom::kState};
    }
    in.Align();
    part.arrays.keys = in.GetArray<Key>(part.key_count);
    part.arrays.values = in.GetArray<float>(part.key_count * part.width);
    if ((flags & kHasCounts) != 0)
      part.arrays.counts = in.GetArray<uint32_t>(part.key_count).data();
    in.Align();
    AddPart(in, part, params);
  }
}

void LogRecord::AddPart(Decoder& in, const Part& part,
                        const WriteParams& params) {
  parts_.push_back(part);
  if (part.table == nullptr || !in.ok()) return;
  const WriteKind kind = mutation.head.kind;
  in.Require(part.width == part.table->WordsFor(kind) &&
             (kind == WriteKind::kErase ||
              Fits(params.optimizer, part.table->format())));
  tables_.emplace_back(kind, *part.table, params);
}

void LogRecord::JoinParts() {
  keys_.clear();
  values_.clear();
  counts_.clear();
  for (const auto& [table, key_count, width, arrays] : parts_) {
    if (table == nullptr) continue;
    keys_.insert(keys_.end(), arrays.keys.begin(), arrays.keys.end());
    values_.insert(values_.end(), arrays.values.begin(), arrays.values.end());
    for (size_t i = 0; i < key_count; ++i) counts_.push_back(arrays.CountOf(i));
  }
  mutation.batch = {slot(), keys_, nullptr, values_, counts_.data()};
}

}  // namespace sherwood
