#include "lease/gpu_locks.hpp"

#include "options/request.hpp"

#include <fcntl.h>

namespace gpubind {
namespace {

std::string gpu_lock_name(const std::string& key) {
  return std::string(gpu_lock_address(key).name());
}

std::string shared_mark_name(const std::string& key, int jobs_per_gpu) {
  return cat(gpu_lock_name(key), "shared/", jobs_per_gpu);
}

std::string slot_name(const std::string& key, int slot) {
  return cat(gpu_lock_name(key), "seat/", slot);
}

std::string slot_limit_name(const std::string& key, int slot, int jobs_per_gpu) {
  return cat(slot_name(key, slot), "/limit/", jobs_per_gpu);
}

Descriptor take_gpu_lock(const std::string& key) {
  return bind_name(gpu_lock_name(key), gpu_lock_type);
}

// This takes the lock and then looks at the slots, while `lock_gpu_shared` takes a slot and then
// looks at the lock. So if two such jobs race, at least one of them sees the other.
HeldNames lock_gpu_alone(const std::string& key) {
  Descriptor lock = take_gpu_lock(key);
  if (!lock)
    return {};
  for (int slot = 0; slot < max_jobs_per_gpu; ++slot)
    if (name_exists(slot_name(key, slot)))
      return {};
  HeldNames names;
  names.push_back(std::move(lock));
  return names;
}

HeldNames lock_gpu_shared(const std::string& key, int jobs_per_gpu, int expected_jobs) {
  // With n jobs on the GPU, one of the slots 0 to n is free. If none is, another job has come.
  HeldNames names;
  for (int slot = 0; names.empty() && slot <= expected_jobs; ++slot)
    if (Descriptor taken = bind_name(slot_name(key, slot))) {
      names.push_back(bind_name(slot_limit_name(key, slot, jobs_per_gpu)));
      names.push_back(std::move(taken));
    }
  if (names.empty())
    return {};
  if (Descriptor lock = take_gpu_lock(key)) {
    // The mark goes first in the list, so that it is closed before the lock. Otherwise it could
    // for a moment make the next holder's lock look shared.
    names.push_back(bind_name(shared_mark_name(key, jobs_per_gpu)));
    names.push_back(std::move(lock));
  } else if (!name_exists(shared_mark_name(key, jobs_per_gpu))) {
    return {};
  }
  return names;
}

} // namespace

int count_jobs_on_gpu(const std::string& key, int jobs_per_gpu) {
  // The only way to test the lock is to take it for a moment. Another job that wants the lock in
  // that moment fails, and tries again.
  const bool is_locked = !take_gpu_lock(key);
  if (is_locked && !name_exists(shared_mark_name(key, jobs_per_gpu)))
    return jobs_per_gpu;
  int jobs = 0;
  for (int slot = 0; slot < max_jobs_per_gpu; ++slot) {
    if (!name_exists(slot_name(key, slot)))
      continue;
    // If nobody holds the lock, only the slot tells which limit its job has asked for.
    if (!is_locked && !name_exists(slot_limit_name(key, slot, jobs_per_gpu)))
      return jobs_per_gpu;
    ++jobs;
  }
  return std::min(jobs, jobs_per_gpu);
}

HeldNames lock_gpu(const std::string& key, const LeaseEntry& job, int expected_jobs) {
  HeldNames names = job.jobs_per_gpu > 1 ? lock_gpu_shared(key, job.jobs_per_gpu, expected_jobs)
                                         : lock_gpu_alone(key);
  if (names.empty())
    return {};
  names.push_back(bind_name(holder_name_for_key(key, job.tag)));
  std::erase_if(names, [](const Descriptor& name) { return !name; });
  return names;
}

HeldNames take_over_gpu(const HeldNames& replaced, const std::string& key, const LeaseEntry& job) {
  // Copy all the old lease's names for this GPU, except the one that has the old lease's tag.
  HeldNames names;
  int old_jobs_per_gpu = 1;
  for (const Descriptor& held : replaced) {
    const std::string name = name_of_socket(held.get());
    if (!name.starts_with(gpu_lock_name(key)) || contains(name, "/by/"))
      continue;
    if (contains(name, "/limit/"))
      old_jobs_per_gpu = parse_number(base_name(name)).value_or(0);
    names.emplace_back(fcntl(held.get(), F_DUPFD_CLOEXEC, 0));
  }
  if (names.empty() || (old_jobs_per_gpu != job.jobs_per_gpu && old_jobs_per_gpu != 1))
    return {};
  if (old_jobs_per_gpu != job.jobs_per_gpu) {
    // The old lease had the GPU alone, and the new lease lets other jobs in.
    names.push_back(bind_name(slot_limit_name(key, 0, job.jobs_per_gpu)));
    names.push_back(bind_name(slot_name(key, 0)));
    if (!names.back())
      return {};
    names.insert(names.begin(), bind_name(shared_mark_name(key, job.jobs_per_gpu)));
  }
  names.push_back(bind_name(holder_name_for_key(key, job.tag)));
  return names;
}

} // namespace gpubind
