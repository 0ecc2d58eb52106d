#include "storage/checkpoint/checkpoint.h"

#include <cmath>

#include "base/status.h"
#include "core/settings.h"
#include "storage/table/stored_table.h"

namespace sherwood {

absl::StatusOr<Checkpoint> Checkpoint::Open(
    const CheckpointDirectory& directory, const std::string& name) {
  ASSIGN_OR_RETURN(Manifest manifest, directory.Read(name));
  return Checkpoint(directory, name, std::move(manifest));
}

absl::StatusOr<Checkpoint> Checkpoint::Open(
    const CheckpointDirectory& directory, const CheckpointRef& ref) {
  ASSIGN_OR_RETURN(Manifest manifest, directory.Read(ref));
  return Checkpoint(directory, ref.name, std::move(manifest));
}

absl::StatusOr<const Manifest::Table*> Checkpoint::Find(
    const std::string& table) const {
  RETURN_IF_ERROR(CheckName(table));
  if (const std::optional<uint32_t> tag = manifest().TagOf(table))
    return &manifest().tables[*tag];
  return absl::NotFoundError(
      absl::StrCat("checkpoint '", ref_.name, "' has no table '", table, "'"));
}

absl::StatusOr<bool> Checkpoint::BuildsOnSince(const Selection& selection) {
  ASSIGN_OR_RETURN(const std::vector<Layer> layers, LayersOf(selection));
  return layers.empty() ||
         !(layers.back().wanted & ~layers.back().whole).empty();
}

absl::Status Checkpoint::OpenParts(std::span<const Selection> selections) {
  ASSIGN_OR_RETURN(const Parts parts, PartsOf(selections));
  for (const auto& [part, ref] : parts)
    RETURN_IF_ERROR(KeepOpen(ref, part.second));
  return absl::OkStatus();
}

// A manifest has the size of each part, and of each table as it was in memory.
absl::StatusOr<uint64_t> Checkpoint::FileBytes(
    std::span<const Selection> selections) {
  const auto size_of = [](const Manifest::Table& table) {
    return 1 + static_cast<double>(
                   sherwood::FileBytes(RowFormat(table.config), table.usage));
  };
  std::map<uint64_t, double> totals;  // By checkpoint.
  double bytes = 0;
  for (const Selection& selection : selections) {
    ASSIGN_OR_RETURN(const std::vector<Layer> layers, LayersOf(selection));
    for (const Layer& layer : layers) {
      const Manifest& manifest = *layer.manifest;
      double& total = totals[manifest.id];
      if (total == 0) {
        for (const Manifest::Table& table : manifest.tables)
          total += size_of(table);
      }
      bytes += static_cast<double>(manifest.bytes() - manifest.attached_bytes) *
               layer.wanted.share() * size_of(manifest.tables[layer.tag]) /
               total;
    }
  }
  return static_cast<uint64_t>(std::round(std::min(bytes, 1e18)));
}

absl::StatusOr<uint64_t> Checkpoint::PartBytes(
    std::span<const Selection> selections) {
  ASSIGN_OR_RETURN(const Parts parts, PartsOf(selections));
  uint64_t bytes = 0;
  for (const auto& [part, ref] : parts)
    bytes += manifests_[ref.id].part_bytes[part.second];
  return bytes;
}

absl::Status Checkpoint::Verify(std::span<const Selection> selections,
                                OnRead on_read) {
  ASSIGN_OR_RETURN(const Parts parts, PartsOf(selections));
  for (const auto& [part, ref] : parts) {
    ASSIGN_OR_RETURN(RowsReader reader, OpenPart(ref, part.second));
    RETURN_IF_ERROR(reader.Verify(
        manifests_.at(ref.id).RowBytesByTag(),
        [&](const RowsChunk& chunk) { return on_read(chunk.file_bytes); }));
  }
  return absl::OkStatus();
}

absl::Status Checkpoint::VerifyAttachment(OnRead on_read) const {
  for (uint64_t piece = 0; piece < manifest().attached_pieces(); ++piece) {
    ASSIGN_OR_RETURN(const auto bytes,
                     directory_.ReadAttached(ref_.name, manifest(), piece));
    RETURN_IF_ERROR(on_read(bytes.size()));
  }
  return absl::OkStatus();
}

absl::Status Checkpoint::Read(const Selection& selection, VisitChunk visit,
                              Stale* stale) {
  ASSIGN_OR_RETURN(const std::vector<Layer> layers, LayersOf(selection));
  absl::flat_hash_set<Key> seen;
  RowBatch batch;
  for (const Layer& layer : layers) {
    const RowFormat format(layer.manifest->tables[layer.tag].config);
    const auto is_newest = [&](Key key) {
      if (!layer.wanted.Has(key)) return false;
      // No older layer is read where this one is whole.
      if (layer.whole.Has(key) && stale == nullptr) return !seen.contains(key);
      return seen.insert(key).second;
    };
    std::vector<Key> erased;
    const auto filter = [&](const RowsChunk& chunk) {
      const size_t row_bytes = format.bytes(chunk.key_state);
      batch.Clear();
      if (chunk.rows.empty())
        std::ranges::copy_if(chunk.keys, std::back_inserter(erased),
                             [&](Key key) { return layer.wanted.Has(key); });
      for (size_t i = 0; i < chunk.rows.size() / row_bytes; ++i) {
        if (is_newest(chunk.keys[i]))
          batch.Add(chunk.keys[i],
                    chunk.rows.subspan(i * row_bytes, row_bytes));
      }
      if (seen.size() + erased.size() > selection.most_keys)
        return absl::OutOfRangeError("there are too many keys to keep");
      return visit(
          {0, batch.keys, batch.rows, chunk.file_bytes, chunk.key_state});
    };
    for (const uint32_t part : layer.parts)
      RETURN_IF_ERROR(ReadPart(layer, part, filter));
    // Last, since a key that was erased and came back has a row in this layer.
    std::erase_if(erased, [&](Key key) { return !is_newest(key); });
    RETURN_IF_ERROR(visit({0, erased, {}, 0}));
  }
  if (stale != nullptr && !layers.empty()) {
    const KeyRange only_changes = layers.back().wanted & ~layers.back().whole;
    *stale = {selection.keys & ~only_changes, std::move(seen)};
  }
  return absl::OkStatus();
}

absl::Status Checkpoint::InParts(
    const Selection& selection,
    absl::FunctionRef<absl::Status(const Selection&)> read) {
  for (uint32_t first = 0, width = kMaxSlots; first < kMaxSlots;) {
    Selection part = selection;
    if (width < kMaxSlots)
      part.keys = part.keys & KeyRange::Of(kMaxSlots, [&](uint32_t slot) {
                    return slot - first < width;
                  });
    if (width == 1) part.most_keys = SIZE_MAX;
    const absl::Status status = read(part);
    if (absl::IsOutOfRange(status) && width > 1) {
      width /= 2;
    } else {
      RETURN_IF_ERROR(status);
      first += width;
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Checkpoint::Layer>> Checkpoint::LayersOf(
    const Selection& selection) {
  ASSIGN_OR_RETURN(const Manifest::Table* newest, Find(selection.table));
  std::vector<Layer> layers;
  KeyRange wanted = selection.keys;
  for (CheckpointRef ref = ref_;
       !wanted.empty() && (ref.id == 0 || ref.id != selection.since);) {
    ASSIGN_OR_RETURN(const Manifest* manifest, Base(ref));
    const std::optional<uint32_t> tag = manifest->TagOf(selection.table);
    if (!tag || layers.size() == manifests_.size() ||
        !SameButForAlterations(manifest->tables[*tag].config, newest->config))
      return Damaged(ref_.name,
                     absl::StrCat("table '", selection.table,
                                  "' does not fit its base, ", ref.name));
    const Manifest::Table& table = manifest->tables[*tag];
    const uint32_t slots = manifest->slots();
    Layer& layer = layers.emplace_back(Layer{
        ref, manifest, *tag, wanted,
        KeyRange::Of(slots, [&](uint32_t slot) { return table.whole[slot]; })});
    wanted.ForEachSlot(slots, [&](uint32_t slot) {
      layer.parts.insert(manifest->owners[slot]);
    });
    wanted = wanted & ~layer.whole;
    ref = table.base;
  }
  return layers;
}

absl::StatusOr<const Manifest*> Checkpoint::Base(const CheckpointRef& base) {
  if (!manifests_.contains(base.id)) {
    ASSIGN_OR_RETURN(manifests_[base.id], directory_.ReadBase(ref_, base));
  }
  return &manifests_[base.id];
}

absl::StatusOr<Checkpoint::Parts> Checkpoint::PartsOf(
    std::span<const Selection> selections) {
  Parts parts;
  for (const Selection& selection : selections) {
    ASSIGN_OR_RETURN(const std::vector<Layer> layers, LayersOf(selection));
    for (const Layer& layer : layers) {
      for (const uint32_t part : layer.parts)
        parts[{layer.ref.id, part}] = layer.ref;
    }
  }
  return parts;
}

absl::Status Checkpoint::ReadPart(const Layer& layer, uint32_t part,
                                  VisitChunk visit) {
  RETURN_IF_ERROR(KeepOpen(layer.ref, part));
  return parts_.at({layer.ref.id, part})
      .Read(layer.manifest->RowBytesByTag(), layer.tag,
            layer.wanted & layer.manifest->KeysOfPart(part), visit);
}

absl::Status Checkpoint::KeepOpen(const CheckpointRef& ref, uint32_t part) {
  if (parts_.contains({ref.id, part})) return absl::OkStatus();
  ASSIGN_OR_RETURN(RowsReader reader, OpenPart(ref, part));
  parts_.emplace(std::pair(ref.id, part), std::move(reader));
  return absl::OkStatus();
}

absl::StatusOr<RowsReader> Checkpoint::OpenPart(const CheckpointRef& ref,
                                                uint32_t part) const {
  const Manifest& manifest = manifests_.at(ref.id);
  const PartRef file = {ref, part, manifest.fold_id};
  const std::string path = directory_.PartPath(file);
  absl::StatusOr<RowsReader> reader = directory_.OpenPart(file);
  if (absl::IsNotFound(reader.status()))
    return absl::DataLossError(path + " is missing");
  RETURN_IF_ERROR(reader.status());
  ASSIGN_OR_RETURN(const Manifest own,
                   Manifest::Decode(reader->summary(), path));
  if (own.id != ref.id || own.part != part ||
      reader->size() != manifest.part_bytes[part])
    return Damaged(path, "it is not the file that the manifest lists");
  return reader;
}

}  // namespace sherwood
