#include "lease/listing.hpp"

#include "os/process.hpp"

#include <pwd.h>

namespace gpubind {
namespace {

std::string user_name(uid_t user) {
  const passwd* account = getpwuid(user);
  return account != nullptr ? account->pw_name : cat(user);
}

GrantedGpu gpu_with_key(const Machine& machine, const std::string& key) {
  for (const Gpu& gpu : machine.gpus)
    if (key_of({&gpu, gpu.uuid}) == key)
      return {&gpu, key};
  return {nullptr, key};
}

} // namespace

std::vector<LeaseListing> list_leases(const Machine& machine) {
  std::vector<LeaseListing> listings;
  for (const LeaseEntry& entry : read_entries()) {
    LeaseListing& job = listings.emplace_back(LeaseListing{entry});
    // The first release waits in the job's own process, and tells nothing but its id.
    if (!entry.user)
      job.entry.user = owner_of(entry.pid);
    if (!entry.holds() && is_stopped(entry.pid))
      job.entry.state = LeaseState::stopped;
    if (job.entry.user)
      job.user = user_name(*job.entry.user);
    job.name = read_process(entry.pid).value_or(Process{}).name;
    for (const std::string& key : entry.gpus)
      job.gpus.push_back(gpu_with_key(machine, key));
  }
  return listings;
}

} // namespace gpubind
