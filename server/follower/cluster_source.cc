#include "server/follower/cluster_source.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "base/status.h"
#include "server/follower/source_link.h"
#include "server/follower/source_map.h"

namespace sherwood {
namespace {

// One thread has a call under way to each server, and applies the replies as
// they come. So a server that hangs holds up only its own slots.
class ClusterSource {
 public:
  ClusterSource(Follower& follower, internal::Identity identity)
      : follower_(follower), identity_(std::move(identity)), mirror_(follower) {
    Reroute();
  }

  void Run(const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      for (auto& [tag, link] : links_) link.Ask(queue_, tag);
      const auto ended =
          queue_.Next(SteadyClock::now() + SourceLink::kShortestPeriod);
      if (ended && links_.at(ended->tag).Receive(ended->reply)) Reroute();
      if (SteadyClock::now() >= next_review_) Review();
    }
    CloseLinks();
  }

 private:
  using Links = std::map<size_t, SourceLink>;  // By the tag of their calls.

  std::ranges::values_view<std::ranges::ref_view<Links>> links() {
    return std::views::values(links_);
  }
  void LinkTo(const std::string& address);
  void CloseLinks();
  void Reroute();
  void RereadCredentials();
  void Review();
  absl::Status Trouble();

  Follower& follower_;
  internal::Identity identity_;
  Mirror mirror_;
  SourceMap map_;
  absl::Status routing_;
  Links links_;
  size_t next_tag_ = 0;
  internal::RpcQueue queue_;
  SteadyClock::time_point next_review_;
  SteadyClock::time_point next_reread_;
};

void ClusterSource::LinkTo(const std::string& address) {
  for (const auto& [tag, link] : links_) {
    if (link.address() == address) return;
  }
  links_.try_emplace(next_tag_++, address, identity_, mirror_);
}

void ClusterSource::CloseLinks() {
  queue_.CancelAll();
  while (std::ranges::any_of(links(), &SourceLink::is_busy)) {
    if (const auto ended = queue_.Next(SteadyClock::time_point::max()))
      links_.at(ended->tag).Receive(absl::CancelledError());
  }
  links_.clear();
}

// Credentials can be rotated without a restart, which would load every row
// again.
void ClusterSource::RereadCredentials() {
  const internal::IdentityFiles& files = follower_.options().to_servers;
  if (!identity_.IsOutdated(files)) return;
  auto read = internal::Identity::Load(files);
  if (!read.ok()) return;
  spdlog::info("following with new credentials");
  CloseLinks();
  identity_ = *std::move(read);
  Reroute();
}

void ClusterSource::Reroute() {
  std::vector<SourceMap::Greeting> greetings;
  for (const auto& [tag, link] : links_) {
    if (const auto& server = link.greeting())
      greetings.push_back({link.address(), *server});
  }
  routing_ = map_.Update(greetings);
  if (map_.slots() != mirror_.slots()) {
    for (auto& [tag, link] : links_) link.Assign({});
    mirror_.SetSlots(map_.slots());
  }

  std::map<std::string, std::vector<uint32_t>> shares;
  for (const std::string& address : follower_.options().servers)
    shares[address];
  for (const std::string& address : map_.addresses()) shares[address];
  for (const uint32_t slot : mirror_.needed_slots()) {
    const uint32_t shard = map_.ShardOf(slot);
    shares[map_.addresses()[shard]].push_back(slot);
    if (routing_.ok() && map_.addresses()[shard].empty())
      routing_ = absl::UnavailableError(
          absl::StrCat("no server in --follow answers as shard ", shard, " of ",
                       map_.addresses().size()));
  }
  shares.erase("");
  for (const auto& [address, slots] : shares) LinkTo(address);
  for (auto entry = links_.begin(); entry != links_.end();) {
    SourceLink& link = entry->second;
    const bool is_known = shares.contains(link.address());
    link.Assign(is_known ? shares[link.address()] : std::vector<uint32_t>());
    entry = is_known || link.is_busy() ? std::next(entry) : links_.erase(entry);
  }
}

absl::Status ClusterSource::Trouble() {
  absl::Status trouble =
      absl::IsUnavailable(routing_) ? absl::OkStatus() : routing_;
  // A shard is missing because its server is silent, or else is not listed.
  const bool is_routed = routing_.ok() && mirror_.slots() > 0;
  for (const SourceLink& link : links()) {
    if (!is_routed && !link.greeting()) trouble.Update(link.Trouble());
  }
  trouble.Update(routing_);
  for (const SourceLink& link : links()) {
    if (link.has_slots()) trouble.Update(link.Trouble());
  }
  if (mirror_.slots() == 0)
    trouble.Update(absl::UnavailableError("the cluster has no server yet"));
  return trouble;
}

void ClusterSource::Review() {
  using std::chrono::milliseconds;
  const auto now = SteadyClock::now();
  next_review_ = now + 2 * SourceLink::kShortestPeriod;
  mirror_.Publish([&](uint64_t id) {
    return std::ranges::any_of(
        links(), [&](const SourceLink& link) { return link.Lists(id); });
  });
  follower_.store().CloseHoles();
  mirror_.RetryShort();
  if (now >= next_reread_) {
    next_reread_ = now + std::chrono::seconds(1);
    RereadCredentials();
  }

  // Even with no trouble, a server may be the last to hear that it has lost its
  // slots.
  absl::Status trouble = Trouble();
  const milliseconds greeting_age =
      milliseconds(trouble.ok() ? 1000 : 200) * (1 + links_.size() / 8);
  for (auto& [tag, link] : links_) link.GreetAfter(greeting_age);

  Follower::Standing standing = mirror_.CurrentStanding();
  // Most trouble passes within a round or two.
  if (now < standing.fresh_at + milliseconds(1500)) trouble = absl::OkStatus();
  trouble.Update(mirror_.Trouble());
  standing.trouble = std::string(trouble.message());
  follower_.Report(std::move(standing));
}

}  // namespace

void FollowCluster(Follower& follower, const internal::Identity& identity,
                   const std::stop_token& stop) {
  ClusterSource(follower, identity).Run(stop);
}

}  // namespace sherwood
