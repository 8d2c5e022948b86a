// Keeps a lease alive if its helper is killed, as by the out-of-memory killer.
//
// A descriptor that is attached to an unread message stays open for as long as the receiving socket
// does. The helper makes a socket pair, and sends one message into it with all the sockets that
// hold the lease's names. The receiving end of the pair is the *backup*. The helper attaches the
// backup to each rank's grant, which also stays unread. So the names last while any process of the
// job has its connection open:
//
//   connection -> unread grant -> backup -> unread message -> the sockets that hold the names
//
// The job could have inherited those sockets directly, but then any forgotten process would hold
// the GPUs for ever. This way a living helper can still end the lease, by reading the message.
#pragma once

#include "lease/connection.hpp"
#include "lease/names.hpp"

namespace gpubind {

class LeaseBackup {
public:
  // Puts these sockets into the backup, in place of those that it had.
  void save(const std::vector<int>& sockets);

  // Sends the grant to a rank, with the backup attached if the kernel allows that.
  void send_grant(const Descriptor& connection, std::string_view grant) const;

  // Takes all the sockets out, so that the job's processes no longer hold the lease's names.
  void clear();

private:
  Descriptor receiving_end_;
  Descriptor sending_end_;
  bool has_sockets_ = false;
};

// Returns copies of the sockets in another lease's backup, and leaves the backup as it is.
HeldNames copy_names_from_backup(const Descriptor& backup);

} // namespace gpubind
