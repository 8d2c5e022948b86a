// How a job's ranks find their lease helper: the first to come starts it, and the others join.
#pragma once

#include "lease/connection.hpp"
#include "lease/order.hpp"

namespace gpubind {

// Who asks for idle GPUs.
struct LeaseRequest {
  pid_t process = 0;         // becomes the program
  pid_t launcher = 0;        // started this node's ranks; 0: there is none, or it cannot be seen
  uint64_t job = 0;          // see `Rank::job`
  bool starts_ranks = false; // it is a job launcher
  bool through_scheduler = false; // and its ranks get their GPUs from a scheduler
  // How many ranks its command line starts on this node. 0 is one on each GPU, and nothing is a
  // line that does not tell.
  std::optional<int> launched_ranks;
  bool alone = false;                   // it has a rank, but the other ranks do not ask with it
  bool is_new_request = false;          // it has not just inherited --gpus free
  bool pretends = false;                // `plan` or --dry-run: take nothing and never wait
  std::optional<std::string> inherited; // the tags of a lease that its variables tell of
  int replaced = -1;                    // the line of a lease that this one is to replace
  int64_t asked_at = 0;                 // see `Order`
  std::function<void(size_t count)> on_wait;
  std::function<void()> load_links;
};

struct Lease {
  std::string tag = {};            // see `inner_tags`
  std::vector<size_t> chosen = {}; // positions among the order's candidates
  Descriptor connection = Descriptor();  // invalid if the lease is inherited, or only foreseen
  std::string nvml_problem = {};

  explicit operator bool() const { return !chosen.empty(); }
};

// Returns once the job has its GPUs, or fails. Ranks meet if they give the same `job`; one with
// nothing is a job by itself. The lease ends with its line, unless that is given to `keep_lease`.
Lease ask_helper(const Order& order, std::optional<uint64_t> job, int rank,
                 const LeaseRequest& applicant);

} // namespace gpubind
