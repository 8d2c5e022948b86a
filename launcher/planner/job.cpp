#include "planner/job.hpp"

namespace gpubind {

GpuList GpuAllowance::devices() const {
  GpuList list;
  for (const GrantedGpu& granted : allowed)
    list.push_back(granted.gpu);
  return list;
}

std::vector<Task>& Job::list_tasks() {
  if (tasks.empty())
    tasks.assign(size > 0 ? size : static_cast<int>(rank.value_or(LocalRank{})) + 2,
                 Task{gpus.devices(), cpus});
  return tasks;
}

Task& Job::own_task() {
  return list_tasks()[static_cast<size_t>(rank.value_or(LocalRank{}))];
}

void Job::forget_other_gpus() {
  for (Task& task : list_tasks())
    task.gpus.reset();
  own_task().gpus = gpus.devices();
}

} // namespace gpubind
