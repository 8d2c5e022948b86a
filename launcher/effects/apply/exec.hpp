// The last steps: bind this process, and become the program.
#pragma once

#include "core/plan/plan.hpp"
#include "sources/request/request.hpp"

namespace gpubind {

// What the kernel refuses becomes a remark: the program can run all the same.
void bind_this_process(const Plan& plan, const Request& request, Remarks& remarks);

// Open MPI passes only its own variables on to other nodes. If `path` is its mpirun, this names
// ours with `-x`.
std::vector<std::string> forward_variables(std::vector<std::string> command,
                                           const std::string& path, const Environment& environment);

[[noreturn]] void become(const std::string& path, std::vector<std::string> command,
                         const Environment& environment);

} // namespace gpubind
