#include "lease/queue.hpp"

#include "os/process.hpp"
#include "os/socket.hpp"

#include <set>

namespace gpubind {
namespace {

constexpr int line_type = SOCK_SEQPACKET | SOCK_NONBLOCK;
constexpr std::string_view you_are_first = "first";
constexpr std::string_view look_again = "look"; // a job has joined in front of you

bool is_stopped(std::string_view ticket) {
  return read_process(ticket_holder(ticket)).stopped;
}

// A job's neighbours in the queue for one GPU.
struct Neighbours {
  std::string before; // tickets; empty if there is none
  std::string after;
  std::string name_before;
  size_t position = 0;
};

std::vector<Neighbours> find_neighbours(const Wanted& wanted, std::string_view own) {
  const std::vector<std::string> keys = wanted.keys();
  std::vector<Neighbours> all(keys.size());
  for_each_name("queue/", [&](std::string_view name) {
    const auto key = std::ranges::find(keys, name.substr(0, name.rfind('/')));
    std::string_view rest = base_name(name);
    const std::string_view ticket = take_field(rest, '.');
    if (key == keys.end())
      return;
    Neighbours& found = all[key - keys.begin()];
    found.position += ticket < own ? 1 : 0;
    if (ticket > own && (found.after.empty() || ticket < found.after)) {
      found.after = ticket;
    } else if (ticket < own && ticket > found.before && !is_stopped(ticket)) {
      found.before = ticket;
      found.name_before = cat("queue/", name);
    }
  });
  return all;
}

Descriptor call_waiter(std::string_view ticket) {
  return SocketName(cat("waiter/", ticket)).connect(line_type);
}

} // namespace

Promised find_promised(const Wanted& wanted, std::string_view ticket) {
  Promised promised;
  for (const Neighbours& neighbours : find_neighbours(wanted, ticket))
    promised.push_back(!neighbours.before.empty());
  return promised;
}

// Of two that join at once, each has its names before it looks, so at least one sees the other.
Place::Place(const Wanted& wanted, const LeaseEntry& job)
    : wanted_(wanted), ticket_(job.ticket),
      door_(SocketName(cat("waiter/", ticket_)).bind(line_type)) {
  listen(door_.get(), SOMAXCONN);
  for (const std::string& key : wanted.keys())
    names_.push_back(claim_place(key, job));
  look(true);
}

void Place::look(bool tell_followers) {
  ahead_.clear();
  position_ = 0;
  std::set<std::string> told;
  const std::vector<Neighbours> all = find_neighbours(wanted_, ticket_);
  for (size_t gpu = 0; gpu < all.size(); ++gpu) {
    const auto& [before, after, name, position] = all[gpu];
    position_ = std::max(position_, position);
    if (tell_followers && !after.empty() && told.insert(after).second)
      send_message(call_waiter(after).get(), look_again);
    if (before.empty())
      continue;
    if (const auto known = std::ranges::find(ahead_, before, &Ahead::ticket); known != ahead_.end())
      known->gpus.push_back(gpu);
    else
      ahead_.push_back({before, name, call_waiter(before), {gpu}});
  }
}

void Place::update() {
  bool stale = false;
  while (Descriptor line{accept4(door_.get(), nullptr, nullptr, SOCK_CLOEXEC)})
    followers_.push_back(std::move(line));
  std::erase_if(followers_, [&](const Descriptor& line) {
    const Message message = receive_message(line.get(), MSG_DONTWAIT);
    stale = stale || message.text == look_again;
    return message.error != EAGAIN;
  });
  std::erase_if(ahead_, [&](const Ahead& waiter) {
    const Message message = receive_message(waiter.line.get(), MSG_DONTWAIT);
    const bool waits = waiter.line ? message.error == EAGAIN : is_claimed(waiter.name);
    stale = stale || (message.text != you_are_first && (!waits || is_stopped(waiter.ticket)));
    return !waits;
  });
  if (stale)
    look(false);
}

void Place::add_events(std::vector<pollfd>& events) const {
  events.push_back({door_.get(), POLLIN, 0});
  for (const Descriptor& line : followers_)
    events.push_back({line.get(), POLLIN, 0});
  for (const Ahead& waiter : ahead_)
    events.push_back({waiter.line.get(), POLLIN, 0});
}

int64_t Place::next_update() const {
  if (ahead_.empty())
    return -1;
  if (std::ranges::any_of(ahead_, [](const Ahead& waiter) { return !waiter.line; }))
    return 100 * millisecond;
  // A helper that is itself stopped cannot leave, and nothing would tell those behind it.
  return std::clamp<int64_t>(5 * position_, 5, 60) * second;
}

Promised Place::promised() const {
  Promised promised(wanted_.candidates.size());
  for (const Ahead& waiter : ahead_)
    for (const size_t gpu : waiter.gpus)
      promised[gpu] = true;
  return promised;
}

// With several followers, or with jobs ahead on other GPUs, each has to look for itself.
void Place::hand_on() {
  update();
  if (ahead_.empty() && followers_.size() == 1)
    send_message(followers_[0].get(), you_are_first);
}

} // namespace gpubind
