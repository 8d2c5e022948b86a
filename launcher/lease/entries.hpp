// What each job that holds or waits for GPUs publishes about itself, and how others read it.
//
// A job publishes its details in the name of a socket, which every user of the node can read:
//
//   gpubind/job/TAG/STATE/UID/PID/SINCE/COUNT/JOBS_PER_GPU/PID_NAMESPACE
#pragma once

#include "lease/names.hpp"

namespace gpubind {

enum class LeaseState {
  waiting,
  stopped, // the job waits, but it is stopped as by Ctrl-Z, and so lets other jobs pass
  running,
  outlived, // the job's command has ended, and other processes of the job still run
};

constexpr std::string_view words_of(LeaseState /*unused*/) {
  return "waiting|stopped|running|outlived";
}

// One job, as the other processes of the node see it. Any program can hold a GPU's lock without
// publishing anything else. It then gets an entry in which only `count` and `gpus` are filled in.
struct LeaseEntry {
  std::string tag = {};
  LeaseState state = LeaseState::running;
  std::optional<uid_t> user = {};
  pid_t pid = 0;    // 0 if it is not known, or if the job is in another PID namespace
  time_t since = 0; // when the job got its GPUs, or else when it asked for them
  size_t count = 0; // how many GPUs the job has asked for
  int jobs_per_gpu = 1;
  std::string ticket = {};            // empty unless the job has joined the queue
  std::vector<std::string> gpus = {}; // the keys of the GPUs that the job holds or waits for

  [[nodiscard]] bool holds() const { return state >= LeaseState::running; }
};

// Publishes the job's details for as long as the returned socket is open. The ticket and the GPUs
// are left out, because the job's other names show them.
Descriptor publish_entry(const LeaseEntry& job);

// Returns the jobs that hold GPUs, oldest first, and then the waiting jobs in the queue's order.
// This reads the kernel's list of sockets, so it can miss a job (see `for_each_name`).
std::vector<LeaseEntry> read_entries();

} // namespace gpubind
