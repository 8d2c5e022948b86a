// The queue of the jobs that wait for GPUs under --wait.
//
// No process manages the queue. Each waiting job holds a name with its ticket for every GPU that it
// could use, and the tickets give the order. For each of those GPUs, the job connects to its
// *predecessor*, which is the job directly ahead of it. It then sleeps until the predecessor leaves
// the queue, which closes the connection. Only a job with no predecessor tries to take the GPU.
//
// A job that wakes up reads the kernel's list of sockets to find its new predecessor. That list
// grows with the queue. So a job that leaves from the front tells its *successor* that it is first,
// and the successor then does not need to read the list.
#pragma once

#include "lease/choice.hpp"

#include <poll.h>

namespace gpubind {

// For a job that is not in the queue: finds the GPUs for which jobs with earlier tickets wait.
Promised find_promised(const GpuDemand& demand, std::string_view ticket);

// One job in the queue. The job leaves the queue when this object is destroyed.
class Waiter {
public:
  // Joins the queue at the position that the job's ticket gives it.
  Waiter(const GpuDemand& demand, const LeaseEntry& job);

  // Adds the sockets that the caller must poll. The caller then calls `update`.
  void add_events(std::vector<pollfd>& events) const;
  void update();

  // Returns after how many nanoseconds `update` must be called even if no socket is ready. The
  // result is negative if there is no such limit.
  [[nodiscard]] int64_t time_to_next_update() const;

  // Returns the GPUs for which this job has a predecessor.
  [[nodiscard]] Promised promised() const;

  // Tells the successor that it is first. Call this when the job has got its GPUs.
  void promote_successor();

private:
  struct Predecessor {
    std::string ticket;
    Descriptor connection;
    std::vector<size_t> gpus; // the candidates for which it is directly ahead of this job
  };

  void find_predecessors(bool notify_successors);

  const GpuDemand& demand_;
  std::string ticket_;
  Descriptor listener_;
  HeldNames names_;
  std::vector<Predecessor> predecessors_;
  std::vector<Descriptor> successors_;
  size_t jobs_ahead_ = 0; // when the job last read the list of sockets
};

} // namespace gpubind
