#include "lease/connection.hpp"

#include "common/kernel.hpp"
#include "lease/names.hpp"
#include "planner/text.hpp"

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
  if (Descriptor copy{copy_for_program(connection.get())})
    connection = std::move(copy);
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
