#include "gpu/request.hpp"

#include "common/kernel.hpp"
#include "process/state.hpp"

#include <atomic>
#include <cerrno>
#include <sys/socket.h>
#include <sys/un.h>

namespace gpubind {
namespace {

// Connects or binds a socket to one of the names in launcher/lease/names.hpp, and closes it again.
// Returns the error, or 0.
template <class Call, class... Parts>
int try_name(Call call, int type, const Parts&... parts) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  Writer name({address.sun_path + 1, sizeof address.sun_path - 1});
  ((name << "gpubind/") << ... << parts);
  const auto size =
      static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.text().size());
  const int handle = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);
  if (handle < 0)
    return errno;
  const int error = call(handle, reinterpret_cast<sockaddr*>(&address), size) == 0 ? 0 : errno;
  close(handle);
  return error;
}

// A container with a network of its own cannot see the names.
bool has_lease_ended(const Record& record) {
  return !record.lease.empty() && try_name(connect, SOCK_DGRAM, record.lease) == ECONNREFUSED &&
         record.lease_network == network_namespace();
}

bool is_leased_by_any_job(std::string_view pci) {
  return try_name(bind, SOCK_STREAM, "lease/", pci, "-0/") == EADDRINUSE;
}

void check_lease(const Record& record, std::string_view pci) {
  constexpr std::string_view ended =
      "the lease of this process has ended, because the process only slept after the job's command "
      "was over";
  constexpr std::string_view cure =
      "; raise --lease-grace, or have the command wait for what it starts";
  static constinit std::atomic<bool> warned;
  if (!has_lease_ended(record))
    return;
  if (is_leased_by_any_job(pci))
    refuse(ended, ". GPU ", pci, " is leased to another job now", cure);
  if (!warned.exchange(true))
    warn_or_stop(ended, ". It now opens GPU ", pci, " with no lease", cure);
}

} // namespace

bool is_requested(const Record& record, std::string_view pci) {
  // A GPU that the launcher did not see proves nothing.
  return record.requested.empty() || has_field(record.requested, pci) ||
         !find_gpu(record.near, pci);
}

void check_request(const Record& record, std::string_view pci) {
  const int saved_errno = errno;
  if (!is_requested(record, pci))
    refuse("this process was about to open GPU ", pci, ", but ",
           record.lease.empty() ? "--gpus names only " : "its lease is for ", record.requested,
           "; leave CUDA_VISIBLE_DEVICES as gpubind has set it");
  check_lease(record, pci);
  errno = saved_errno;
}

void warn_of_missing_lease(const Record& record, std::string_view pci) {
  if (record.lacks_lease)
    warn_or_stop(
        "this process has opened GPU ", pci, " with no lease, since --gpus free was left ",
        "to a scheduler's ranks and it is not one; start it with `gpubind --gpus free --`");
}

} // namespace gpubind
