// The rank's side of taking a lease. The first rank of a job to get here starts the job's lease
// helper, and the other ranks connect to the same helper.
#pragma once

#include "lease/connection.hpp"
#include "lease/helper_request.hpp"

namespace gpubind {

// Describes the process that wants idle GPUs.
struct LeaseRequest {
  // The process that runs the user's program, and whose end the helper watches for. It is the
  // parent of the calling process if the caller only asks on behalf of that parent.
  pid_t process = 0;
  // The process that started this node's ranks. It is 0 if there is none, or if it cannot be seen.
  pid_t launcher = 0;
  uint64_t job = 0;               // see `Rank::job`
  bool starts_ranks = false;      // the process is itself a job launcher, such as mpirun
  bool through_scheduler = false; // the ranks that it starts get their GPUs from a scheduler
  // How many ranks a job launcher's command line starts on this node, where 0 means one rank on
  // each GPU. There is no value if the command line does not tell.
  std::optional<int> launched_ranks;
  // The process has a rank, but asks for itself only, as a job does that a bound rank has started.
  bool alone = false;
  // The process was given --gpus free itself. Otherwise it has only inherited the option.
  bool is_new_request = false;
  // Under `plan` and --dry-run, choose GPUs but take nothing and never wait.
  bool is_dry_run = false;
  // The tags of the lease that the process's variables say it runs under.
  std::string inherited;
  // The connection of a lease that the new lease replaces, or -1. A program replaces its lease by
  // calling the C library's bind a second time.
  int replaced = -1;
  int64_t asked_at = 0; // see `HelperRequest::asked_at`
  // Called with the number of GPUs when the job starts to wait, in only one of the job's ranks.
  std::function<void(size_t count)> on_wait;
  // Called to fill in the machine's links between GPUs, if the choice depends on them.
  std::function<void()> load_links;
};

struct Lease {
  std::string tag = {};            // the tags of the outer leases and of this one; see `join_tags`
  std::vector<size_t> chosen = {}; // positions in `GpuDemand::candidates`
  // The connection to the lease helper. It is invalid if the process shares a lease that it has
  // inherited, or only pretends. Closing it gives the lease up, unless `keep_lease` was called.
  Descriptor connection = Descriptor();
  std::string nvml_problem = {}; // why NVML could not tell which GPUs are in use

  explicit operator bool() const { return !chosen.empty(); }
};

// Sends the request to the job's helper, and returns once the job has its GPUs. It fails if the
// helper refuses. Ranks that give the same `group_id` share one helper and one lease. A process
// that gives no id gets a helper of its own.
Lease ask_helper(const HelperRequest& helper_request, std::optional<uint64_t> group_id, int rank,
                 const LeaseRequest& lease_request);

} // namespace gpubind
