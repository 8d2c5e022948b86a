// The last steps of a launch: binding this process, and executing the program in its place.
#pragma once

#include "options/request.hpp"
#include "planner/environment.hpp"
#include "planner/error.hpp"
#include "planner/plan.hpp"

namespace gpubind {

// Sets this process's CPUs and memory policy as the plan says. If the kernel refuses either, this
// only adds a remark, since the program can run all the same. `had_our_policy` says that the
// present memory policy comes from an earlier plan. It is then cleared if the new plan sets none.
void bind_this_process(const Plan& plan, const Request& request, bool had_our_policy,
                       Remarks& remarks);

// Puts this process back on `cpus`, which it had before it was bound. If `our_policy` says that
// gpubind has set the memory policy, that is cleared too.
void unbind_this_process(const CpuSet& cpus, bool our_policy);

// Replaces this process by the program at `path`. If that fails, it throws an Error with the exit
// status that a shell would give.
[[noreturn]] void execute(const std::string& path, const std::vector<std::string>& command,
                          const Environment& environment);

} // namespace gpubind
