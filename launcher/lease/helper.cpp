#include "lease/helper.hpp"

#include "lease/backup.hpp"
#include "lease/leftovers.hpp"
#include "lease/queue.hpp"
#include "lease/rank_connections.hpp"
#include "os/process.hpp"
#include "planner/error.hpp"

#include <fcntl.h>
#include <set>
#include <sys/resource.h>

namespace gpubind {
namespace {

// The longest that the helper may sleep before it takes its next step, in nanoseconds.
using SleepLimit = int64_t;
constexpr SleepLimit no_sleep_limit = -1;

// The helper's unit of time for checking on things that send it no event.
constexpr SleepLimit check_interval = 50 * millisecond;

// How long the helper keeps its answer for a rank that starts after all the others have ended.
constexpr int64_t wait_for_late_ranks = 60 * second;

SleepLimit shorter_limit(SleepLimit a, SleepLimit b) {
  return a < 0 || b < 0 ? std::max(a, b) : std::min(a, b);
}

// The helper is one loop. Each round it looks at its ranks, takes one step that never waits for
// them, and sleeps until something happens. The step is `acquire` until the request is granted or
// refused, and `serve` from then on.
class LeaseHelper {
public:
  explicit LeaseHelper(Descriptor listener) : ranks_(std::move(listener)) {}
  LeaseHelper(const LeaseHelper&) = delete;
  LeaseHelper& operator=(const LeaseHelper&) = delete;

  // Frees the names before the connections are closed. A rank that has released the lease waits for
  // its connection to close, and expects the GPUs to be free by then.
  ~LeaseHelper() {
    backup_.clear();
    attempt_.names.clear();
    published_ = Descriptor();
  }

  void run() {
    while (true) {
      update_ranks();
      const bool is_acquiring = outcome_ == Outcome::undecided;
      if (is_acquiring && ranks_.active.empty())
        return;
      const std::optional<SleepLimit> limit = is_acquiring ? acquire() : serve();
      if (!limit)
        return;
      sleep(*limit);
    }
  }

private:
  enum class Outcome { undecided, granted, refused };

  [[nodiscard]] bool is_granted() const { return outcome_ == Outcome::granted; }

  void update_ranks() {
    finished_ranks_ = ranks_.remove_finished();
    for (ConnectedRank& rank : finished_ranks_) {
      may_have_leftovers_ = may_have_leftovers_ || (rank.kept && !rank.released);
      last_rank_released_ = rank.released;
      if (is_granted() && rank.connection && !rank.released)
        leftovers_->add_connection(std::move(rank.connection), rank.inode);
    }
    for (const auto& [rank, descriptors] : ranks_.accept_new()) {
      // If a refused rank comes a second time, the job launcher has restarted its ranks. GPUs may
      // have become idle since the refusal, so treat this as a new request.
      if (seen_ranks_.empty() || (outcome_ == Outcome::refused && seen_ranks_.contains(rank)))
        begin_request(descriptors);
      seen_ranks_.insert(rank);
    }
  }

  // `descriptors` are those of a `LeaseMessage::request`.
  void begin_request(const std::vector<Descriptor>& descriptors) {
    request_ = read_helper_request(read_memory_file(descriptors[0]), machine_);
    if (descriptors.size() > 1)
      replaced_names_ = copy_names_from_backup(descriptors[1]);
    outcome_ = Outcome::undecided;
    seen_ranks_.clear();
    asked_at_ = request_.asked_at > 0 ? request_.asked_at : now();
    entry_ = {.tag = new_tag(),
              .user = getuid(),
              .since = time(nullptr),
              .count = request_.demand.count,
              .jobs_per_gpu = request_.demand.jobs_per_gpu,
              .ticket = request_.asked_at > 0 ? new_ticket(asked_at_) : ""};
  }

  // Takes one step towards getting the GPUs. Any error becomes the refusal that the ranks print.
  SleepLimit acquire() try {
    const int64_t deadline = asked_at_ + request_.wait_timeout * second;
    // A job that replaces a lease holds GPUs already. It must not queue, or two such jobs could
    // wait for each other for ever.
    const bool queues = request_.wait && replaced_names_.empty();
    const SleepLimit limit = queues ? acquire_in_queue() : acquire_without_queue();
    if (is_granted() || request_.wait_timeout == 0)
      return limit;
    if (now() >= deadline)
      fail("--gpus free: the job has waited ", count_of(request_.wait_timeout, "second"),
           " for idle GPUs; raise --wait-timeout, or see the queue in `gpubind status`");
    return shorter_limit(limit, std::max<SleepLimit>(deadline - now(), 0));
  } catch (const Error& error) {
    outcome_ = Outcome::refused;
    refusal_ = error.what();
    waiter_.reset();
    published_ = Descriptor();
    return 0;
  }

