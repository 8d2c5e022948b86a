// Unix sockets that keep the borders of messages, and can carry descriptors.
#pragma once

#include "os/files.hpp"

#include <span>
#include <sys/socket.h>

namespace gpubind {

// Both are invalid if the kernel refuses.
std::pair<Descriptor, Descriptor> socket_pair(int type = SOCK_SEQPACKET);

// False if the other end is gone, or has no room. Linux takes up to 253 descriptors.
bool send_message(int socket, std::string_view text, const std::vector<int>& descriptors = {});

struct Message {
  std::string text; // empty: see `error`
  std::vector<Descriptor> descriptors = {};
  int error = 0; // 0 with no text: the other end is gone
};

// With MSG_PEEK the message stays, and the descriptors are copies.
Message receive_message(int socket, int flags = 0);

ucred peer_of(int socket);

// A file in memory, for a text that may be too long for a message.
Descriptor memory_file(std::string_view text);
std::string read_memory_file(const Descriptor& file);

} // namespace gpubind
