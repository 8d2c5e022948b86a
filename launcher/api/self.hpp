// Reads and changes the state of the process that calls the C library: its environment variables,
// its threads' CPUs and its memory policy.
#pragma once

#include "common/kernel.hpp"
#include "planner/environment.hpp"

namespace gpubind {

// Returns "CUDA" or "HIP" if that runtime has started in this process, and otherwise an empty
// string. A runtime reads the visible list when it starts, so changing the list later has no
// effect.
std::string_view started_runtime();

// Returns a copy of the current environment. We copy the text, because a later setenv may free the
// strings that `environ` points to.
Environment copy_environment();

// By default, a State holds the current state of the calling thread.
struct State {
  Environment environment = copy_environment();
  CpuSet cpus = get_affinity();
  MemoryPolicy memory = get_memory_policy();
};

// Returns `now` with the change from `before` to `after` undone. If the program has set one of the
// changed variables again since, that is its own choice, and the variable keeps its value.
Environment taken_back(Environment now, const Environment& before, const Environment& after);

// Returns whether every variable that changed from `before` to `after` is still as in `after`.
bool is_intact(const Environment& now, const Environment& before, const Environment& after);

// Both functions return 0 or an errno value. `move_thread` sets only the calling thread's CPUs and
// memory policy. `change_process` also sets the CPUs of all the other threads, and the variables.
int move_thread(const State& from, const State& to);
int change_process(const State& from, const State& to);

} // namespace gpubind
