// Reads GPUBIND_TASKS, the table in which our Slurm and Flux plugins record exactly what each task
// on this node was given. For example:
//
//   srun;0=0-15;1,2=16-31!
//
// The launcher's name comes first, and then one row for each local rank. A row holds the indexes of
// the task's GPUs, `=`, and the task's CPUs. A final `!` means that the user chose those CPUs.

#include "job/adapter.hpp"

#include "common/rank.hpp"

#include <set>
#include <utility>

namespace gpubind {
namespace {

std::vector<std::string_view> rows_of(const Environment& environment, std::string_view launcher) {
  std::string_view text = environment.text("GPUBIND_TASKS");
  if (take_field(text, ';') != launcher || std::ranges::count(text, ';') >= max_ranks)
    return {};
  return split(text, ';');
}

std::optional<GpuList> parse_gpus(std::string_view list, const GpuList& physical) {
  GpuList gpus;
  for (const std::string_view item : split(list, ',')) {
    const auto index = parse_number<size_t>(item);
    if (!index || *index >= physical.size())
      return std::nullopt;
    gpus.push_back(physical[*index]);
  }
  return gpus;
}

// Returns the GPUs of all the tasks together, if every task has GPUs that it shares with no other,
// and has known CPUs that may be changed. Otherwise returns an empty list.
GpuList dealt_gpus(const std::vector<Task>& tasks) {
  GpuList all;
  for (const Task& task : tasks) {
    if (!task.gpus || task.gpus->empty() || task.pinned || !task.cpus)
      return {};
    all.insert(all.end(), task.gpus->begin(), task.gpus->end());
  }
  return std::set(all.begin(), all.end()).size() == all.size() ? all : GpuList{};
}

} // namespace

int count_listed_tasks(const Environment& environment, std::string_view launcher) {
  return static_cast<int>(rows_of(environment, launcher).size());
}

bool read_task_table(Job& job, const Machine& machine) {
  const auto rows = rows_of(job.environment, job.launcher);
  if (rows.empty() || std::cmp_not_equal(rows.size(), job.size))
    return false;
  const GpuList physical = machine.gpus_of(job.gpus.vendor);
  const GpuList mine = job.gpus.devices();
  std::vector<Task> tasks;
  for (std::string_view row : rows) {
    Task& task = tasks.emplace_back();
    task.gpus = parse_gpus(take_field(row, '='), physical);
    if (task.gpus && std::ranges::is_permutation(*task.gpus, mine))
      task.gpus = mine;
    task.pinned = row.ends_with('!');
    task.cpus = CpuSet::parse(take_field(row, '!'));
  }
  // A wrapper may have changed this task's CPUs or GPUs since the plugin wrote the table. The table
  // is then out of date.
  const Task& own = tasks[static_cast<size_t>(job.rank.value_or(LocalRank{}))];
  if (own.gpus != mine || own.cpus != job.cpus)
    return false;
  job.dealt_gpus = dealt_gpus(tasks);
  job.tasks = std::move(tasks);
  job.remarks.add(Severity::reason, Code{"task-table"}, "the scheduler's plugin told what each of ",
                  "the node's tasks was given");
  return true;
}

} // namespace gpubind
