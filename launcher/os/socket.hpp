// Sends and receives messages on Unix sockets. A message can carry descriptors.
#pragma once

#include "os/files.hpp"

#include <span>
#include <sys/socket.h>

namespace gpubind {

// Returns two connected sockets, or two invalid descriptors if the kernel refuses. With the default
// type, each `receive_message` returns exactly one message.
std::pair<Descriptor, Descriptor> socket_pair(int type = SOCK_SEQPACKET);

// Sends without waiting. Returns false if the other end is closed, or has no room for the message.
// Linux allows up to 253 descriptors in one message.
bool send_message(int socket, std::string_view text, const std::vector<int>& descriptors = {});

// If `text` is empty, no message was received. `error` is then an errno value, or 0 if the other
// end has been closed.
struct Message {
  std::string text;
  std::vector<Descriptor> descriptors = {};
  int error = 0;
};

// `flags` are those of recvmsg. With MSG_PEEK the message stays in the socket, and the caller gets
// copies of its descriptors.
Message receive_message(int socket, int flags = 0);

// Returns the ids of the process at the other end. If that fails, the pid is 0 and the uid is -1.
ucred peer_of(int socket);

// Returns a file in memory that holds `text`. A text that may be too long for a message is sent by
// attaching such a file.
Descriptor memory_file(std::string_view text);
std::string read_memory_file(const Descriptor& file);

} // namespace gpubind
