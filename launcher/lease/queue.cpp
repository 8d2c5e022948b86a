#include "lease/queue.hpp"

#include "os/process.hpp"
#include "os/socket.hpp"

#include <set>

namespace gpubind {
namespace {

constexpr int waiter_socket_type = SOCK_SEQPACKET | SOCK_NONBLOCK;

// A job sends these messages to its successor. The second says that the sender has joined the
// queue ahead of the successor, as a job does that was stopped and has kept its ticket.
constexpr std::string_view you_are_first = "first";
constexpr std::string_view look_again = "look";

std::string waiter_listener_name(std::string_view ticket) {
  return cat("waiter/", ticket);
}

Descriptor connect_to_waiter(std::string_view ticket) {
  return connect_to_name(waiter_listener_name(ticket), waiter_socket_type);
}

// A lease helper that is itself stopped can neither take a GPU nor leave the queue, so the jobs
// behind it pass it.
bool is_waiter_frozen(std::string_view ticket) {
  return read_process(pid_of_ticket(ticket)).stopped;
}

// A job's neighbours in the queue for one GPU. A ticket is empty if there is no such neighbour.
struct QueueNeighbours {
  std::string predecessor;
  std::string successor;
  size_t jobs_ahead = 0;
};

// Returns the neighbours of the ticket `own` for each candidate. A job whose ticket is in `gone`
// does not count as a predecessor.
std::vector<QueueNeighbours> find_queue_neighbours(const GpuDemand& demand, std::string_view own,
                                                   const std::set<std::string>& gone) {
  const std::vector<std::string> keys = demand.keys();
  std::vector<QueueNeighbours> all(keys.size());
  for_each_name("queue/", [&](std::string_view name) {
    const auto key = std::ranges::find(keys, name.substr(0, name.rfind('/')));
    if (key == keys.end())
      return;
    std::string_view ticket_and_tag = base_name(name);
    const std::string_view ticket = take_field(ticket_and_tag, '.');
    QueueNeighbours& found = all[key - keys.begin()];
    found.jobs_ahead += ticket < own ? 1 : 0;
    if (ticket > own && (found.successor.empty() || ticket < found.successor))
      found.successor = ticket;
    else if (ticket < own && ticket > found.predecessor && !gone.contains(std::string(ticket)) &&
             !is_waiter_frozen(ticket))
      found.predecessor = ticket;
  });
  return all;
}

} // namespace

Promised find_promised(const GpuDemand& demand, std::string_view ticket) {
  Promised promised;
  for (const QueueNeighbours& neighbours : find_queue_neighbours(demand, ticket, {}))
    promised.push_back(!neighbours.predecessor.empty());
  return promised;
}

// The order of these steps matters. A job listens before it takes its names, so whoever sees the
// names can connect. It takes the names before it reads the list, so if two jobs join at the same
// time, at least one of them sees the other.
Waiter::Waiter(const GpuDemand& demand, const LeaseEntry& job)
    : demand_(demand), ticket_(job.ticket),
      listener_(bind_name(waiter_listener_name(ticket_), waiter_socket_type)) {
  listen(listener_.get(), SOMAXCONN);
  for (const std::string& key : demand.keys())
    names_.push_back(bind_name(cat("queue/", key, "/", job.ticket, ".", job.tag)));
  find_predecessors(true);
}

// Connects to the predecessors. A predecessor that refuses the connection has left the queue since
// the list was read, so the search is repeated without it.
void Waiter::find_predecessors(bool notify_successors) {
  std::set<std::string> notified;
  std::set<std::string> gone;
  while (true) {
    predecessors_.clear();
    jobs_ahead_ = 0;
    const std::vector<QueueNeighbours> all = find_queue_neighbours(demand_, ticket_, gone);
    for (size_t gpu = 0; gpu < all.size(); ++gpu) {
      const auto& [predecessor, successor, jobs_ahead] = all[gpu];
      jobs_ahead_ = std::max(jobs_ahead_, jobs_ahead);
      if (notify_successors && !successor.empty() && notified.insert(successor).second)
        send_message(connect_to_waiter(successor).get(), look_again);
      if (predecessor.empty())
        continue;
      const auto known = std::ranges::find(predecessors_, predecessor, &Predecessor::ticket);
      if (known != predecessors_.end())
        known->gpus.push_back(gpu);
      else
        predecessors_.push_back({predecessor, connect_to_waiter(predecessor), {gpu}});
    }
    const auto refused = std::ranges::find_if(
        predecessors_, [](const Predecessor& predecessor) { return !predecessor.connection; });
    if (refused == predecessors_.end())
      return;
    gone.insert(refused->ticket);
  }
}

void Waiter::update() {
  bool has_queue_changed = false;
  // A job that connects is a successor, unless it only sends `look_again` and hangs up.
  while (Descriptor connection{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)})
    successors_.push_back(std::move(connection));
  std::erase_if(successors_, [&](const Descriptor& connection) {
    const Message message = receive_message(connection.get(), MSG_DONTWAIT);
    has_queue_changed = has_queue_changed || message.text == look_again;
    return message.error != EAGAIN;
  });
  // A predecessor that leaves without a message may have had other jobs ahead of it.
  std::erase_if(predecessors_, [&](const Predecessor& predecessor) {
    const Message message = receive_message(predecessor.connection.get(), MSG_DONTWAIT);
    const bool has_left = message.error != EAGAIN;
    if (has_left ? message.text != you_are_first : is_waiter_frozen(predecessor.ticket))
      has_queue_changed = true;
    return has_left;
  });
  if (has_queue_changed)
    find_predecessors(false);
}

void Waiter::add_events(std::vector<pollfd>& events) const {
  events.push_back({listener_.get(), POLLIN, 0});
  for (const Descriptor& connection : successors_)
    events.push_back({connection.get(), POLLIN, 0});
  for (const Predecessor& predecessor : predecessors_)
    events.push_back({predecessor.connection.get(), POLLIN, 0});
}

int64_t Waiter::time_to_next_update() const {
  if (predecessors_.empty())
    return -1;
  // No event tells a job that its predecessor is frozen, so it has to check from time to time. The
  // further back the job is, the less urgent the check.
  return std::clamp<int64_t>(5 * jobs_ahead_, 5, 60) * second;
}

Promised Waiter::promised() const {
  Promised promised(demand_.candidates.size());
  for (const Predecessor& predecessor : predecessors_)
    for (const size_t gpu : predecessor.gpus)
      promised[gpu] = true;
  return promised;
}

void Waiter::promote_successor() {
  update();
  // If there are several successors, or if other jobs are still ahead for some of the GPUs, this
  // job cannot tell who is first. Each successor then reads the list for itself.
  if (predecessors_.empty() && successors_.size() == 1)
    send_message(successors_[0].get(), you_are_first);
}

} // namespace gpubind
