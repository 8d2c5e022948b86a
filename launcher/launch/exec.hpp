// The last steps: bind this process, and become the program.
#pragma once

#include "options/request.hpp"
#include "planner/environment.hpp"
#include "planner/error.hpp"
#include "planner/plan.hpp"

namespace gpubind {

// What the kernel refuses becomes a remark: the program can run all the same.
// `had_our_policy`: it came with a memory policy that gpubind set, which must not outlast its plan.
void bind_this_process(const Plan& plan, const Request& request, bool had_our_policy,
                       Remarks& remarks);

// Gives this process back the CPUs and the default memory policy that it had before a binding.
void unbind_this_process(const CpuSet& cpus, bool our_policy);

[[noreturn]] void execute(const std::string& path, const std::vector<std::string>& command,
                          const Environment& environment);

} // namespace gpubind
