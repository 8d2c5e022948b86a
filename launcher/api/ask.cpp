#include "api/ask.hpp"

#include "ask/answer.hpp"
#include "common/build_config.hpp"
#include "os/child.hpp"
#include "os/socket.hpp"
#include "planner/error.hpp"

#include <cstring>
#include <dlfcn.h>
#include <sys/wait.h>

namespace gpubind {

constinit Mutex state_mutex;

namespace {

// The command is found relative to this library, so that an installed tree can be moved. The three
// places are those of an installed tree, of a build directory, and of files copied into one folder.
std::string find_command() {
  Dl_info library{};
  dladdr(&state_mutex, &library);
  const std::string directory = directory_of(real_path(library.dli_fname));
  for (const char* place : {bindir_from_libdir, "..", "."})
    if (std::string path = cat(directory, "/", place, "/gpubind");
        access(path.c_str(), X_OK) == 0 && !exists(path + "/"))
      return path;
  return cat(directory, "/", bindir_from_libdir, "/gpubind");
}

// We look for the command as soon as the library is loaded. The library's own path may be relative,
// and would be wrong once the program has changed its working directory.
const std::string command_path = find_command();

// Reads the answer. If the command is waiting for GPUs, a signal that has a handler ends the wait,
// just as it would end a call of `read`.
Reply await_reply(const Descriptor& socket, Child& child) {
  Reply reply;
  bool signalled = false;
  while (!find_value(reply.fields, key::end)) {
    if (signalled && find_value(reply.fields, key::waiting)) {
      child.kill();
      break;
    }
    Message more = receive_message(socket.get());
    signalled = signalled || more.error == EINTR;
    if (more.text.empty() && more.error != EINTR)
      break;
    reply.fields += more.text;
    if (!more.descriptors.empty())
      reply.lease = std::move(more.descriptors[0]);
  }
  const int status = child.wait();
  if (const auto end = find_value(reply.fields, key::end)) {
    reply.status = end == outcome::ok           ? GPUBIND_OK
                   : end == outcome::needs_shim ? GPUBIND_NEEDS_SHIM
                                                : GPUBIND_ERROR;
    return reply;
  }
  if (signalled || (WIFSIGNALED(status) && WTERMSIG(status) == SIGINT))
    return failure(GPUBIND_INTERRUPTED, "a signal has ended the wait; call again to go on waiting");
  return failure(GPUBIND_ERROR,
                 cat(command_path, " gave no answer; install the whole of gpubind again"));
}

// A signal that is sent to the whole job is for the program to handle, so the command blocks it.
// Ctrl-C is the exception. It must end the wait even if another thread of the program takes it.
sigset_t all_signals_but_ctrl_c() {
  sigset_t signals;
  sigfillset(&signals);
  sigdelset(&signals, SIGINT);
  return signals;
}

// A child inherits its CPUs and memory policy from the thread that starts it. So to start the
// command in the state `other`, the calling thread takes that state's CPUs and policy for as long
// as this object lives.
class TemporaryState {
public:
  explicit TemporaryState(const State& other) : other_(other) { move_thread(own_, other_); }
  TemporaryState(const TemporaryState&) = delete;
  TemporaryState& operator=(const TemporaryState&) = delete;
  ~TemporaryState() { move_thread(other_, own_); }

private:
  State own_;
  const State& other_;
};

// Splits the value of a `rank` field in place, so that each of its words is a C string.
gpubind_rank split_rank(char* value) {
  const auto take_word = [&] { return value != nullptr ? strsep(&value, " ") : ""; };
  const int rank = parse_number(take_word()).value_or(-1);
  const int device = parse_number(take_word()).value_or(-1);
  const char* cpus = take_word();
  const char* nodes = take_word();
  return {rank, device, take_word(), cpus, nodes};
}

} // namespace

Reply failure(gpubind_status status, std::string_view message) {
  return {status, answer_field(key::message, message)};
}

Reply ask_command(const char* verb, const std::vector<std::string>& options, const State& as,
                  int lease, int64_t since) try {
  ChildSetup setup{.command = {"gpubind", ask_flag, "library", cat(getpid()), verb,
                               read_link("/proc/self/exe"), cat(lease), cat(since)},
                   .environment = as.environment,
                   .path = command_path,
                   .blocked_signals = all_signals_but_ctrl_c()};
  setup.command.insert(setup.command.end(), options.begin(), options.end());
  // A preloaded library must not load into the command, where it might print into the answer.
  if (const auto preloads = as.environment.get("LD_PRELOAD")) {
    setup.environment.unset("LD_PRELOAD");
    setup.environment.set(cat(job_variable_mark, "LD_PRELOAD"), *preloads);
  }
  Descriptor socket;
  std::optional<Child> child;
  {
    // If another thread forked now, its child would hold the command's end of the socket open.
    const Lock lock(state_mutex);
    auto [ours, theirs] = socket_pair(SOCK_STREAM);
    if (!theirs)
      fail("cannot make a socket: ", std::strerror(errno), "; raise the limit on open files");
    setup.output = theirs.get();
    const TemporaryState temporary(as);
    child.emplace(setup);
    socket = std::move(ours);
  }
  return await_reply(socket, *child);
} catch (const Error& error) {
  return failure(GPUBIND_ERROR, error.what());
}

State state_after(State before, const Reply& reply) {
  State state = std::move(before);
  for_each_value(reply.fields, key::unset,
                 [&](std::string_view name) { state.environment.unset(name); });
  for_each_value(reply.fields, key::set, [&](std::string_view value) {
    const std::string_view name = take_field(value, '=');
    state.environment.set(name, value);
  });
  if (const auto cpus = find_value(reply.fields, key::cpus))
    state.cpus = CpuSet::parse(*cpus).value_or(state.cpus);
  if (const auto memory = find_value(reply.fields, key::memory))
    state.memory = parse_memory_policy(*memory);
  return state;
}

std::unique_ptr<gpubind_result> make_result(const Reply& reply) {
  auto result = std::make_unique<gpubind_result>(gpubind_result{reply.status, reply.fields});
  std::string& text = result->text;
  result->message = find_value(text, key::message).value_or("").data();
  result->json = find_value(text, key::json).value_or("").data();
  for_each_value(text, key::rank, [&](std::string_view value) {
    result->ranks.push_back(split_rank(&text[value.data() - text.data()]));
  });
  return result;
}

} // namespace gpubind
