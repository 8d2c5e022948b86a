// The ranks of a job, as its lease helper sees them.
#pragma once

#include "lease/connection.hpp"

#include <list>
#include <poll.h>

namespace gpubind {

struct Member {
  Descriptor line; // invalid once the job has closed it
  int rank = 0;
  pid_t pid = 0;
  uint64_t inode = 0;               // of the job's end of the line
  Descriptor handle = Descriptor(); // a pidfd, which Linux has since 5.3
  bool answered = false;
  bool kept = false;
  bool released = false;
  bool pinged = false;

  // Takes in what the rank has said.
  void listen();
  [[nodiscard]] bool has_ended() const;
};

class Members {
public:
  explicit Members(Descriptor door) : door_(std::move(door)) {}

  struct Arrival {
    Member* member;
    std::vector<Descriptor> descriptors; // of its hello
  };

  // Returns those who have left, and then those who have come.
  std::list<Member> take_leavers();
  std::vector<Arrival> admit();

  // Whoever comes now is of another job.
  void close_door() { door_ = Descriptor(); }

  void add_events(std::vector<pollfd>& events) const;

  std::list<Member> present;

private:
  Descriptor door_;
  std::vector<Descriptor> strangers_; // they have not yet said hello
};

} // namespace gpubind