  SleepLimit acquire_without_queue() {
    if (try_to_take_gpus(find_promised(request_.demand, new_ticket())))
      return 0;
    if (!is_worth_retrying(request_.demand, now() - asked_at_))
      fail(describe_shortage(request_.demand, attempt_), "; ",
           replaced_names_.empty()
               ? request_.cure
               : "a process that has a lease cannot wait, so call unbind first");
    return check_interval;
  }

  SleepLimit acquire_in_queue() {
    const GpuDemand& demand = request_.demand;
    // A new job first tries without joining the queue. It gets its ticket only after that attempt,
    // which can be slow, so that jobs appear in the queue in the order of their tickets.
    if (entry_.ticket.empty() && could_lease(demand) &&
        try_to_take_gpus(find_promised(demand, new_ticket())))
      return 0;
    if (entry_.ticket.empty())
      entry_.ticket = new_ticket();
    if (is_job_stopped())
      return leave_queue_while_stopped();
    if (waiter_)
      waiter_->update();
    else
      waiter_.emplace(demand, entry_);
    const Promised promised = waiter_->promised();
    const auto first_for = static_cast<size_t>(std::ranges::count(promised, false));
    const bool is_first = first_for >= demand.count;
    if (is_first && try_to_take_gpus(promised))
      return 0;
    publish(LeaseState::waiting, ranks_.active.front().pid);
    if (!std::exchange(has_sent_waiting_, true))
      send_lease_message(ranks_.active.front().connection, LeaseMessage::waiting);

    SleepLimit limit = no_sleep_limit;
    if (is_first) {
      // No event says that a GPU has become idle, so the first job has to poll. The longer it has
      // been first, the less often it polls, and least often if each attempt has to start NVML.
      if (first_since_ == 0)
        first_since_ = now();
      limit = std::clamp((now() - first_since_) / 8, millisecond,
                         attempt_.asked_nvml ? 2 * second : 4 * check_interval);
    } else {
      first_since_ = 0;
      // A job that is first for only some of the GPUs that it needs keeps other jobs off those
      // GPUs. So it has to notice soon if it is stopped.
      if (first_for > 0)
        limit = 2 * check_interval;
    }
    return shorter_limit(limit, waiter_->time_to_next_update());
  }

  [[nodiscard]] bool is_job_stopped() const {
    return read_process(request_.launcher).stopped ||
           std::ranges::any_of(ranks_.active, [](const ConnectedRank& rank) {
             return read_process(rank.pid).stopped;
           });
  }

  // Lets other jobs pass. The job keeps its ticket, and so gets its position back later. A stopped
  // rank answers a ping when it is continued, which wakes the helper. If no ping is outstanding, as
  // when only the job launcher is stopped, the helper has to poll.
  SleepLimit leave_queue_while_stopped() {
    const bool was_stopped = entry_.state == LeaseState::stopped;
    waiter_.reset();
    publish(LeaseState::stopped, ranks_.active.front().pid);
    for (ConnectedRank& rank : ranks_.active)
      if (!was_stopped && read_process(rank.pid).stopped)
        rank.pinged = send_lease_message(rank.connection, LeaseMessage::ping);
    return std::ranges::any_of(ranks_.active, &ConnectedRank::pinged) ? no_sleep_limit
                                                                      : 4 * check_interval;
  }

  // Returns whether the job has got its GPUs.
  bool try_to_take_gpus(const Promised& promised) {
    attempt_ = try_lease(request_.demand, entry_, promised, replaced_names_);
    // Asking NVML takes a while. If the job was stopped in that time, give the GPUs up again.
    if (!attempt_.chosen.empty() && request_.wait && is_job_stopped())
      attempt_ = {};
    if (attempt_.chosen.empty())
      return false;
    if (waiter_)
      waiter_->promote_successor();
    waiter_.reset();
    replaced_names_.clear();
    entry_.since = time(nullptr);
    leftovers_.emplace(request_, attempt_.chosen, entry_.tag);
    outcome_ = Outcome::granted;
    return true;
  }

  // Answers new ranks, and checks whether the job is over. Returns nothing if it is over.
  std::optional<SleepLimit> serve() {
    if (!ranks_.active.empty()) {
      // Publishing also fills the backup, which has to happen before a grant is sent.
      if (is_granted())
        publish(LeaseState::running, ranks_.active.front().pid);
      for (ConnectedRank& rank : ranks_.active)
        if (!std::exchange(rank.answered, true))
          answer(rank);
      without_ranks_since_ = 0;
      finished_ranks_.clear();
      // Without a pidfd, no event tells the helper that a rank has ended.
      if (is_granted())
        return ranks_.active.front().pidfd ? no_sleep_limit : check_interval;
      ranks_.active.clear();
    }
    return serve_without_ranks();
  }

