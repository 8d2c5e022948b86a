// The processes of a job that outlive its command, and how long they keep its lease.
//
// A process belongs to the job if it has the job's line, or the lease's tag in its variables.
// Python's subprocess closes the first, and `env -i` drops the second.
#pragma once

#include "lease/order.hpp"

namespace gpubind {

class Survivors {
public:
  // Made before the job starts. `leased` are positions among the order's candidates.
  Survivors(const Order& order, std::vector<size_t> leased, std::string tag);

  // The line of a rank that has ended. `inode` is that of the job's end of it.
  void add_line(Descriptor line, uint64_t inode);

  // The grace period starts anew.
  void reset() { used_ = looked_ = now(); }

  // False if none is left, or if none has used a leased GPU for the grace period.
  bool keep_lease();

  // One of them; 0 if none can be seen.
  [[nodiscard]] pid_t known() const { return known_; }

private:
  // A process id and the inode of its folder in /proc, which is another if the id is used again.
  using Identity = std::pair<pid_t, ino_t>;

  static std::vector<Identity> list_processes();
  [[nodiscard]] bool is_member(pid_t pid) const;
  [[nodiscard]] pid_t find_member(bool (*also)(pid_t) = nullptr) const;
  [[nodiscard]] bool use_gpu() const;

  const Order& order_;
  std::vector<size_t> leased_;
  std::string tag_;
  std::vector<Identity> older_;                           // than the job
  std::vector<std::pair<Descriptor, std::string>> lines_; // each with its link in /proc/PID/fd
  pid_t known_ = 0;
  int64_t used_ = 0;
  int64_t looked_ = 0;
  int64_t searched_ = 0;
};

} // namespace gpubind
