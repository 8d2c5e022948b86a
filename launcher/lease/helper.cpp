#include "lease/helper.hpp"

#include "lease/members.hpp"
#include "lease/queue.hpp"
#include "lease/survivors.hpp"
#include "os/process.hpp"

#include <fcntl.h>
#include <set>
#include <sys/resource.h>

namespace gpubind {
namespace {

// How long to sleep at most, in nanoseconds.
using Pause = int64_t;
constexpr Pause for_ever = -1;
constexpr Pause tick = 50 * millisecond;

// How long the answer is kept for ranks that start after all the others have ended.
constexpr int64_t wait_for_late_ranks = 60 * second;

Pause sooner(Pause a, Pause b) {
  return a < 0 || b < 0 ? std::max(a, b) : std::min(a, b);
}

// The kernel counts the descriptors in all of a user's unread messages, and lets a process send no
// more once they exceed its limit on open files. Leases take at most a quarter of the usual limit,
// so that the user's programs can still send theirs.
bool send_sparingly(const std::function<bool()>& send) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  const rlimit few{std::min<rlim_t>(256, files.rlim_cur), files.rlim_max};
  setrlimit(RLIMIT_NOFILE, &few);
  const bool sent = send();
  setrlimit(RLIMIT_NOFILE, &files);
  return sent;
}

class Helper {
public:
  explicit Helper(Descriptor door) : members_(std::move(door)) {}
  Helper(const Helper&) = delete;
  Helper& operator=(const Helper&) = delete;

  // The names go before the lines do, so a rank that releases finds the GPUs free.
  ~Helper() {
    while (!receive_message(store_.first.get(), MSG_DONTWAIT).text.empty()) {
    }
    attempt_.claims.clear();
    shown_ = Descriptor();
  }

  void run() {
    while (true) {
      update_members();
      const bool open = !survivors_ && refusal_.empty();
      if (open && members_.present.empty())
        return;
      const std::optional<Pause> pause = open ? seek() : serve();
      if (!pause)
        return;
      sleep(*pause);
    }
  }

private:
  void update_members() {
    leavers_ = members_.take_leavers();
    for (Member& member : leavers_) {
      in_use_ = in_use_ || (member.kept && !member.released);
      given_back_ = member.released;
      if (survivors_ && member.line && !member.released)
        survivors_->add_line(std::move(member.line), member.inode);
    }
    for (auto& [member, descriptors] : members_.admit()) {
      // The job launcher has started its ranks again, and GPUs may be idle by now.
      if (came_.empty() || (!refusal_.empty() && came_.contains(member->rank)))
        begin(descriptors);
      came_.insert(member->rank);
    }
  }

  void begin(const std::vector<Descriptor>& descriptors) {
    order_ = read_order(read_memory_file(descriptors[0]), machine_);
    if (descriptors.size() > 1)
      earlier_ = receive_message(descriptors[1].get(), MSG_PEEK | MSG_DONTWAIT).descriptors;
    refusal_.clear();
    came_.clear();
    asked_ = order_.asked_at > 0 ? order_.asked_at : now();
    entry_ = {.tag = new_tag(),
              .user = getuid(),
              .since = time(nullptr),
              .count = order_.wanted.count,
              .jobs_per_gpu = order_.wanted.jobs_per_gpu,
              .ticket = order_.asked_at > 0 ? draw_ticket(asked_) : ""};
  }

  Pause seek() try {
    const int64_t deadline = asked_ + order_.wait_timeout * second;
    const Pause pause = order_.wait && earlier_.empty() ? queue() : try_at_once();
    if (survivors_ || order_.wait_timeout == 0)
      return pause;
    if (now() >= deadline)
      fail("--gpus free: the job has waited ", count_of(order_.wait_timeout, "second"),
           " for idle GPUs; raise --wait-timeout, or see the queue in `gpubind status`");
    return sooner(pause, std::max<Pause>(deadline - now(), 0));
  } catch (const Error& error) {
    refusal_ = error.what();
    place_.reset();
    shown_ = Descriptor();
    return 0;
  }

  // A job never waits while it holds GPUs, or two could wait for each other.
  Pause try_at_once() {
    if (try_for(find_promised(order_.wanted, draw_ticket())))
      return 0;
    if (!is_worth_repeating(order_.wanted, now() - asked_))
      fail(describe_shortage(order_.wanted, attempt_), "; ",
           earlier_.empty() ? order_.cure
                            : "a process that has a lease cannot wait, so call unbind first");
    return tick;
  }

  Pause queue() {
    const Wanted& wanted = order_.wanted;
    // The ticket is drawn as late as can be, so that jobs join in the order of their tickets.
    if (entry_.ticket.empty() && could_lease(wanted) &&
        try_for(find_promised(wanted, draw_ticket())))
      return 0;
    if (entry_.ticket.empty())
      entry_.ticket = draw_ticket();
    if (is_stopped())
      return step_aside();
    if (place_)
      place_->update();
    else
      place_.emplace(wanted, entry_);
    const Promised promised = place_->promised();
    const auto heads = static_cast<size_t>(std::ranges::count(promised, false));
    const bool first = heads >= wanted.count;
    if (first && try_for(promised))
      return 0;
    show(LeaseState::waiting, members_.present.front().pid);
    if (!std::exchange(said_waiting_, true))
      say(members_.present.front().line, Say::waiting);
    if (!first)
      first_since_ = 0;
    else if (first_since_ == 0)
      first_since_ = now();
    // The first in line looks ever less often, and more so if each look takes NVML.
    const Pause poll = std::clamp((now() - first_since_) / 8, millisecond,
                                  attempt_.asked_nvml ? 2 * second : 4 * tick);
    // One that is first for some of its GPUs holds them back, and so must notice if it is stopped.
    return sooner(first ? poll : heads > 0 ? 2 * tick : for_ever, place_->next_update());
  }

