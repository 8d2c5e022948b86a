// The processes of a job that outlive its command, and how long they keep its lease.
//
// A process belongs to the job if it has the job's line, or the lease's tag in its variables.
// Python's subprocess closes the first, and `env -i` drops the second.
//
// They keep the lease while they work: while one has a leased GPU open, or while together they use
// more than a fifth of a core over the grace period, as a program does that is still loading data.
#pragma once

#include "lease/order.hpp"

#include <deque>
#include <map>

namespace gpubind {

class Survivors {
public:
  // Made before the job starts. `leased` are positions among the order's candidates.
  Survivors(const Order& order, std::vector<size_t> leased, std::string tag);

  // The line of a rank that has ended. `inode` is that of the job's end of it.
  void add_line(Descriptor line, uint64_t inode);

  // The grace period starts anew.
  void reset();

  // False if none is left, or if they have not worked for the grace period.
  bool keep_lease();

  // One of them; 0 if none can be seen.
  [[nodiscard]] pid_t known() const { return known_; }

private:
  // A process id and the inode of its folder in /proc, which is another if the id is used again.
  using Identity = std::pair<pid_t, ino_t>;

  static std::vector<Identity> list_processes();
  [[nodiscard]] bool is_member(pid_t pid) const;
  [[nodiscard]] std::vector<Identity> find_members() const;
  [[nodiscard]] bool use_gpu(const std::vector<Identity>& members) const;
  bool use_cpu(const std::vector<Identity>& members, int64_t time);

  const Order& order_;
  std::vector<size_t> leased_;
  std::string tag_;
  std::vector<Identity> older_;                           // than the job
  std::vector<std::pair<Descriptor, std::string>> lines_; // each with its link in /proc/PID/fd
  pid_t known_ = 0;
  int64_t used_ = 0;
  int64_t looked_ = 0;
  int64_t searched_ = 0;

  struct Sample {
    int64_t time;
    int64_t cpu_time; // of all the members, from their start until then
  };
  std::deque<Sample> samples_;            // they reach back one grace period
  std::map<Identity, int64_t> cpu_times_; // of each member, at the last sample
};

} // namespace gpubind
