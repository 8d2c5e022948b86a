#include "api/self.hpp"

#include "launch/exec.hpp"
#include "launch/handoff.hpp"
#include "os/files.hpp"

#include <cstring>
#include <dlfcn.h>
#include <set>
#include <utility>

namespace gpubind {
namespace {

// Until cuInit has succeeded, the driver refuses this question, and asking starts nothing.
bool cuda_has_started() {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (driver == nullptr)
    return false;
  auto* count = reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuDeviceGetCount"));
  int devices = 0;
  const bool started = count != nullptr && count(&devices) == 0;
  dlclose(driver);
  return started;
}

// A thread that starts meanwhile has the old mask, so the list is read until it has no new thread.
void move_all_threads(const CpuSet& cpus) {
  constexpr int max_passes = 16;
  std::set<std::string> moved;
  for (int pass = 0; pass < max_passes; ++pass) {
    const size_t before = moved.size();
    for (const std::string& thread : list_directory("/proc/self/task"))
      if (moved.insert(thread).second)
        set_affinity(cpus, parse_number(thread).value_or(0));
    if (moved.size() == before)
      break;
  }
}

// A variable that somebody has set since `before` is their choice, and stays.
void export_changes(const Environment& before, const Environment& after) {
  const Environment now = copy_environment();
  for (std::string_view entry : before.entries())
    if (const std::string name(take_field(entry, '=')); !after.get(name) && now.get(name) == entry)
      unsetenv(name.c_str());
  for (std::string_view entry : after.entries())
    if (const std::string name(take_field(entry, '='));
        before.get(name) != entry && now.get(name) == before.get(name))
      setenv(name.c_str(), std::string(entry).c_str(), 1);
}

void change_state(const FreshStart::State& from, const FreshStart::State& to) {
  export_changes(from.environment, to.environment);
  set_affinity(to.cpus);
  if (from.memory.mode == to.memory.mode && from.memory.nodes == to.memory.nodes)
    return;
  clear_memory_policy();
  set_memory_policy(to.memory.mode, to.memory.nodes);
}

struct Binding {
  pid_t process; // a forked child divides its parent's share, and does not start afresh
  FreshStart::State before;
  FreshStart::State after;
};

std::optional<Binding> last_binding;

} // namespace

Environment copy_environment() {
  std::string block;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry)
    block += cat(*entry, '\0');
  return Environment::from_block(std::move(block));
}

FreshStart::FreshStart() {
  if (last_binding && last_binding->process == getpid())
    change_state(last_binding->after, last_binding->before);
  fresh_ = State{};
}

FreshStart::~FreshStart() try {
  if (fresh_)
    change_state(*fresh_, found_);
} catch (const std::bad_alloc&) {
  return;
}

void FreshStart::keep() {
  last_binding = {getpid(), *std::exchange(fresh_, std::nullopt), State{}};
}

std::string_view started_runtime() {
  if (cuda_has_started())
    return "CUDA";
  // Every HIP call starts the runtime, so it cannot be asked. It opens this file when it starts.
  for (const std::string& descriptor : list_directory("/proc/self/fd"))
    if (read_link("/proc/self/fd/" + descriptor) == "/dev/kfd")
      return "HIP";
  return "";
}

void bind_running_process(const Invocation& call, const Decision& decision, Remarks& remarks) {
  const Environment bound = bound_environment(call, decision);
  const CpuSet& cpus = decision.plan.own().cpus;
  if (const int error = set_affinity(cpus))
    fail("the kernel refuses CPUs ", cpus, " (", std::strerror(error),
         "); allow sched_setaffinity");
  bind_this_process(decision.plan, decision.request, decision.had_our_policy, remarks);
  move_all_threads(cpus);
  export_changes(call.inherited, bound);
}

std::vector<std::string> left_to_shim(const Invocation& call, const Decision& decision) {
  const Plan& plan = decision.plan;
  const Placement& own = plan.own();
  // A shim that was loaded with this very plan does all of it.
  if (const auto& record = call.heritage.record;
      record && contains(call.inherited.text("LD_PRELOAD"), "libgpubind.so") &&
      record->rank == (own.rank ? static_cast<int>(*own.rank) : -1) && call.arguments.flags.empty())
    return {};
  std::vector<std::string> needs;
  constexpr std::string_view or_command = ", or start the program with `gpubind --`";
  for (const Setting& flag : call.arguments.flags)
    if (has_field("steer,peer,render", flag.option->name) && to_lower(flag.value) != "off")
      needs.push_back(cat(flag.option->name, " needs the shim; leave it out", or_command));
  if (plan.follow && own.gpus.size() > 1)
    needs.push_back(cat("this process has several GPUs, and only the shim can move it next to the ",
                        "one that it uses; name one with `gpus`", or_command));
  // Whoever names a view knows what the program will see.
  const bool first = own.rank.value_or(LocalRank{}) == LocalRank{};
  if (call.request.view == View::automatic && !own.gpus.empty() && !first)
    needs.push_back(cat("without the shim the program must choose device ",
                        static_cast<int>(own.home), " itself; give the view `", word_for(plan.view),
                        "` to say that it does", or_command));
  return needs;
}

} // namespace gpubind
