// A job's place in the queue.
//
// For each GPU, a waiter connects to the last waiter before it, and sleeps until that one leaves. A
// waiter that leaves from the front says so. Its follower is then first in line, and need not read
// the kernel's list of names, which grows with the queue.
#pragma once

#include "lease/choice.hpp"

#include <poll.h>

namespace gpubind {

// By the list of names, for a job that has no place.
Promised find_promised(const Wanted& wanted, std::string_view ticket);

class Place {
public:
  // Joins the queue with the job's ticket.
  Place(const Wanted& wanted, const LeaseEntry& job);

  // Acts on what has happened to the sockets that `add_events` names.
  void update();
  void add_events(std::vector<pollfd>& events) const;

  // In nanoseconds: when `update` is due even if nothing happens. Negative: never.
  [[nodiscard]] int64_t next_update() const;

  [[nodiscard]] Promised promised() const;

  // Before a job that has got its GPUs leaves.
  void hand_on();

private:
  struct Ahead {
    std::string ticket;
    std::string name; // one of its names in the queue
    Descriptor line;  // invalid for an earlier version of gpubind, which does not listen
    std::vector<size_t> gpus;
  };

  void look(bool tell_followers);

  const Wanted& wanted_;
  std::string ticket_;
  Descriptor door_;
  Claims names_;
  std::vector<Ahead> ahead_;
  std::vector<Descriptor> followers_;
  size_t position_ = 0; // when it last looked
};

} // namespace gpubind
