#include "lease/helper.hpp"

#include "lease/survivors.hpp"
#include "os/child.hpp"
#include "os/process.hpp"

#include <csignal>
#include <list>
#include <poll.h>
#include <set>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

namespace gpubind {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

constexpr milliseconds tick = 50ms;
constexpr milliseconds for_ever = -1ms;

// How long the answer is kept for ranks that start after all the others have ended.
constexpr auto wait_for_late_ranks = 60s;

void reply(const Descriptor& line, Reply kind, std::string_view text = {}) {
  send_message(line, cat(static_cast<char>(kind), text));
}

struct Member {
  Descriptor line; // closed once it has its answer
  int rank = 0;
  pid_t pid = 0;                    // 0: it has not yet said who it is
  Descriptor handle = Descriptor(); // a pidfd, which Linux has since 5.3

  [[nodiscard]] bool is_gone() const {
    pollfd hung_up{line.get(), 0, 0};
    pollfd ended{handle.get(), POLLIN, 0};
    return poll(&hung_up, 1, 0) > 0 || (handle ? poll(&ended, 1, 0) > 0 : pid && !is_alive(pid));
  }
};

class Keeper {
public:
  Keeper(const Order& order, Descriptor door) : order_(order), door_(std::move(door)) {}

  void run() {
    while (true) {
      admit();
      const bool open = attempt_.chosen.empty() && refusal_.empty();
      if (open && members_.empty())
        return;
      const std::optional<milliseconds> pause = open ? seek() : serve();
      if (!pause)
        return;
      sleep(*pause);
    }
  }

private:
  void admit() {
    std::erase_if(members_, [](const Member& member) { return member.is_gone(); });
    while (Descriptor line{accept4(door_.get(), nullptr, nullptr, SOCK_CLOEXEC)})
      if (peer_of(line).uid == geteuid())
        strangers_.push_back({std::move(line)});
    std::erase_if(strangers_, [&](Member& stranger) {
      const std::string greeting = receive_message(stranger.line, MSG_DONTWAIT);
      if (greeting.empty())
        return stranger.is_gone();
      greet(std::move(stranger), greeting);
      return true;
    });
  }

  void greet(Member member, std::string_view greeting) {
    member.rank = parse_number(take_field(greeting, ' ')).value_or(0);
    member.pid = parse_number(take_field(greeting, ' ')).value_or(0);
    if (std::ranges::count(members_, member.rank, &Member::rank) > 0)
      return reply(member.line, Reply::other_job);
    if (parse_number(greeting) != peer_of(member.line).pid)
      return reply(member.line, Reply::refused,
                   "the ranks are in separate PID namespaces, so they cannot share a lease; put "
                   "`gpubind --gpus free` outside the containers");
    // The job launcher has started its ranks again, and GPUs may be idle by now.
    if (!refusal_.empty() && came_.contains(member.rank)) {
      refusal_.clear();
      came_.clear();
      asked_ = Clock::now();
      entry_.ticket = draw_ticket();
    }
    came_.insert(member.rank);
    member.handle = Descriptor(static_cast<int>(syscall(SYS_pidfd_open, member.pid, 0)));
    members_.push_back(std::move(member));
  }

  [[nodiscard]] bool lets_others_pass() const {
    const auto stopped = [](const Member& member) { return is_stopped(member.pid); };
    return order_.wait && (is_stopped(order_.launcher) || std::ranges::any_of(members_, stopped));
  }

  milliseconds seek() {
    if (lets_others_pass()) {
      places_.clear(); // the ticket is kept, so the job gets its place back
      show(LeaseState::stopped, members_.front().pid);
      return 4 * tick;
    }
    try {
      attempt_ = try_lease(order_.wanted, entry_);
      if (lets_others_pass()) // asking NVML takes a while
        attempt_ = {};
      if (!attempt_.chosen.empty()) {
        entry_.since = time(nullptr);
        return 0ms;
      }
      if (order_.wait)
        return queue();
      if (attempt_.worth_repeating(Clock::now() - asked_))
        return tick;
      refusal_ = describe_shortage(order_, attempt_);
    } catch (const Error& error) {
      refusal_ = error.what();
    }
    return 0ms;
  }

  milliseconds queue() {
    if (places_.empty())
      for (const GrantedGpu& candidate : order_.wanted.candidates)
        places_.push_back(claim_place(key_of(candidate), entry_));
    show(LeaseState::waiting, members_.front().pid);
    if (!std::exchange(said_waiting_, true))
      reply(members_.front().line, Reply::waiting);
    // A sweep may queue a thousand jobs, so those far back look less often. So does one that has
    // long been waiting for a program with no lease, since that takes NVML.
    const auto waited = std::chrono::duration_cast<milliseconds>(Clock::now() - asked_);
    const milliseconds for_nvml = attempt_.asked_nvml ? std::min(waited / 10, 2000ms) : 0ms;
    return std::min(tick + 20ms * static_cast<int>(attempt_.ahead) + for_nvml, 5000ms);
  }

