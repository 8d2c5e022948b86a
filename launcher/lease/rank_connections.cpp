#include "lease/rank_connections.hpp"

#include "os/process.hpp"

#include <sys/syscall.h>

namespace gpubind {

void ConnectedRank::read_messages() {
  while (connection) {
    const Message message = receive_message(connection.get(), MSG_DONTWAIT);
    if (message.error == EAGAIN)
      return;
    if (message.text.empty()) {
      connection = Descriptor();
      return;
    }
    const auto kind = static_cast<LeaseMessage>(message.text[0]);
    kept = kept || kind == LeaseMessage::keep;
    released = released || kind == LeaseMessage::release;
    pinged = pinged && kind != LeaseMessage::ping;
  }
}

bool ConnectedRank::has_ended() const {
  pollfd ended{pidfd.get(), POLLIN, 0};
  return pidfd ? poll(&ended, 1, 0) > 0 : !read_process(pid).alive;
}

std::list<ConnectedRank> RankConnections::remove_finished() {
  std::list<ConnectedRank> finished;
  for (auto next = active.begin(); next != active.end();) {
    const auto rank = next++;
    // Test for the end first. In the other order, a rank could send a last message and end between
    // the two steps, and that message would be lost.
    const bool ended = rank->has_ended();
    rank->read_messages();
    if (ended || rank->released || (!rank->connection && !rank->kept))
      finished.splice(finished.end(), active, rank);
  }
  return finished;
}

std::vector<RankConnections::NewRank> RankConnections::accept_new() {
  // Any user can connect to the listener, so drop the connections of other users.
  while (Descriptor connection{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)})
    if (peer_of(connection.get()).uid == geteuid())
      pending_.push_back(std::move(connection));
  std::vector<NewRank> new_ranks;
  for (Descriptor& connection : pending_) {
    Message request = receive_message(connection.get(), MSG_DONTWAIT);
    if (request.error == EAGAIN)
      continue;
    ConnectedRank client{std::exchange(connection, Descriptor())};
    if (!request.text.starts_with(static_cast<char>(LeaseMessage::request)) ||
        request.descriptors.empty())
      continue;
    std::string_view words = std::string_view(request.text).substr(1);
    client.rank = parse_number(take_field(words, ' ')).value_or(0);
    client.pid = parse_number(take_field(words, ' ')).value_or(0);
    const auto sender = parse_number(take_field(words, ' '));
    client.inode = parse_number<uint64_t>(words).value_or(0);
    if (std::ranges::count(active, client.rank, &ConnectedRank::rank) > 0) {
      send_lease_message(client.connection, LeaseMessage::duplicate_rank);
    } else if (sender != peer_of(client.connection.get()).pid) {
      // The kernel gives the sender's id as the helper's PID namespace sees it. If the sender knows
      // itself by another id, the helper would watch the wrong process.
      send_lease_message(client.connection, LeaseMessage::refused,
                         "the ranks are in separate PID namespaces, so they cannot share a lease; "
                         "put `gpubind --gpus free` outside the containers");
    } else {
      client.pidfd = Descriptor(static_cast<int>(syscall(SYS_pidfd_open, client.pid, 0)));
      new_ranks.push_back({client.rank, std::move(request.descriptors)});
      active.push_back(std::move(client));
    }
  }
  std::erase_if(pending_, [](const Descriptor& connection) { return !connection; });
  return new_ranks;
}

void RankConnections::add_events(std::vector<pollfd>& events) const {
  events.push_back({listener_.get(), POLLIN, 0});
  for (const Descriptor& connection : pending_)
    events.push_back({connection.get(), POLLIN, 0});
  for (const ConnectedRank& rank : active) {
    events.push_back({rank.connection.get(), POLLIN, 0});
    events.push_back({rank.pidfd.get(), POLLIN, 0});
  }
}

} // namespace gpubind
