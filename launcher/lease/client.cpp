#include "lease/client.hpp"

#include "common/rank.hpp"
#include "lease/helper.hpp"

#include <cstring>
#include <sys/stat.h>

namespace gpubind {
namespace {

// Jobs that are started by hand can look alike, so one name has several doors. A rank takes the
// first helper that has no such rank yet.
constexpr int max_alike_jobs = 128;

class Client {
public:
  Client(const Order& order, int rank, const LeaseRequest& applicant)
      : order_(order), rank_(rank), applicant_(applicant) {}

  // Nothing if another rank was quicker to open a door.
  std::optional<Lease> join(std::string_view name, int doors) {
    std::optional<SocketName> vacant;
    for (int number = 0; number < doors; ++number) {
      const SocketName door(cat("helper/", geteuid(), "/", name, "/", number));
      Descriptor line = door.connect(SOCK_SEQPACKET);
      if (!line && !vacant)
        vacant = door;
      if (!line || peer_of(line.get()).uid != geteuid() || !say_hello(line))
        continue;
      if (auto lease = await(std::move(line)))
        return lease;
    }
    if (!vacant)
      fail("more than ", max_alike_jobs, " jobs with the same rank variables ask for --gpus free; ",
           "put `gpubind --gpus free:N` in front of each job");
    return open_door(*vacant);
  }

private:
  std::optional<Lease> open_door(const SocketName& name) {
    Descriptor line;
    if (const Descriptor door = name.bind(SOCK_SEQPACKET | SOCK_NONBLOCK)) {
      listen(door.get(), max_ranks);
      line = name.connect(SOCK_SEQPACKET);
      if (!line || !say_hello(line))
        fail("cannot take a GPU lease: ", std::strerror(errno), "; name GPUs with --gpus LIST");
      start_lease_helper(door);
    } else {
      return std::nullopt;
    }
    auto lease = await(std::move(line));
    if (!lease && !turned_away_)
      fail("the process that queues for the GPU lease was killed; start the job again");
    return lease;
  }

  [[nodiscard]] bool say_hello(const Descriptor& line) const {
    const Descriptor order = memory_file(write_order(order_));
    const Message earlier = receive_message(applicant_.replaced, MSG_PEEK | MSG_DONTWAIT);
    std::vector<int> descriptors{order.get()};
    for (const Descriptor& store : earlier.descriptors)
      descriptors.push_back(store.get());
    struct stat status {};
    fstat(line.get(), &status);
    return say(line, Say::hello,
               cat(rank_, " ", applicant_.process, " ", getpid(), " ", status.st_ino), descriptors);
  }

  // Nothing if the helper is another job's, or ends without an answer.
  std::optional<Lease> await(Descriptor line) {
    Lease lease;
    turned_away_ = false;
    while (true) {
      const Message message = receive_message(line.get(), MSG_PEEK);
      if (message.error == EINTR)
        continue;
      if (message.text.empty())
        return std::nullopt;
      const auto kind = static_cast<Say>(message.text[0]);
      std::string_view text = std::string_view(message.text).substr(1);
      if (kind == Say::granted) {
        lease.tag = take_field(text, ' ');
        for (const std::string_view position : split(text, ','))
          lease.chosen.push_back(parse_number<size_t>(position).value_or(0));
        lease.connection = std::move(line);
        return lease;
      }
      receive_message(line.get());
      if (kind == Say::refused)
        fail(text);
      if (kind == Say::waiting)
        applicant_.on_wait(order_.wanted.count);
      else if (kind == Say::note)
        lease.nvml_problem = text;
      else if (kind == Say::ping)
        say(line, Say::ping);
      turned_away_ = kind == Say::other_job;
    }
  }

  const Order& order_;
  int rank_;
  const LeaseRequest& applicant_;
  bool turned_away_ = false;
};

} // namespace

Lease ask_helper(const Order& order, std::optional<uint64_t> job, int rank,
                 const LeaseRequest& applicant) {
  Client client(order, rank, applicant);
  const std::string name = job ? to_hex(*job, 16) : new_tag();
  while (true) {
    if (auto lease = client.join(name, job ? max_alike_jobs : 1))
      return std::move(*lease);
    usleep(5000);
  }
}

} // namespace gpubind
