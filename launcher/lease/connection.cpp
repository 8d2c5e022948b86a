#include "lease/connection.hpp"

#include "lease/names.hpp"
#include "planner/text.hpp"

#include <fcntl.h>
#include <poll.h>

namespace gpubind {

bool send_lease_message(const Descriptor& connection, LeaseMessage kind, std::string_view text,
                        const std::vector<int>& descriptors) {
  return send_message(connection.get(), cat(static_cast<char>(kind), text), descriptors);
}

void keep_lease(Descriptor& connection) {
  if (!connection)
    return;
  send_lease_message(connection, LeaseMessage::keep);
  // Shell scripts use low descriptors for their own files, as in `exec 9>lock`, which would close
  // the connection. So take a high number, or at least 10 if the limit on open files is low.
  for (const int lowest : {700, 10})
    if (Descriptor copy{fcntl(connection.get(), F_DUPFD, lowest)}) {
      connection = std::move(copy);
      return;
    }
}

void release_lease(Descriptor connection) {
  constexpr int timeout_milliseconds = 5000;
  if (!connection)
    return;
  // The helper closes its end once it has acted on the message.
  if (pollfd hung_up{connection.get(), 0, 0}; send_lease_message(connection, LeaseMessage::release))
    poll(&hung_up, 1, timeout_milliseconds);
  // Forked children share the connection. Reading the grant takes the lease away from them too.
  receive_message(connection.get(), MSG_DONTWAIT);
}

std::string tags_of_connection(int descriptor) {
  if (!name_of_peer(descriptor).starts_with(helper_listener_prefix))
    return "";
  const Message grant = receive_message(descriptor, MSG_PEEK | MSG_DONTWAIT);
  return grant.text.starts_with(static_cast<char>(LeaseMessage::granted))
             ? grant.text.substr(1, grant.text.find(' ') - 1)
             : "";
}

} // namespace gpubind
