// The state of the calling process: its variables, its threads' CPUs and its memory policy.
#pragma once

#include "common/kernel.hpp"
#include "planner/environment.hpp"

namespace gpubind {

// The name of a GPU runtime that has read its visible list already; empty if none has.
std::string_view started_runtime();

// The variables as they are now, in a copy: the strings of `environ` may be freed by a setenv.
Environment copy_environment();

struct State {
  Environment environment = copy_environment();
  CpuSet cpus = get_affinity();
  MemoryPolicy memory = get_memory_policy();
};

// What is left of `now` if the change from `before` to `after` is taken back. A variable that
// somebody has set since is their choice, and stays.
Environment taken_back(Environment now, const Environment& before, const Environment& after);

// Whether `now` still has all of that change.
bool is_intact(const Environment& now, const Environment& before, const Environment& after);

// Each returns 0 or an errno. The first changes the calling thread alone, and no variable.
int move_thread(const State& from, const State& to);
int change_process(const State& from, const State& to);

} // namespace gpubind
