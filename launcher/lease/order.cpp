#include "lease/order.hpp"

#include <cerrno>

namespace gpubind {

void send_message(const Descriptor& line, std::string_view text) {
  send(line.get(), text.data(), text.size(), MSG_NOSIGNAL);
}

std::string receive_message(const Descriptor& line, int flags) {
  std::string text(8 * max_gpus, '\0');
  ssize_t size = 0;
  while ((size = recv(line.get(), text.data(), text.size(), flags)) < 0 && errno == EINTR) {
  }
  text.resize(std::max<ssize_t>(size, 0));
  return text;
}

ucred peer_of(const Descriptor& line) {
  ucred peer{0, static_cast<uid_t>(-1), 0};
  socklen_t size = sizeof peer;
  getsockopt(line.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

std::string describe_shortage(const Order& order, const Attempt& attempt) {
  const size_t count = order.wanted.count;
  return cat("--gpus free: ", count == 1 ? "none" : cat("fewer than ", count), " of the ",
             count_of(order.wanted.candidates.size(), "GPU"), " here ", count == 1 ? "is" : "are",
             " idle", attempt.ahead > 0 ? " and not promised to a job in the queue" : "", "; ",
             order.cure);
}

} // namespace gpubind
