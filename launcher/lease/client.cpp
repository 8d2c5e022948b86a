#include "lease/client.hpp"

#include "common/rank.hpp"
#include "lease/helper.hpp"
#include "planner/error.hpp"

#include <cstring>
#include <sys/stat.h>

namespace gpubind {
namespace {

// Two jobs that a user starts by hand can have the same rank variables, and so the same group id.
// So each id has this many numbered listeners. A rank joins the first helper that does not have a
// rank with its number yet.
constexpr int max_helpers_per_group = 128;

class LeaseClient {
public:
  LeaseClient(const HelperRequest& helper_request, int rank, const LeaseRequest& lease_request)
      : helper_request_(helper_request), rank_(rank), lease_request_(lease_request) {}

  // Asks each running helper of the group in turn, and starts a new helper if none of them takes
  // this rank. Returns nothing if another rank was quicker, and the caller must then try again.
  std::optional<Lease> join_or_start_helper(std::string_view group, int max_helpers) {
    std::string unused_name;
    for (int number = 0; number < max_helpers; ++number) {
      const std::string name = cat(helper_listener_prefix, geteuid(), "/", group, "/", number);
      Descriptor connection = connect_to_name(name, SOCK_SEQPACKET);
      if (!connection && unused_name.empty())
        unused_name = name;
      // Any user can bind any name, so check who is listening.
      if (!connection || peer_of(connection.get()).uid != geteuid() || !send_request(connection))
        continue;
      if (auto lease = await_answer(std::move(connection)))
        return lease;
    }
    if (unused_name.empty())
      fail("more than ", max_helpers_per_group,
           " jobs with the same rank variables ask for --gpus free; ",
           "put `gpubind --gpus free:N` in front of each job");
    return start_helper(unused_name);
  }

private:
  std::optional<Lease> start_helper(const std::string& name) {
    Descriptor connection;
    // This process must close the listener before it waits. If the helper were killed, the
    // connection would otherwise stay in the listener's backlog and never be closed.
    if (const Descriptor listener = bind_name(name, SOCK_SEQPACKET | SOCK_NONBLOCK)) {
      listen(listener.get(), max_ranks);
      connection = connect_to_name(name, SOCK_SEQPACKET);
      if (!connection || !send_request(connection))
        fail("cannot take a GPU lease: ", std::strerror(errno), "; name GPUs with --gpus LIST");
      start_lease_helper(listener);
    } else {
      return std::nullopt;
    }
    auto lease = await_answer(std::move(connection));
    if (!lease && !is_duplicate_rank_)
      fail("the process that queues for the GPU lease was killed; start the job again");
    return lease;
  }

  [[nodiscard]] bool send_request(const Descriptor& connection) const {
    const Descriptor request_file = memory_file(write_helper_request(helper_request_));
    std::vector<int> descriptors{request_file.get()};
    // The grant of a replaced lease is still unread on its connection, with its backup attached.
    const Message old_grant = receive_message(lease_request_.replaced, MSG_PEEK | MSG_DONTWAIT);
    for (const Descriptor& backup : old_grant.descriptors)
      descriptors.push_back(backup.get());
    struct stat status {};
    fstat(connection.get(), &status);
    return send_lease_message(
        connection, LeaseMessage::request,
        cat(rank_, " ", lease_request_.process, " ", getpid(), " ", status.st_ino), descriptors);
  }

  // Returns nothing if the helper belongs to another job, or if it ends without an answer.
  std::optional<Lease> await_answer(Descriptor connection) {
    Lease lease;
    is_duplicate_rank_ = false;
    while (true) {
      // Only peek at first, because a grant must stay on the connection.
      const Message message = receive_message(connection.get(), MSG_PEEK);
      if (message.error == EINTR)
        continue;
      if (message.text.empty())
        return std::nullopt;
      const auto kind = static_cast<LeaseMessage>(message.text[0]);
      std::string_view text = std::string_view(message.text).substr(1);
      if (kind == LeaseMessage::granted) {
        lease.tag = take_field(text, ' ');
        for (const std::string_view position : split(text, ','))
          lease.chosen.push_back(parse_number<size_t>(position).value_or(0));
        lease.connection = std::move(connection);
        return lease;
      }
      receive_message(connection.get());
      if (kind == LeaseMessage::refused)
        fail(text);
      if (kind == LeaseMessage::waiting)
        lease_request_.on_wait(helper_request_.demand.count);
      else if (kind == LeaseMessage::nvml_problem)
        lease.nvml_problem = text;
      else if (kind == LeaseMessage::ping)
        send_lease_message(connection, LeaseMessage::ping);
      is_duplicate_rank_ = kind == LeaseMessage::duplicate_rank;
    }
  }

  const HelperRequest& helper_request_;
  int rank_;
  const LeaseRequest& lease_request_;
  bool is_duplicate_rank_ = false; // the last helper that was asked had this rank already
};

} // namespace

Lease ask_helper(const HelperRequest& helper_request, std::optional<uint64_t> group_id, int rank,
                 const LeaseRequest& lease_request) {
  LeaseClient client(helper_request, rank, lease_request);
  const std::string group = group_id ? to_hex(*group_id, 16) : new_tag();
  while (true) {
    if (auto lease = client.join_or_start_helper(group, group_id ? max_helpers_per_group : 1))
      return std::move(*lease);
    usleep(5000);
  }
}

} // namespace gpubind
