// Binds a process that is already running: its threads, its memory policy and its variables.
#pragma once

#include "common/kernel.hpp"
#include "launch/decision.hpp"

namespace gpubind {

// The name of a GPU runtime that has read its visible list already; empty if none has.
std::string_view started_runtime();

// The variables as they are now, in a copy: the strings of `environ` may be freed by a setenv.
Environment copy_environment();

// While it lives, the calling thread is as it was before its process's first binding, so that a
// notebook can choose another GPU. Unless `keep` is called, the last binding then holds again.
class FreshStart {
public:
  FreshStart();
  FreshStart(const FreshStart&) = delete;
  FreshStart& operator=(const FreshStart&) = delete;
  ~FreshStart();

  // Notes that the process has been bound anew.
  void keep();

  struct State {
    Environment environment = copy_environment();
    CpuSet cpus = get_affinity();
    MemoryPolicy memory = get_memory_policy();
  };

private:
  State found_;
  std::optional<State> fresh_;
};

// Throws, having changed nothing, if the kernel refuses the CPUs.
void bind_running_process(const Invocation& call, const Decision& decision, Remarks& remarks);

// The parts of the plan that only the shim can carry out, each with its cure.
std::vector<std::string> left_to_shim(const Invocation& call, const Decision& decision);

} // namespace gpubind
