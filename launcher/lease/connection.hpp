// A job's line: its connection to the lease helper, and the one descriptor that it inherits.
//
// The helper's last message grants the GPUs, and is never taken off the line. It carries the
// *store*, a socket in whose queue lie the sockets that hold the lease's names. So the names last
// while any process has the line, even if the helper is killed. A living helper ends the lease
// all the same, by emptying the store.
#pragma once

#include "os/socket.hpp"

namespace gpubind {

// The first letter of each message.
enum class Say : char {
  // From a rank.
  hello = 'H',   // `RANK PROCESS SENDER LINE`; it carries the order, and a store to take over
  keep = 'K',    // the program is about to run: the lease now lasts as long as PROCESS, at least
  release = 'X', // the process needs the GPUs no more
  // From the helper.
  waiting = 'W',
  note = 'N',      // why NVML could not be asked
  granted = 'G',   // `TAGS POSITION,POSITION`
  refused = 'R',   // the error
  other_job = 'O', // this helper has such a rank already
  ping = 'P',      // a rank sends it back, so a stopped one does that when it is continued
};

bool say(const Descriptor& line, Say kind, std::string_view text = {},
         const std::vector<int>& descriptors = {});

// Tells the helper that the lease is in use, and has programs inherit the line.
void keep_lease(Descriptor& line);

// Ends this process's part in the lease, and waits until the helper has acted on that.
void release_lease(Descriptor line);

// The tags of the lease whose line this is; empty for any other descriptor.
std::string tags_of_connection(int descriptor);

} // namespace gpubind
