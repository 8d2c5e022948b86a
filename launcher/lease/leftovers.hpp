// *Leftovers* are the processes of a job that outlive its command, as after `sh -c './train &'`.
// This file decides how long they keep the job's lease.
//
// A process belongs to the job if it has inherited a rank's connection to the helper, or if it has
// the lease's tag in its variables. Both signs are needed, because Python's subprocess closes
// inherited descriptors, and `env -i` drops the variables.
//
// The leftovers keep the lease while they work. They work if one of them has a leased GPU open.
// They also work if together they have used more than a fifth of a core over the last grace period
// (--lease-grace), as a program does that is still loading its data.
#pragma once

#include "lease/helper_request.hpp"

#include <deque>
#include <map>

namespace gpubind {

class Leftovers {
public:
  // Create this before the job's program starts. It notes the processes that exist already, since
  // none of those can be a leftover. `leased` has the positions of the leased candidates.
  Leftovers(const HelperRequest& request, std::vector<size_t> leased, std::string tag);

  // Takes over the helper's end of the connection of a rank that has ended. `inode` is the inode of
  // the other end, which the rank's children may still have open.
  void add_connection(Descriptor connection, uint64_t inode);

  void restart_grace_period();

  // Returns false if there are no leftovers, or if they have not worked for a grace period.
  bool need_lease();

  // Returns one of the leftovers, for `gpubind status` to show, or 0 if none can be seen.
  [[nodiscard]] pid_t any_pid() const { return any_pid_; }

private:
  // A process id with the inode of its folder in /proc. The inode tells a process from a later one
  // that gets the same id.
  using ProcessId = std::pair<pid_t, ino_t>;

  struct Connection {
    Descriptor helper_end;
    std::string link; // what the job's end looks like in /proc/PID/fd
  };

  struct CpuSample {
    int64_t time;
    int64_t cpu_time; // the total that all the leftovers had used by then
  };

  static std::vector<ProcessId> list_processes();
  [[nodiscard]] bool belongs_to_job(pid_t pid) const;
  [[nodiscard]] std::vector<ProcessId> find_leftovers() const;
  [[nodiscard]] bool are_using_gpu(const std::vector<ProcessId>& leftovers) const;
  bool sample_cpu_use(const std::vector<ProcessId>& leftovers, int64_t time);

  const HelperRequest& request_;
  std::vector<size_t> leased_;
  std::string tag_;
  std::vector<ProcessId> older_than_job_;
  std::vector<Connection> connections_;
  pid_t any_pid_ = 0;
  int64_t last_gpu_use_ = 0;
  int64_t last_work_check_ = 0;
  int64_t last_pid_search_ = 0;
  std::deque<CpuSample> samples_;          // they reach back one grace period
  std::map<ProcessId, int64_t> cpu_times_; // each leftover's CPU time at the last sample
};

} // namespace gpubind
