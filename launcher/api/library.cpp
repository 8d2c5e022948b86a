// The C functions of gpubind.h.

#include "api/ask.hpp"
#include "common/build_config.hpp"
#include "common/undo_record.hpp"
#include "lease/connection.hpp"
#include "planner/text.hpp"

#include <cstring>

namespace gpubind {
namespace {

using Options = std::vector<std::string>;

struct Binding {
  pid_t process = 0; // a forked child divides its parent's share, and does not start afresh
  Options options;
  State before;
  State after;
  Reply reply;
};

// One thread binds at a time, which may take as long as it waits for GPUs.
constinit Mutex bind_mutex;
Binding* last = nullptr; // never freed: the lease must outlast the program's destructors

struct Interrupted {
  pid_t process = 0;
  Options options = {};
  int64_t since = 0; // when it began to wait
  int64_t at = 0;
} interrupted;

__attribute__((constructor)) void prepare_for_forks() {
  pthread_atfork([] { state_mutex.lock(); }, [] { state_mutex.unlock(); },
                 [] {
                   state_mutex.reset_after_fork();
                   bind_mutex.reset_after_fork();
                 });
}

State read_state() {
  const Lock lock(state_mutex);
  return {};
}

bool is_bound() {
  return last != nullptr && last->process == getpid();
}

// The process as it would be without its own last binding.
State without_binding(State now) {
  if (is_bound())
    now = {taken_back(now.environment, last->before.environment, last->after.environment),
           last->before.cpus, last->before.memory};
  return now;
}

// Makes the answer the process's state, or changes nothing. The earlier lease is given up last.
Reply adopt(Reply reply, const State& now, State before, const Options* options) {
  if (reply.status < 0)
    return reply;
  State after = state_after(before, reply);
  Descriptor earlier_lease;
  {
    const Lock lock(state_mutex);
    if (const int error = change_process(now, after)) {
      release_lease(std::move(reply.lease));
      return failure(GPUBIND_ERROR, cat("the kernel refuses CPUs ", after.cpus, " (",
                                        std::strerror(error), "); allow sched_setaffinity"));
    }
    keep_lease(reply.lease);
    if (is_bound())
      earlier_lease = std::move(last->reply.lease);
    delete std::exchange(last, nullptr);
    if (options != nullptr)
      last = new Binding{getpid(),
                         *options,
                         std::move(before),
                         std::move(after),
                         {reply.status, reply.fields, std::move(reply.lease)}};
  }
  if (tags_of_connection(earlier_lease.get()).empty())
    earlier_lease.forget(); // the program has closed it, and the number may be another file's
  release_lease(std::move(earlier_lease));
  return reply;
}

// A notebook's "Run All" binds again, long after CUDA has started. Before that, a new variable may
// ask for another plan, but is no reason to give up a lease that the process's children rely on.
bool is_repeated(const Options& options, const State& now, bool too_late) {
  return is_bound() && std::ranges::is_permutation(options, last->options) &&
         (too_late ||
          (last->reply.lease &&
           is_intact(now.environment, last->before.environment, last->after.environment)) ||
          std::ranges::is_permutation(now.environment.entries(), last->after.environment.entries(),
                                      std::equal_to<std::string_view>()));
}

Reply bind(const Options& options) {
  const std::string_view runtime = started_runtime();
  const Lock binding(bind_mutex);
  const State now = read_state();
  if (is_repeated(options, now, !runtime.empty()))
    return {last->reply.status, last->reply.fields};
  if (!runtime.empty())
    return failure(
        GPUBIND_TOO_LATE,
        cat(runtime, " has started, so it is too late to choose a GPU; ",
            "bind before the first call to it, even one like torch.cuda.is_available()"));
  // A request that is repeated at once after a signal keeps its place in the queue.
  const bool goes_on = interrupted.process == getpid() && interrupted.options == options &&
                       gpubind::now() - interrupted.at < second;
  const int64_t since = goes_on ? interrupted.since : gpubind::now();
  const State before = without_binding(now);
  Reply reply = ask_command("bind", options, before, is_bound() ? last->reply.lease.get() : -1,
                            goes_on ? since : 0);
  if (reply.status == GPUBIND_INTERRUPTED) {
    const Lock lock(state_mutex);
    interrupted = {getpid(), options, since, gpubind::now()};
  }
  return adopt(std::move(reply), now, before, &options);
}

Reply unbind(const Options& /*none*/) {
  const Lock binding(bind_mutex);
  const State now = read_state();
  const State before = without_binding(now);
  // What is left is the work of the command or of a parent, which only the command can undo.
  if (before.environment.has(undo_variable))
    return adopt(ask_command("unbind", {}, before), now, before, nullptr);
  return adopt({}, now, before, nullptr);
}

Reply plan(const Options& options) {
  return ask_command("plan", options, read_state());
}

gpubind_result* call(Reply (*work)(const Options&), const char* const* options) noexcept try {
  Options words;
  while (options != nullptr && *options != nullptr)
    words.emplace_back(*options++);
  return make_result(work(words)).release();
} catch (const std::exception&) {
  return nullptr;
}

} // namespace
} // namespace gpubind

gpubind_result* gpubind_unbind() {
  return gpubind::call(gpubind::unbind, nullptr);
}

gpubind_result* gpubind_bind(const char* const* options) {
  return gpubind::call(gpubind::bind, options);
}

gpubind_result* gpubind_plan(const char* const* options) {
  return gpubind::call(gpubind::plan, options);
}

gpubind_status gpubind_status_of(const gpubind_result* result) {
  return result != nullptr ? result->status : GPUBIND_ERROR;
}

const char* gpubind_message(const gpubind_result* result) {
  return result != nullptr ? result->message : "out of memory; raise the memory limit";
}

const gpubind_rank* gpubind_rank_at(const gpubind_result* result, int index) {
  const bool has = result != nullptr && index >= 0 && std::cmp_less(index, result->ranks.size());
  return has ? &result->ranks[index] : nullptr;
}

const char* gpubind_json(const gpubind_result* result) {
  return result != nullptr ? result->json : "";
}

void gpubind_free(gpubind_result* result) {
  delete result;
}

const char* gpubind_version() {
  return gpubind::version;
}
