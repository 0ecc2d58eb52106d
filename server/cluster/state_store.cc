#include "server/cluster/state_store.h"

#include "base/status.h"
#include "server/state/packed_state.h"

namespace sherwood {
namespace {

constexpr char kWholeKey[] = "state";
constexpr char kChangesFolder[] = "state/";
// The changes are kept few, since etcd reads them all each time a server looks.
constexpr size_t kMostChanges = 32;

std::string KeyOfChange(size_t number) {
  return number == 0
             ? kWholeKey
             : absl::StrCat(kChangesFolder, absl::Dec(number, absl::kZeroPad2));
}

}  // namespace

absl::StatusOr<StateStore::SharedVersion> StateStore::Read() {
  absl::StatusOr<SharedVersion> version = ReadAfter(last());
  if (absl::IsDataLoss(version.status()))
    version = ReadAfter(std::make_shared<Version>());
  if (version.ok()) set_last(*version);
  return version;
}

// Fails with DATA_LOSS if what etcd has does not follow from `known`.
absl::StatusOr<StateStore::SharedVersion> StateStore::ReadAfter(
    const SharedVersion& known) {
  ASSIGN_OR_RETURN(const Etcd::Listing listing,
                   etcd_.List(kWholeKey, known->revision));
  const bool is_whole =
      !listing.entries.empty() && listing.entries.size() == listing.count;
  if (!is_whole && (listing.revision < known->revision ||
                    listing.count != listing.entries.size() + known->changes +
                                         (known->state != nullptr ? 1 : 0)))
    return absl::DataLossError("etcd has gone back");
  if (listing.entries.empty()) return known;

  Version version = is_whole
                        ? Version{.whole_revision = listing.entries[0].modified}
                        : *known;
  for (const Etcd::Entry& entry : listing.entries) {
    ASSIGN_OR_RETURN(version.encoded,
                     UnpackState(entry.value, version.encoded));
    version.revision = entry.modified;
  }
  version.changes = listing.count - 1;
  ASSIGN_OR_RETURN(ClusterState state, ClusterState::Decode(version.encoded));
  version.state = std::make_shared<const ClusterState>(std::move(state));
  return std::make_shared<const Version>(std::move(version));
}

absl::StatusOr<bool> StateStore::Replace(const Version& before,
                                         SharedState after) {
  const bool is_whole = before.changes >= kMostChanges ||
                        Decoder(before.encoded).GetVersion() != kFormatVersion;
  Version next = {.encoded = after->Encode(),
                  .changes = is_whole ? 0 : before.changes + 1};
  const std::vector<std::byte> packed =
      PackState(next.encoded, is_whole ? Bytes() : before.encoded);
  ASSIGN_OR_RETURN(
      next.revision,
      etcd_.Put({.expected = {{kWholeKey, before.whole_revision},
                              {KeyOfChange(before.changes), before.revision},
                              {KeyOfChange(before.changes + 1), 0}},
                 .key = KeyOfChange(next.changes),
                 .value = packed,
                 .removed = is_whole ? kChangesFolder : ""}));
  const bool won = next.revision != 0;
  next.state = std::move(after);
  next.whole_revision = is_whole ? next.revision : before.whole_revision;
  // A loser starts afresh, in case it is etcd that has gone back.
  set_last(std::make_shared<const Version>(won ? std::move(next) : Version()));
  return won;
}

std::string StateStore::key() const { return etcd_.FullKey(kWholeKey); }

StateStore::SharedVersion StateStore::last() {
  const MutexLock lock(mutex_);
  return last_;
}

void StateStore::set_last(SharedVersion version) {
  const MutexLock lock(mutex_);
  last_.swap(version);
}

}  // namespace sherwood
