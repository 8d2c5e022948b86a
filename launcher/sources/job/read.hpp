// Puts the Job together from the environment and the kernel.
#pragma once

#include "base/record.hpp"
#include "core/job.hpp"
#include "sources/request/request.hpp"

namespace gpubind {

// The rank of this process, with --local-rank and --local-size applied. It is none if `outer`
// shows that an ancestor was bound as the same rank. Fails on malformed variables.
Rank read_rank(Environment& environment, const Request& request,
               const std::optional<Record>& outer);

// The job that this process is part of.
Job read_job(const Machine& machine, const Environment& environment, const Request& request,
             const Rank& rank, const std::optional<Record>& outer);

// A job that is only thought of. It has `ranks` ranks, or for 0 one for each GPU. On a topology
// file it is allowed all CPUs and memory; otherwise, what this process is.
Job imagine_job(const Machine& machine, const Environment& environment, const Request& request,
                int ranks);

// The CPUs among `wanted` that the cpuset lets this process have.
CpuSet within_cpuset(const CpuSet& wanted);

} // namespace gpubind