  // Nothing once the job is over.
  std::optional<milliseconds> serve() {
    if (refusal_.empty() && !members_.empty())
      show(LeaseState::running, members_.front().pid);
    places_.clear();
    if (!members_.empty()) {
      for (Member& member : members_)
        answer(member);
      if (refusal_.empty()) {
        survivors_.reset();
        return members_.front().handle ? for_ever : tick;
      }
      members_.clear();
    }
    if (!survivors_) {
      survivors_.emplace(order_, attempt_.chosen, entry_.tag.value_or(JobTag{}));
      emptied_ = Clock::now();
    }
    const bool launcher_lives = is_alive(order_.launcher);
    if (!launcher_lives)
      door_ = Descriptor(); // whoever comes now is of another job
    if (launcher_lives && (order_.ranks == 0 || came_.size() < order_.ranks) &&
        Clock::now() - emptied_ < wait_for_late_ranks) {
      if (refusal_.empty())
        show(LeaseState::running, order_.launcher);
      return tick;
    }
    const pid_t survivor = refusal_.empty() ? survivors_->keep_lease() : 0;
    if (survivor == 0)
      return std::nullopt;
    show(LeaseState::outlived, survivor);
    return 2 * tick;
  }

  void answer(Member& member) {
    if (!member.line)
      return;
    if (!attempt_.nvml_problem.empty())
      reply(member.line, Reply::note, attempt_.nvml_problem);
    if (refusal_.empty())
      reply(member.line, Reply::granted,
            cat(entry_.tag.value_or(JobTag{}), " ", join(attempt_.chosen, ",")));
    else
      reply(member.line, Reply::refused, refusal_);
    member.line = Descriptor();
  }

  void show(LeaseState state, pid_t pid) {
    if (shown_ && state == entry_.state && pid == entry_.pid)
      return;
    entry_.state = state;
    entry_.pid = pid;
    shown_ = publish(entry_);
  }

  // Until a rank comes, speaks or ends.
  void sleep(milliseconds limit) const {
    std::vector<pollfd> events{{door_.get(), POLLIN, 0}};
    for (const Member& stranger : strangers_)
      events.push_back({stranger.line.get(), POLLIN, 0});
    for (const Member& member : members_)
      events.push_back({member.line ? member.line.get() : member.handle.get(), POLLIN, 0});
    poll(events.data(), events.size(), static_cast<int>(limit.count()));
  }

  const Order& order_;
  Descriptor door_;
  std::list<Member> strangers_;
  std::list<Member> members_;
  std::set<int> came_;

  LeaseEntry entry_{.tag = new_tag(),
                    .user = getuid(),
                    .since = time(nullptr),
                    .count = order_.wanted.count,
                    .jobs_per_gpu = order_.wanted.jobs_per_gpu,
                    .ticket = draw_ticket()};
  Descriptor shown_;
  Claims places_;
  bool said_waiting_ = false;
  Clock::time_point asked_ = Clock::now();

  Attempt attempt_;
  std::string refusal_;
  Clock::time_point emptied_;
  std::optional<Survivors> survivors_;
};

[[noreturn]] void be_keeper(const Order& order, Descriptor door) {
  setsid();
  prctl(PR_SET_NAME, "gpubind-lease");
  // A signal to the whole job must not end the lease before the program has cleaned up.
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, nullptr);
  detach_descriptors({door.get()});
  // Each rank takes two descriptors.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  try {
    Keeper(order, std::move(door)).run();
  } catch (const std::exception&) {
    _exit(1);
  }
  _exit(0);
}

// A child with no exit signal, which wait() passes over unless it is told otherwise.
pid_t fork_unnoticed() {
  return static_cast<pid_t>(syscall(SYS_clone, 0, 0, 0, 0, 0));
}

bool adopts_orphans() {
  int is_subreaper = 0;
  prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper);
  return getpid() == 1 || is_subreaper != 0;
}

} // namespace

void start_keeper(const Order& order, Descriptor door) {
  // The program is to find no child that it did not start, so the keeper is made an orphan. But an
  // orphan would come back to a program that adopts them, as an ordinary child.
  const bool orphan = !adopts_orphans();
  const pid_t child = fork_unnoticed();
  if (child == 0) {
    const pid_t keeper = orphan ? fork() : 0;
    if (keeper == 0)
      be_keeper(order, std::move(door));
    _exit(keeper < 0 ? 1 : 0);
  }
  int status = 0;
  while (orphan && child > 0 && waitpid(child, &status, __WALL) < 0 && errno == EINTR) {
  }
  if (child < 0 || status != 0)
    fail("cannot start the process that holds the GPU lease; raise the limit on processes");
}

} // namespace gpubind