  // No rank is left. The helper stays if more ranks may still come, or if leftovers need the lease.
  std::optional<SleepLimit> serve_without_ranks() {
    if (without_ranks_since_ == 0) {
      without_ranks_since_ = now();
      if (is_granted())
        leftovers_->restart_grace_period();
    }
    // Once the job launcher has ended, any rank that comes belongs to another job.
    const bool launcher_lives = read_process(request_.launcher).alive;
    if (!launcher_lives)
      ranks_.stop_listening();
    const bool ranks_are_missing = request_.ranks == 0 || seen_ranks_.size() < request_.ranks;
    if (launcher_lives && ranks_are_missing && !last_rank_released_ &&
        now() - without_ranks_since_ < wait_for_late_ranks) {
      if (is_granted())
        publish(LeaseState::running, request_.launcher);
      return check_interval;
    }
    if (!is_granted() || !may_have_leftovers_ || !leftovers_->need_lease())
      return std::nullopt;
    finished_ranks_.clear();
    publish(LeaseState::outlived, leftovers_->any_pid());
    return 2 * check_interval;
  }

  void answer(const ConnectedRank& rank) {
    if (!attempt_.nvml_problem.empty())
      send_lease_message(rank.connection, LeaseMessage::nvml_problem, attempt_.nvml_problem);
    if (is_granted())
      backup_.send_grant(rank.connection, cat(join_tags(request_.demand.outer, entry_.tag), " ",
                                              join(attempt_.chosen, ",")));
    else
      send_lease_message(rank.connection, LeaseMessage::refused, refusal_);
  }

  // Publishes the job's entry if it has changed. The entry is one of the lease's names, so the
  // backup is renewed with it.
  void publish(LeaseState state, pid_t pid) {
    if (published_ && state == entry_.state && pid == entry_.pid)
      return;
    entry_.state = state;
    entry_.pid = pid;
    published_ = publish_entry(entry_);
    if (!is_granted())
      return;
    std::vector<int> sockets{published_.get()};
    for (const Descriptor& name : attempt_.names)
      sockets.push_back(name.get());
    std::erase(sockets, -1);
    backup_.save(sockets);
  }

  // Sleeps until a rank or a neighbour in the queue connects, sends a message or ends.
  void sleep(SleepLimit limit) const {
    std::vector<pollfd> events;
    ranks_.add_events(events);
    if (waiter_)
      waiter_->add_events(events);
    poll(events.data(), events.size(),
         limit < 0 ? -1 : static_cast<int>((limit + millisecond - 1) / millisecond));
  }

  RankConnections ranks_;
  // The ranks that have finished in this round. Their connections stay open until the helper has
  // decided whether the lease ends, because `release_lease` waits for that.
  std::list<ConnectedRank> finished_ranks_;
  std::set<int> seen_ranks_;        // all the ranks that have sent the current request
  bool may_have_leftovers_ = false; // some rank ran its program, and ended without a release
  bool last_rank_released_ = false; // the last rank to finish gave the GPUs back on purpose
  int64_t without_ranks_since_ = 0;

  Machine machine_;
  HelperRequest request_;
  HeldNames replaced_names_; // the names of the lease that this lease replaces
  int64_t asked_at_ = 0;
  LeaseEntry entry_;
  Descriptor published_; // the socket whose name publishes `entry_`

  std::optional<Waiter> waiter_; // set while the job is in the queue
  bool has_sent_waiting_ = false;
  int64_t first_since_ = 0; // since when the job has been first in the queue, or 0

  Outcome outcome_ = Outcome::undecided;
  std::string refusal_;
  LeaseAttempt attempt_; // the latest attempt, which after the grant holds the lease's names
  LeaseBackup backup_;
  std::optional<Leftovers> leftovers_; // set at the grant
};

} // namespace

int run_lease_helper() {
  // The rank waits for the process that it has started. That process ends here, and its child goes
  // on as the helper, so the user's program does not find a child that it knows nothing about.
  if (const pid_t child = fork(); child != 0)
    return child < 0 ? exit_failure : 0;
  detach_from_job({STDIN_FILENO});
  // The helper keeps two descriptors for each rank, so raise the limit as far as it goes.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  // Move the listener away from standard input, which becomes /dev/null like standard output.
  Descriptor listener(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  dup2(STDOUT_FILENO, STDIN_FILENO);
  LeaseHelper(std::move(listener)).run();
  return 0;
}

} // namespace gpubind
