#include "gpu/request.hpp"

#include "common/kernel.hpp"
#include "common/lease_address.hpp"
#include "process/state.hpp"

#include <atomic>
#include <cerrno>
#include <unistd.h>

namespace gpubind {
namespace {

// Whether the job's lease is known to have ended. `record.lease` is a socket name that exists for
// as long as the lease does. A container with a network namespace of its own cannot see any of the
// names, so there a missing name proves nothing.
bool has_lease_ended(const Record& record) {
  if (record.lease.empty())
    return false;
  const int probe = socket(AF_UNIX, marker_socket_type | SOCK_CLOEXEC, 0);
  if (probe < 0)
    return false;
  const bool is_missing = !SocketAddress(record.lease).connect(probe) && errno == ECONNREFUSED;
  close(probe);
  return is_missing && record.lease_network == network_namespace();
}

// The only way to test a GPU's lock is to take it for a moment.
bool is_leased_by_any_job(std::string_view pci) {
  const int probe = socket(AF_UNIX, gpu_lock_type | SOCK_CLOEXEC, 0);
  if (probe < 0)
    return false;
  const bool is_locked =
      !gpu_lock_address(GpuKey(pci, 0).text()).bind(probe) && errno == EADDRINUSE;
  close(probe);
  return is_locked;
}

// A process that outlives its job's command loses the lease if it only sleeps. It may wake up later
// and open the GPU all the same.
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
  // `record.near` lists the GPUs that the gpubind command saw. The shim cannot judge a GPU that is
  // not in that list, and so allows it.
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
