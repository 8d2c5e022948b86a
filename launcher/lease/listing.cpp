#include "lease/listing.hpp"

#include "common/programs.hpp"
#include "os/process.hpp"

namespace gpubind {
namespace {

GrantedGpu gpu_with_key(const Machine& machine, const std::string& key) {
  for (const Gpu& gpu : machine.gpus)
    if (gpu_key({&gpu, gpu.uuid}) == key)
      return {&gpu, key};
  return {nullptr, key};
}

// Returns the command that a waiting job will run. Usually the process has not executed it yet, and
// is still `gpubind OPTIONS -- COMMAND`. A program that asks through the shim or the C library has
// its own command line already.
std::vector<std::string> command_of_waiter(pid_t pid) {
  std::vector<std::string> words = read_command(pid);
  if (const auto end = std::ranges::find(words, "--");
      words.end() - end > 1 && is_gpubind(words[0]))
    words.erase(words.begin(), end + 1);
  return words;
}

} // namespace

std::vector<LeaseListing> list_leases(const Machine& machine) {
  std::vector<LeaseListing> listings;
  for (const LeaseEntry& entry : read_entries()) {
    LeaseListing& job = listings.emplace_back(LeaseListing{entry});
    if (entry.user)
      job.user = user_name(*entry.user);
    const Process process = read_process(entry.pid);
    job.name = process.name;
    if (!entry.holds()) {
      // A helper far back in the queue sleeps, and may not have noticed that its job is stopped.
      job.entry.state = process.stopped ? LeaseState::stopped : entry.state;
      job.command = command_of_waiter(entry.pid);
    }
    // In an inner lease, the GPU's own key is followed by `@` and a part of the outer tag.
    for (const std::string& key : entry.gpus)
      job.gpus.push_back(gpu_with_key(machine, key.substr(0, key.find('@'))));
  }
  return listings;
}

std::vector<IdleGpu> list_idle_gpus(const Machine& machine, const std::vector<LeaseListing>& jobs,
                                    const GpuUsers& found) {
  std::vector<IdleGpu> idle;
  for (const Gpu& gpu : machine.gpus) {
    const bool leased = std::ranges::any_of(jobs, [&](const LeaseListing& job) {
      return job.entry.holds() && std::ranges::count(job.gpus, &gpu, &GrantedGpu::gpu) > 0;
    });
    // NVML's users and free memory are those of a whole card, and not of one MIG instance.
    const bool used =
        !gpu.mig && std::ranges::count(found.users, gpu.pci.address, &GpuUser::gpu) > 0;
    const auto free = gpu.mig ? found.free_bytes.end() : found.free_bytes.find(gpu.pci.address);
    if (gpu.usable && !gpu.auxiliary && !leased && !used)
      idle.push_back(
          {&gpu, free != found.free_bytes.end() ? std::optional(free->second) : std::nullopt});
  }
  return idle;
}

} // namespace gpubind
