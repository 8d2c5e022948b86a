// Takes one GPU for a job, either alone or shared with other jobs under --jobs-per-gpu.
//
// A job that wants a GPU alone holds the GPU's lock. Jobs that share a GPU each hold a numbered
// *slot*. One of them also holds the lock, and marks it as shared. A lock without that mark keeps
// every job out, whichever program or version of gpubind holds it.
//
// When the sharing job that holds the lock ends, the lock is free although the other jobs still
// run. Only their slots then show that the GPU is leased. That is why a job looks at the slots as
// well as the lock, and why all versions of gpubind must give the slots the same names.
#pragma once

#include "lease/entries.hpp"

namespace gpubind {

// Returns how many jobs have the GPU with this key. If a job with this --jobs-per-gpu may not join
// them, the result is `jobs_per_gpu`, which means that the GPU is full.
int count_jobs_on_gpu(const std::string& key, int jobs_per_gpu);

// Takes the GPU for the job, and returns the names that hold it. `expected_jobs` is what
// `count_jobs_on_gpu` has returned. The result is empty if another job has come in since then.
HeldNames lock_gpu(const std::string& key, const LeaseEntry& job, int expected_jobs);

// Moves a GPU from the lease that holds the names `replaced` to the job's new lease, so that the
// GPU is never free in between. Returns the names for the new lease. The result is empty if the old
// lease does not have the GPU, or if it shares the GPU under a different --jobs-per-gpu.
HeldNames take_over_gpu(const HeldNames& replaced, const std::string& key, const LeaseEntry& job);

} // namespace gpubind
