#include "server/groups/rendezvous.h"

namespace sherwood {
namespace {

// A worker counts as present for this long. Clients ask several times as often.
constexpr auto kPresence = std::chrono::seconds(1);
constexpr auto kMemory = std::chrono::minutes(1);

}  // namespace

absl::StatusOr<Rendezvous::Answer> Rendezvous::Join(
    const Member& member, uint64_t ticket, uint64_t now_us,
    SteadyClock::time_point now) {
  RETURN_IF_ERROR(member.Check());
  if (ticket == 0) return Invalid("the worker has no ticket");
  const MutexLock lock(mutex_);
  std::erase_if(meetings_, [&](const auto& entry) {
    return now - entry.second.asked > kMemory;
  });
  if (meetings_.size() >= kMaxGroups && !meetings_.contains(member.group))
    return absl::UnavailableError(
        "too many groups have formed in the last minute");
  Meeting& meeting = meetings_[member.group];
  auto& [seats, formed, generation, arrivals, asked] = meeting;
  asked = now;
  if (const auto own = formed.find(member.worker);
      own != formed.end() && own->second.ticket == ticket)
    return Answer{generation};

  meeting.Clear(now);
  for (const auto& [worker, seat] : seats) {
    if (worker == member.worker) continue;
    RETURN_IF_ERROR(member.CheckAgreesWith(seat.member));
    break;  // They agree with each other.
  }
  Seat& seat = seats[member.worker];
  if (ticket == seat.displaced)
    return absl::AlreadyExistsError(
        absl::StrCat("two workers are joining group '", member.group,
                     "' as worker ", member.worker));
  if (ticket != seat.ticket) {
    ++arrivals;
    seat = {member, ticket, seat.ticket};
  }
  seat.asked = now;
  seat.arrivals = arrivals;

  Answer answer = {0, meeting.Absent(member.size)};
  if (!answer.missing.empty()) return answer;
  for (const auto& [worker, other] : seats) {
    if (other.arrivals < arrivals) answer.missing.push_back(worker);
  }
  if (!answer.missing.empty()) return answer;
  formed = std::exchange(seats, {});
  // The generation comes from the clock, so that generations stay in order
  // through a restart.
  generation = std::max(generation + 1, now_us);
  return Answer{generation};
}

std::vector<std::pair<Member, std::vector<uint32_t>>> Rendezvous::Forming() {
  std::vector<std::pair<Member, std::vector<uint32_t>>> forming;
  const MutexLock lock(mutex_);
  for (auto& [name, meeting] : meetings_) {
    meeting.Clear(SteadyClock::now());
    if (meeting.seats.empty()) continue;
    const Member& member = meeting.seats.begin()->second.member;
    forming.emplace_back(member, meeting.Absent(member.size));
  }
  return forming;
}

void Rendezvous::Meeting::Clear(SteadyClock::time_point now) {
  std::erase_if(seats, [&](const auto& entry) {
    return now - entry.second.asked > kPresence;
  });
}

std::vector<uint32_t> Rendezvous::Meeting::Absent(uint32_t size) const {
  std::vector<uint32_t> absent;
  for (uint32_t worker = 0; worker < size; ++worker) {
    if (!seats.contains(worker)) absent.push_back(worker);
  }
  return absent;
}

}  // namespace sherwood
