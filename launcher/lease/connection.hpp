// The connection between a rank and its lease helper, and the messages that they send on it.
//
// The connection is the only descriptor that the user's program inherits from gpubind. The helper's
// last message grants the GPUs. The rank only peeks at that message and leaves it unread, for two
// reasons. Any process that inherits the connection can learn the lease's tags from the message.
// And the message carries the backup that keeps the lease if the helper is killed (backup.hpp).
#pragma once

#include "os/socket.hpp"

namespace gpubind {

// The name of every helper's listener starts with this.
constexpr std::string_view helper_listener_prefix = "helper/";

// The first character of a message says what kind of message it is.
enum class LeaseMessage : char {
  // A rank asks for the lease. The text is `RANK PROCESS SENDER INODE`: the local rank, the id of
  // the process that the lease is for, the id of the sending process, and the inode of the sender's
  // end of the connection. A file in memory with the `HelperRequest` is attached. If the new lease
  // replaces an old one, the old lease's backup is attached as well.
  request = 'H',
  // The rank is about to run its program. From here on the lease lasts at least as long as PROCESS,
  // even if the program closes the connection.
  keep = 'K',
  // The rank no longer needs the GPUs.
  release = 'X',

  // The helper has put the job in the queue.
  waiting = 'W',
  // The helper could not ask NVML which GPUs are in use. The text says why.
  nvml_problem = 'N',
  // The job has its GPUs. The text is `TAGS POSITION,POSITION...`, for the fields of `Lease`.
  granted = 'G',
  // The job gets no GPUs. The text is the error message.
  refused = 'R',
  // The helper already has a rank with this number, so it must be another job's helper.
  duplicate_rank = 'O',
  // The helper sends this to a stopped rank, which sends it back as soon as it is continued. So the
  // helper can sleep in the meantime.
  ping = 'P',
};

// Returns false if the message could not be sent.
bool send_lease_message(const Descriptor& connection, LeaseMessage kind, std::string_view text = {},
                        const std::vector<int>& descriptors = {});

// Tells the helper that the program is about to use the lease, and moves the connection to a
// descriptor that stays open across exec. It does nothing if the connection is invalid.
void keep_lease(Descriptor& connection);

// Ends this process's part in the lease, and waits until the helper has acted on that. It does
// nothing if the connection is invalid.
void release_lease(Descriptor connection);

// Returns the tags of the lease if the descriptor is a connection on which a lease was granted. For
// any other descriptor the result is empty.
std::string tags_of_connection(int descriptor);

} // namespace gpubind
