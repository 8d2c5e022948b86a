#include "api/self.hpp"

#include "common/move.hpp"
#include "os/files.hpp"
#include "planner/text.hpp"

#include <dlfcn.h>

namespace gpubind {
namespace {

// cuDeviceGetCount fails until cuInit has succeeded, and calling it does not start CUDA. So it is a
// safe way to ask.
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

// Calls `change(name, value)` for each variable that differs between `from` and `to`. `value` is
// the variable's value in `to`, or nothing if `to` does not have the variable.
template <class Change>
void for_each_change(const Environment& from, const Environment& to, Change change) {
  for (const Environment* side : {&from, &to})
    for (std::string_view entry : side->entries())
      if (const std::string name(take_field(entry, '=')); from.get(name) != to.get(name))
        change(name, to.get(name));
}

} // namespace

std::string_view started_runtime() {
  if (cuda_has_started())
    return "CUDA";
  // We cannot ask HIP whether it has started, because every call to it would start it. But it opens
  // /dev/kfd when it starts, so we look for that among our open files.
  for (const std::string& descriptor : list_directory("/proc/self/fd"))
    if (read_link("/proc/self/fd/" + descriptor) == "/dev/kfd")
      return "HIP";
  return "";
}

Environment copy_environment() {
  std::string block;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry)
    block += cat(*entry, '\0');
  return Environment::from_block(std::move(block));
}

Environment taken_back(Environment now, const Environment& before, const Environment& after) {
  for_each_change(after, before, [&](const std::string& name, auto value) {
    if (now.get(name) == after.get(name))
      value ? now.set(name, *value) : now.unset(name);
  });
  return now;
}

bool is_intact(const Environment& now, const Environment& before, const Environment& after) {
  bool intact = true;
  for_each_change(before, after, [&](const std::string& name, auto value) {
    intact = intact && now.get(name) == value;
  });
  return intact;
}

int move_thread(const State& from, const State& to) {
  if (const int error = from.cpus == to.cpus ? 0 : set_affinity(to.cpus))
    return error;
  if (from.memory != to.memory)
    replace_memory_policy(to.memory);
  return 0;
}

int change_process(const State& from, const State& to) {
  if (const int error = move_thread(from, to))
    return error;
  move_threads(0, to.cpus, [](const CpuSet& /*cpus*/) { return true; });
  for_each_change(from.environment, to.environment, [](const std::string& name, auto value) {
    value ? setenv(name.c_str(), std::string(*value).c_str(), 1) : unsetenv(name.c_str());
  });
  return 0;
}

} // namespace gpubind
