#include "lease/client.hpp"

#include "common/rank.hpp"
#include "lease/helper.hpp"

#include <cstring>
#include <thread>

namespace gpubind {
namespace {

// Jobs that are started by hand can look alike, so one name has several doors. A rank takes the
// first keeper that has no such rank yet.
constexpr int max_alike_jobs = 128;

class Meeting {
public:
  Meeting(const Order& order, int rank, pid_t process)
      : order_(order), greeting_(cat(rank, " ", process, " ", getpid())), process_(process) {}

  // Nothing if another rank was quicker to open a door.
  std::optional<Lease> join(std::string_view name, int doors) {
    std::optional<SocketName> vacant;
    for (int number = 0; number < doors; ++number) {
      const SocketName door(cat("keeper/", geteuid(), "/", name, "/", number));
      const Descriptor line = door.connect(keeper_socket_type);
      if (!line && !vacant)
        vacant = door;
      if (!line || peer_of(line).uid != geteuid())
        continue;
      send_message(line, greeting_);
      if (auto lease = await(line))
        return lease;
    }
    if (!vacant)
      fail("more than ", max_alike_jobs, " jobs with the same rank variables ask for --gpus free; ",
           "put `gpubind --gpus free:N` in front of each job");
    return found(*vacant);
  }

private:
  std::optional<Lease> found(const SocketName& name) {
    Descriptor door = name.bind(keeper_socket_type | SOCK_NONBLOCK);
    if (!door)
      return std::nullopt;
    listen(door.get(), max_ranks);
    const Descriptor line = name.connect(keeper_socket_type);
    if (!line)
      fail("cannot take a GPU lease: ", std::strerror(errno), "; name GPUs with --gpus LIST");
    send_message(line, greeting_);
    start_keeper(order_, std::move(door));
    auto lease = await(line);
    if (!lease && !turned_away_)
      fail("the process that queues for the GPU lease was killed; start the job again");
    return lease;
  }

  // Nothing if the keeper is another job's, or ends without an answer.
  std::optional<Lease> await(const Descriptor& line) {
    Lease lease;
    turned_away_ = false;
    for (std::string message; !(message = receive_message(line)).empty();) {
      std::string_view text = std::string_view(message).substr(1);
      switch (static_cast<Reply>(message[0])) {
      case Reply::waiting:
        write_message(-1, "",
                      cat("waiting for ",
                          order_.wanted.count == 1 ? "an idle GPU"
                                                   : count_of(order_.wanted.count, "idle GPU"),
                          "; `gpubind status` shows the queue"));
        break;
      case Reply::note:
        lease.nvml_problem = text;
        break;
      case Reply::refused:
        fail(text);
      case Reply::other_job:
        turned_away_ = true;
        break;
      case Reply::granted:
        set_tag(process_, parse_tag(take_field(text, ' ')).value_or(JobTag{}));
        for (const std::string_view position : split(text, ','))
          lease.chosen.push_back(parse_number<size_t>(position).value_or(0));
        return lease;
      }
    }
    return std::nullopt;
  }

  const Order& order_;
  std::string greeting_;
  pid_t process_;
  bool turned_away_ = false;
};

} // namespace

Lease ask_keeper(const Order& order, std::optional<uint64_t> job, int rank, pid_t process) {
  Meeting meeting(order, rank, process);
  const std::string name = job ? to_hex(*job, 16) : cat(new_tag());
  while (true) {
    if (auto lease = meeting.join(name, job ? max_alike_jobs : 1))
      return std::move(*lease);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

} // namespace gpubind