  [[nodiscard]] bool is_stopped() const {
    return read_process(order_.launcher).stopped ||
           std::ranges::any_of(members_.present, [](const Member& member) {
             return read_process(member.pid).stopped;
           });
  }

  // The ticket is kept, so the job gets its place back. A stopped rank cannot answer a ping.
  Pause step_aside() {
    const bool was_aside = entry_.state == LeaseState::stopped;
    place_.reset();
    show(LeaseState::stopped, members_.present.front().pid);
    for (Member& member : members_.present)
      if (!was_aside && read_process(member.pid).stopped)
        member.pinged = say(member.line, Say::ping);
    return std::ranges::any_of(members_.present, &Member::pinged) ? for_ever : 4 * tick;
  }

  bool try_for(const Promised& promised) {
    attempt_ = try_lease(order_.wanted, entry_, promised, earlier_);
    if (!attempt_.chosen.empty() && order_.wait && is_stopped()) // asking NVML takes a while
      attempt_ = {};
    if (attempt_.chosen.empty())
      return false;
    if (place_)
      place_->hand_on();
    place_.reset();
    earlier_.clear();
    entry_.since = time(nullptr);
    store_ = socket_pair();
    survivors_.emplace(order_, attempt_.chosen, entry_.tag);
    return true;
  }

  // Nothing once the job is over.
  std::optional<Pause> serve() {
    if (!members_.present.empty()) {
      if (survivors_)
        show(LeaseState::running, members_.present.front().pid);
      for (Member& member : members_.present)
        if (!std::exchange(member.answered, true))
          answer(member);
      emptied_ = 0;
      leavers_.clear();
      if (survivors_)
        return members_.present.front().handle ? for_ever : tick;
      members_.present.clear();
    }
    if (emptied_ == 0) {
      emptied_ = now();
      if (survivors_)
        survivors_->reset();
    }
    const bool launcher_lives = read_process(order_.launcher).alive;
    if (!launcher_lives)
      members_.close_door();
    if (launcher_lives && !given_back_ && (order_.ranks == 0 || came_.size() < order_.ranks) &&
        now() - emptied_ < wait_for_late_ranks) {
      if (survivors_)
        show(LeaseState::running, order_.launcher);
      return tick;
    }
    if (!survivors_ || !in_use_ || !survivors_->keep_lease())
      return std::nullopt;
    leavers_.clear();
    show(LeaseState::outlived, survivors_->known());
    return 2 * tick;
  }

  void answer(const Member& member) {
    if (!attempt_.nvml_problem.empty())
      say(member.line, Say::note, attempt_.nvml_problem);
    const std::string grant =
        cat(inner_tags(order_.wanted.outer, entry_.tag), " ", join(attempt_.chosen, ","));
    const auto with_store = [&] {
      return say(member.line, Say::granted, grant, {store_.first.get()});
    };
    if (!survivors_)
      say(member.line, Say::refused, refusal_);
    else if (!stored_ || !send_sparingly(with_store))
      say(member.line, Say::granted, grant); // the helper alone holds the lease
  }

  // Publishes the job's entry, and keeps the store up to date with it.
  void show(LeaseState state, pid_t pid) {
    if (shown_ && state == entry_.state && pid == entry_.pid)
      return;
    entry_.state = state;
    entry_.pid = pid;
    shown_ = publish(entry_);
    if (!survivors_)
      return;
    std::vector<int> names{shown_.get()};
    for (const Descriptor& claim : attempt_.claims)
      names.push_back(claim.get());
    std::erase(names, -1);
    const auto store = [&] { return send_message(store_.second.get(), "names", names); };
    if (!stored_)
      stored_ = send_sparingly(store);
    else if (store())
      receive_message(store_.first.get(), MSG_DONTWAIT);
  }

  // Until a rank or a neighbour in the queue comes, speaks or ends.
  void sleep(Pause limit) const {
    std::vector<pollfd> events;
    members_.add_events(events);
    if (place_)
      place_->add_events(events);
    poll(events.data(), events.size(),
         limit < 0 ? -1 : static_cast<int>((limit + millisecond - 1) / millisecond));
  }

  Members members_;
  std::list<Member> leavers_; // their lines stay open until the helper has acted on their leaving
  std::set<int> came_;
  bool in_use_ = false;     // a rank has run its program, and has not given the GPUs back
  bool given_back_ = false; // by the last rank that left

  Machine machine_;
  Order order_;
  Claims earlier_;
  LeaseEntry entry_;
  Descriptor shown_;
  int64_t asked_ = 0;

  std::optional<Place> place_;
  bool said_waiting_ = false;
  int64_t first_since_ = 0;

  Attempt attempt_;
  std::string refusal_;
  std::optional<Survivors> survivors_; // there is one from the moment that the job has its GPUs
  std::pair<Descriptor, Descriptor> store_;
  bool stored_ = false;
  int64_t emptied_ = 0;
};

} // namespace

int run_lease_helper() {
  if (const pid_t child = fork(); child != 0)
    return child < 0 ? exit_failure : 0;
  leave_job({STDIN_FILENO});
  // Each rank takes two descriptors.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  Descriptor door(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  dup2(STDOUT_FILENO, STDIN_FILENO);
  Helper(std::move(door)).run();
  return 0;
}

} // namespace gpubind
