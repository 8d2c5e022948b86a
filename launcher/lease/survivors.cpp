#include "lease/survivors.hpp"

#include "lease/gpu_users.hpp"
#include "os/process.hpp"

namespace gpubind {

pid_t Survivors::keep_lease() {
  using namespace std::chrono_literals;
  if (!is_alive(known_))
    known_ = find_tagged(tag_);
  const auto now = Clock::now();
  // Looking several times in each period lets a script pause between two programs.
  const auto interval = std::max<Clock::duration>(Clock::duration(order_.grace) / 4, 250ms);
  if (known_ == 0 || now - looked_ < interval)
    return known_;
  looked_ = now;
  if (use_gpu())
    used_ = now;
  return now - used_ <= order_.grace ? known_ : 0;
}

bool Survivors::use_gpu() const {
  const GpuUsers found = job_users(*order_.wanted.machine);
  const auto is_leased = [&](const PciAddress& address) {
    return std::ranges::any_of(leased_, [&](size_t at) {
      const Gpu* gpu = order_.wanted.candidates[at].gpu;
      return gpu != nullptr && gpu->pci.address == address;
    });
  };
  // In a container, NVML gives ids from outside, which lead to no process.
  bool knows_all = found.problem.empty();
  for (const GpuUser& user : found.users) {
    if (is_leased(user.gpu) && tag_of(user.pid) == tag_)
      return true;
    knows_all = knows_all && is_alive(user.pid);
  }
  return !knows_all && find_tagged(tag_, has_gpu_open) != 0;
}

} // namespace gpubind
