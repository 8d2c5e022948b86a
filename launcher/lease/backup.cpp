#include "lease/backup.hpp"

#include <sys/resource.h>

namespace gpubind {
namespace {

// Calls `send` under a lower limit on open files, and returns its result.
//
// The kernel counts the descriptors in all of a user's unread messages. Once the count exceeds a
// process's limit on open files, that process can send no more descriptors. Many leases could thus
// break the user's other programs. With a limit of 256, a quarter of the usual one, the kernel
// refuses a backup long before that happens. The helper alone then holds the lease.
bool send_under_low_limit(const std::function<bool()>& send) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  const rlimit few{std::min<rlim_t>(256, files.rlim_cur), files.rlim_max};
  setrlimit(RLIMIT_NOFILE, &few);
  const bool sent = send();
  setrlimit(RLIMIT_NOFILE, &files);
  return sent;
}

} // namespace

void LeaseBackup::save(const std::vector<int>& sockets) {
  if (!receiving_end_)
    std::tie(receiving_end_, sending_end_) = socket_pair();
  const auto send = [&] { return send_message(sending_end_.get(), "names", sockets); };
  if (!has_sockets_) {
    has_sockets_ = send_under_low_limit(send);
    return;
  }
  // Send the new message before reading the old one, so that the backup is never empty. This does
  // not raise the kernel's count for long, so it needs no lower limit.
  if (send())
    receive_message(receiving_end_.get(), MSG_DONTWAIT);
}

void LeaseBackup::send_grant(const Descriptor& connection, std::string_view grant) const {
  const auto send_with_backup = [&] {
    return send_lease_message(connection, LeaseMessage::granted, grant, {receiving_end_.get()});
  };
  if (!has_sockets_ || !send_under_low_limit(send_with_backup))
    send_lease_message(connection, LeaseMessage::granted, grant);
}

void LeaseBackup::clear() {
  while (!receive_message(receiving_end_.get(), MSG_DONTWAIT).text.empty()) {
  }
  has_sockets_ = false;
}

HeldNames copy_names_from_backup(const Descriptor& backup) {
  return receive_message(backup.get(), MSG_PEEK | MSG_DONTWAIT).descriptors;
}

} // namespace gpubind
