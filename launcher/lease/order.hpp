// What a job's ranks and their keeper say to each other.
#pragma once

#include "lease/lease.hpp"

#include <sys/socket.h>

namespace gpubind {

// What a job asks of its keeper.
struct Order {
  Wanted wanted;
  bool wait = false;
  std::string cure = {}; // for a job that does not wait and finds too few GPUs
  std::chrono::seconds grace = {};
  size_t ranks = 1;   // how many will come for the answer; 0: not known
  pid_t launcher = 0; // starts them; 0: not known
};

// A rank sends `RANK PROCESS SENDER`, the last two being process ids. Each message back starts
// with one of these.
enum class Reply : char {
  waiting = 'W',
  note = 'N',      // why NVML could not be asked
  granted = 'G',   // `TAG POSITION,POSITION`
  refused = 'R',   // the error
  other_job = 'O', // this keeper has such a rank already
};

constexpr int keeper_socket_type = SOCK_SEQPACKET;
void send_message(const Descriptor& line, std::string_view text);

// Empty if the other end is gone or, with MSG_DONTWAIT, has sent nothing.
std::string receive_message(const Descriptor& line, int flags = 0);

ucred peer_of(const Descriptor& line);

// The error for an attempt that found too few GPUs.
std::string describe_shortage(const Order& order, const Attempt& attempt);

} // namespace gpubind
