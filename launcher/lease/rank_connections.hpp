// The lease helper's side of the connections to its job's ranks. It accepts new ranks, reads their
// messages, and notices when they end.
#pragma once

#include "lease/connection.hpp"

#include <list>
#include <poll.h>

namespace gpubind {

// A process that has asked the helper for the lease. One that has no rank counts as rank 0.
struct ConnectedRank {
  Descriptor connection; // invalid once the job has closed its end
  int rank = 0;
  pid_t pid = 0;
  uint64_t inode = 0; // the inode of the job's end of the connection
  // Becomes readable when the process ends. It is invalid before Linux 5.3, which has no pidfds.
  Descriptor pidfd = Descriptor();
  bool answered = false; // the helper has sent it the grant or the refusal
  bool kept = false;     // it has sent `LeaseMessage::keep`
  bool released = false; // it has sent `LeaseMessage::release`
  bool pinged = false;   // the helper has sent it a ping, and it has not sent the ping back

  // Reads the rank's new messages, and updates the fields above.
  void read_messages();
  [[nodiscard]] bool has_ended() const;
};

class RankConnections {
public:
  explicit RankConnections(Descriptor listener) : listener_(std::move(listener)) {}

  struct NewRank {
    int rank;
    std::vector<Descriptor> descriptors; // those that were attached to its request
  };

  // Removes and returns the ranks that are done with the lease. A rank is done if its process has
  // ended, if it has released the lease, or if it has closed the connection without keeping it.
  std::list<ConnectedRank> remove_finished();

  // Adds the ranks whose requests have arrived since the last call, and returns them.
  std::vector<NewRank> accept_new();

  // A rank that comes after this call starts a helper of its own.
  void stop_listening() { listener_ = Descriptor(); }

  // Adds the descriptors that the helper must poll.
  void add_events(std::vector<pollfd>& events) const;

  std::list<ConnectedRank> active;

private:
  Descriptor listener_;
  std::vector<Descriptor> pending_; // accepted connections on which no request has arrived yet
};

} // namespace gpubind
