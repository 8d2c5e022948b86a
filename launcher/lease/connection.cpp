#include "lease/connection.hpp"

#include "planner/text.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/un.h>

namespace gpubind {

bool say(const Descriptor& line, Say kind, std::string_view text,
         const std::vector<int>& descriptors) {
  return send_message(line.get(), cat(static_cast<char>(kind), text), descriptors);
}

void keep_lease(Descriptor& line) {
  if (!line)
    return;
  say(line, Say::keep);
  // Scripts take the low numbers for files of their own, as with `exec 9>lock`.
  for (const int lowest : {700, 10})
    if (Descriptor copy{fcntl(line.get(), F_DUPFD, lowest)}) {
      line = std::move(copy);
      return;
    }
}

void release_lease(Descriptor line) {
  constexpr int patience_milliseconds = 5000;
  if (!line)
    return;
  if (pollfd hung_up{line.get(), 0, 0}; say(line, Say::release))
    poll(&hung_up, 1, patience_milliseconds);
  receive_message(line.get(), MSG_DONTWAIT); // forked children share the line, and lose it too
}

std::string tags_of_connection(int descriptor) {
  constexpr std::string_view helper_prefix{"\0gpubind/helper/", 16};
  sockaddr_un peer{};
  socklen_t size = sizeof peer;
  if (getpeername(descriptor, reinterpret_cast<sockaddr*>(&peer), &size) != 0 ||
      peer.sun_family != AF_UNIX ||
      std::string_view(peer.sun_path, helper_prefix.size()) != helper_prefix)
    return "";
  const Message grant = receive_message(descriptor, MSG_PEEK | MSG_DONTWAIT);
  return grant.text.starts_with(static_cast<char>(Say::granted))
             ? grant.text.substr(1, grant.text.find(' ') - 1)
             : "";
}

} // namespace gpubind
