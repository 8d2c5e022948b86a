#include "planner/job.hpp"

namespace gpubind {

GpuList devices_in(const std::vector<GrantedGpu>& gpus) {
  GpuList list;
  for (const GrantedGpu& granted : gpus)
    list.push_back(granted.gpu);
  return list;
}

bool Job::has_separate_masks() const {
  return std::ranges::any_of(tasks, [&](const Task& task) { return task.cpus != cpus; });
}

std::vector<CpuSet> Job::masks() const {
  std::vector<CpuSet> all;
  for (const Task& task : tasks) {
    if (!task.cpus)
      return {};
    all.push_back(*task.cpus);
  }
  return all;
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
