// The C functions of gpubind.h.

#include "api/gpubind.h"
#include "api/self.hpp"
#include "common/build_config.hpp"
#include "common/library_protocol.hpp"
#include "common/lock.hpp"
#include "common/undo_record.hpp"
#include "lease/connection.hpp"
#include "os/child.hpp"
#include "planner/text.hpp"

#include <csignal>
#include <cstring>
#include <dlfcn.h>
#include <sys/wait.h>

struct gpubind_result {
  gpubind_status status = GPUBIND_ERROR;
  std::string text; // the answer, which the rest point into
  const char* message = "";
  const char* json = "";
  std::vector<gpubind_rank> ranks = {};
};

namespace gpubind {
namespace {

using Options = std::vector<std::string>;

struct Answer {
  std::string text; // see common/library_protocol.hpp
  Descriptor lease = Descriptor();
};

struct Binding {
  pid_t process = 0; // a forked child divides its parent's share, and does not start afresh
  Options options;
  State before;
  State after;
  Answer answer;
};

// One thread binds at a time, which may take as long as it waits for GPUs.
constinit Mutex bind_mutex;
// Over the environment and what follows. A fork waits for it, so a child finds all that whole.
constinit Mutex state_mutex;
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

template <class... Parts>
Answer failure(gpubind_status status, const Parts&... parts) {
  return {cat(static_cast<int>(status), '\0', parts..., '\0')};
}

std::string find_command() {
  Dl_info library{};
  dladdr(&state_mutex, &library);
  const std::string directory = directory_of(real_path(library.dli_fname));
  for (const char* place : {bindir_from_libdir, "..", "."}) // installed, built, or copied
    if (std::string path = cat(directory, "/", place, "/gpubind");
        access(path.c_str(), X_OK) == 0 && !exists(path + "/"))
      return path;
  return cat(directory, "/", bindir_from_libdir, "/gpubind");
}

// Found at once, since the library may have been loaded by a relative path.
const std::string command = find_command();

// A signal that has a handler ends the wait for GPUs, as it would end a read.
Answer await(const Descriptor& line, Child& helper) {
  bool waits = false;
  bool signalled = false;
  Message message;
  do {
    message = receive_message(line.get());
    waits = waits || message.text == waiting_message;
    signalled = signalled || message.error == EINTR;
  } while ((message.error == EINTR || message.text == waiting_message) && !(waits && signalled));
  const bool answered = message.text == answer_message && !message.descriptors.empty();
  if (waits && signalled && !answered)
    helper.kill();
  const int status = helper.wait();
  if (answered)
    return {read_memory_file(message.descriptors[0]),
            message.descriptors.size() > 1 ? std::move(message.descriptors[1]) : Descriptor()};
  if (signalled || (WIFSIGNALED(status) && WTERMSIG(status) == SIGINT))
    return failure(GPUBIND_INTERRUPTED, "a signal has ended the wait; call again to go on waiting");
  return failure(GPUBIND_ERROR, command, " gave no answer; install gpubind again");
}

// The helper inherits `as`, and plans for a process that is in that state.
Answer ask(const char* verb, const Options& options, const State& as, int lease = -1,
           int64_t since = 0) {
  Options words{std::string(library_helper_name), verb, read_link("/proc/self/exe"), cat(lease),
                cat(since)};
  words.insert(words.end(), options.begin(), options.end());
  Descriptor line;
  std::optional<Child> helper;
  {
    const Lock lock(state_mutex); // a fork must not inherit the helper's end of the line
    auto [ours, theirs] = socket_pair();
    const State now;
    move_thread(now, as);
    try {
      helper.emplace(ChildSetup{words, as.environment, command, theirs.get()});
    } catch (const std::exception& error) {
      move_thread(as, now);
      return failure(GPUBIND_ERROR, error.what());
    }
    move_thread(as, now);
    line = std::move(ours);
  }
  return await(line, *helper);
}

// Fills in `state` too, if the answer has one.
std::unique_ptr<gpubind_result> read_answer(std::string text, State* state = nullptr) {
  auto result = std::make_unique<gpubind_result>(gpubind_result{.text = std::move(text)});
  std::string_view rest = result->text;
  const auto field = [&] { return rest.empty() ? "" : take_field(rest, '\0').data(); };
  const auto number = [&] { return parse_number(field()).value_or(GPUBIND_ERROR); };
  result->status = static_cast<gpubind_status>(number());
  result->message = field();
  result->json = field();
  for (int count = number(); count > 0; --count)
    result->ranks.push_back({number(), number(), field(), field(), field()});
  if (state != nullptr && !rest.empty()) {
    state->cpus = CpuSet::parse(field()).value_or(CpuSet{});
    state->memory.mode = parse_mode<MemoryMode>(field()).value_or(MemoryMode::none);
    state->memory.nodes = NodeSet::parse(field()).value_or(NodeSet{});
    state->environment = Environment::from_block(std::string(rest));
  }
  return result;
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
Answer adopt(Answer answer, const State& now, State before, const Options* options) {
  State after = before;
  if (read_answer(answer.text, &after)->status < 0)
    return answer;
  Descriptor earlier_lease;
  {
    const Lock lock(state_mutex);
    if (const int error = change_process(now, after)) {
      release_lease(std::move(answer.lease));
      return failure(GPUBIND_ERROR, "the kernel refuses CPUs ", after.cpus, " (",
                     std::strerror(error), "); allow sched_setaffinity");
    }
    keep_lease(answer.lease);
    if (is_bound())
      earlier_lease = std::move(last->answer.lease);
    delete std::exchange(last, nullptr);
    if (options != nullptr)
      last = new Binding{getpid(),
                         *options,
                         std::move(before),
                         std::move(after),
                         {answer.text, std::move(answer.lease)}};
  }
  if (tags_of_connection(earlier_lease.get()).empty())
    earlier_lease.forget(); // the program has closed it, and the number may be another file's
  release_lease(std::move(earlier_lease));
  return answer;
}

// A notebook's "Run All" binds again, long after CUDA has started. Before that, a new variable may
// ask for another plan, but is no reason to give up a lease that the process's children rely on.
bool is_repeated(const Options& options, const State& now, bool too_late) {
  return is_bound() && std::ranges::is_permutation(options, last->options) &&
         (too_late ||
          (last->answer.lease &&
           is_intact(now.environment, last->before.environment, last->after.environment)) ||
          std::ranges::is_permutation(now.environment.entries(), last->after.environment.entries(),
                                      std::equal_to<std::string_view>()));
}

Answer bind(const Options& options) {
  const std::string_view runtime = started_runtime();
  const Lock binding(bind_mutex);
  const State now = read_state();
  if (is_repeated(options, now, !runtime.empty()))
    return {last->answer.text};
  if (!runtime.empty())
    return failure(GPUBIND_TOO_LATE, runtime, " has started, so it is too late to choose a GPU; ",
                   "bind before the first call to it, even one like torch.cuda.is_available()");
  // A request that is repeated at once after a signal keeps its place in the queue.
  const bool goes_on = interrupted.process == getpid() && interrupted.options == options &&
                       gpubind::now() - interrupted.at < second;
  const int64_t since = goes_on ? interrupted.since : gpubind::now();
  const State before = without_binding(now);
  Answer answer =
      ask("bind", options, before, is_bound() ? last->answer.lease.get() : -1, goes_on ? since : 0);
  if (read_answer(answer.text)->status == GPUBIND_INTERRUPTED) {
    const Lock lock(state_mutex);
    interrupted = {getpid(), options, since, gpubind::now()};
  }
  return adopt(std::move(answer), now, before, &options);
}

Answer unbind(const Options& /*none*/) {
  const Lock binding(bind_mutex);
  const State now = read_state();
  const State before = without_binding(now);
  // What is left is the work of the command or of a parent, which only the command can undo.
  if (before.environment.has(undo_variable))
    return adopt(ask("unbind", {}, before), now, before, nullptr);
  return adopt({cat(static_cast<int>(GPUBIND_OK), '\0')}, now, before, nullptr);
}

Answer plan(const Options& options) {
  return ask("plan", options, read_state());
}

gpubind_result* call(Answer (*work)(const Options&), const char* const* options) noexcept try {
  Options words;
  while (options != nullptr && *options != nullptr)
    words.emplace_back(*options++);
  return read_answer(work(words).text).release();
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
