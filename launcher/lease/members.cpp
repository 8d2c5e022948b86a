#include "lease/members.hpp"

#include "os/process.hpp"

#include <sys/syscall.h>

namespace gpubind {

void Member::listen() {
  while (line) {
    const Message message = receive_message(line.get(), MSG_DONTWAIT);
    if (message.error == EAGAIN)
      return;
    if (message.text.empty()) {
      line = Descriptor();
      return;
    }
    const auto kind = static_cast<Say>(message.text[0]);
    kept = kept || kind == Say::keep;
    released = released || kind == Say::release;
    pinged = pinged && kind != Say::ping;
  }
}

bool Member::has_ended() const {
  pollfd ended{handle.get(), POLLIN, 0};
  return handle ? poll(&ended, 1, 0) > 0 : !read_process(pid).alive;
}

std::list<Member> Members::take_leavers() {
  std::list<Member> leavers;
  for (auto next = present.begin(); next != present.end();) {
    const auto member = next++;
    const bool ended = member->has_ended(); // first, so that its last words are heard
    member->listen();
    if (ended || member->released || (!member->line && !member->kept))
      leavers.splice(leavers.end(), present, member);
  }
  return leavers;
}

std::vector<Members::Arrival> Members::admit() {
  while (Descriptor line{accept4(door_.get(), nullptr, nullptr, SOCK_CLOEXEC)})
    if (peer_of(line.get()).uid == geteuid())
      strangers_.push_back(std::move(line));
  std::vector<Arrival> arrivals;
  for (Descriptor& line : strangers_) {
    Message hello = receive_message(line.get(), MSG_DONTWAIT);
    if (hello.error == EAGAIN)
      continue;
    Member member{std::exchange(line, Descriptor())};
    if (!hello.text.starts_with(static_cast<char>(Say::hello)) || hello.descriptors.empty())
      continue;
    std::string_view words = std::string_view(hello.text).substr(1);
    member.rank = parse_number(take_field(words, ' ')).value_or(0);
    member.pid = parse_number(take_field(words, ' ')).value_or(0);
    const auto sender = parse_number(take_field(words, ' '));
    member.inode = parse_number<uint64_t>(words).value_or(0);
    if (std::ranges::count(present, member.rank, &Member::rank) > 0) {
      say(member.line, Say::other_job);
    } else if (sender != peer_of(member.line.get()).pid) {
      say(member.line, Say::refused,
          "the ranks are in separate PID namespaces, so they cannot share a lease; put "
          "`gpubind --gpus free` outside the containers");
    } else {
      member.handle = Descriptor(static_cast<int>(syscall(SYS_pidfd_open, member.pid, 0)));
      arrivals.push_back({&present.emplace_back(std::move(member)), std::move(hello.descriptors)});
    }
  }
  std::erase_if(strangers_, [](const Descriptor& line) { return !line; });
  return arrivals;
}

void Members::add_events(std::vector<pollfd>& events) const {
  events.push_back({door_.get(), POLLIN, 0});
  for (const Descriptor& line : strangers_)
    events.push_back({line.get(), POLLIN, 0});
  for (const Member& member : present)
    events.insert(events.end(), {{member.line.get(), POLLIN, 0}, {member.handle.get(), POLLIN, 0}});
}

} // namespace gpubind
