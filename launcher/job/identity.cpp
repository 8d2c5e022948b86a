#include "job/identity.hpp"

#include "common/undo_record.hpp"
#include "planner/text.hpp"

namespace gpubind {

JobIdentity identify_job(pid_t process, const Rank& rank, const Environment& environment,
                         Ancestors& ancestors) {
  const auto starter = rank ? find_starter(rank, ancestors) : std::nullopt;
  size_t depth = starter.value_or(Starter{}).depth;
  const Process first = starter ? ancestors.at(depth++)->process : read_process(process);
  const std::string step = cat(first.pid, ".", first.start_time);
  if (const std::string_view id = scheduler_job(environment.variables()); !id.empty())
    return {cat(id), step};
  // The job's first process is the highest ancestor in the unbroken chain of those that have
  // GPUBIND_JOB, such as the script in `gpubind -- ./job.sh`.
  pid_t top = first.pid;
  for (; const Ancestor* above = ancestors.at(depth); ++depth) {
    if (!above->environment || !above->environment->has(undo_variable))
      break;
    top = above->process.pid;
  }
  return {cat(host_name(), ":", top), step};
}

} // namespace gpubind
