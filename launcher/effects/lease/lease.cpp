#include "effects/lease/lease.hpp"

#include "sources/machine/nvml.hpp"
#include "system/child.hpp"
#include "system/process.hpp"

#include <csignal>
#include <cstring>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <thread>

namespace gpubind {
namespace {

using namespace std::chrono_literals;

// Every version of gpubind on a node must use the same names.
std::string name_for(std::string_view kind, const GrantedGpu& granted) {
  const Gpu* gpu = granted.gpu;
  const bool by_name = gpu == nullptr || gpu->mig;
  return cat("gpubind/", kind, "/",
             by_name ? granted.name.substr(0, 48) : cat(gpu->pci.address, "-", gpu->partition),
             "/");
}

// Invalid if the name is taken.
Descriptor claim(const std::string& name) {
  Descriptor handle(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_un address{AF_UNIX, {}};
  const size_t length = name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
  if (handle && bind(handle.get(), reinterpret_cast<sockaddr*>(&address), size) == 0)
    return handle;
  if (errno != EADDRINUSE)
    fail("cannot take a GPU lease: ", std::strerror(errno), "; name GPUs with --gpus LIST");
  return Descriptor();
}

std::string claimed_names() {
  return read_attribute("/proc/net/unix", 64 * mebibyte);
}

// Tickets are of one width and rise with time, so the earlier sorts first.
bool has_earlier_ticket(std::string_view names, const GrantedGpu& gpu, std::string_view ticket) {
  const std::string queue = "@" + name_for("queue", gpu);
  for (size_t at = names.find(queue); at != std::string_view::npos; at = names.find(queue, at + 1))
    if (names.substr(at + queue.size(), ticket.size()) < ticket)
      return true;
  return false;
}

// Programs that gpubind did not start hold no lease, so NVML is asked as well. It tells by card,
// which says nothing of one MIG instance.
void drop_busy(std::vector<GrantedGpu>& gpus, const Machine& machine, Remarks& remarks) {
  if (gpus.empty())
    return;
  const GpuUsers found = nvml_users(machine);
  if (!found.problem.empty())
    remarks.add(Severity::note, Code{"leases-only"},
                "only gpubind's own leases tell which GPUs are idle: ", found.problem);
  std::erase_if(gpus, [&](const GrantedGpu& granted) {
    return granted.gpu != nullptr && !granted.gpu->mig &&
           std::ranges::count(found.users, granted.gpu->pci.address, &GpuUser::gpu) > 0;
  });
}

std::vector<GrantedGpu> unleased(std::vector<GrantedGpu> gpus, std::string_view names) {
  std::erase_if(gpus,
                [&](const GrantedGpu& gpu) { return contains(names, name_for("lease", gpu)); });
  return gpus;
}

std::optional<Lease> try_lease(const Machine& machine, const std::vector<GrantedGpu>& candidates,
                               size_t count, std::string_view ticket, Remarks& remarks) {
  const std::string names = claimed_names();
  std::vector<GrantedGpu> open = unleased(candidates, names);
  std::erase_if(open,
                [&](const GrantedGpu& gpu) { return has_earlier_ticket(names, gpu, ticket); });
  drop_busy(open, machine, remarks);
  Lease lease;
  for (const GrantedGpu& gpu : open) {
    if (Descriptor handle = claim(name_for("lease", gpu))) {
      lease.gpus.push_back(gpu);
      lease.sockets.push_back(std::move(handle));
    }
    if (lease.gpus.size() == count)
      return lease;
  }
  return std::nullopt;
}

[[noreturn]] void keep(pid_t holder, const Descriptor& holder_handle, const Lease& lease) {
  setsid();
  prctl(PR_SET_NAME, "gpubind-lease");
  // A signal to the whole job must not end the lease before the program has cleaned up.
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, nullptr);
  std::vector<int> kept{holder_handle.get()};
  for (const Descriptor& handle : lease.sockets)
    kept.push_back(handle.get());
  detach_descriptors(kept);
  pollfd ended{holder_handle.get(), POLLIN, 0};
  while (holder_handle && poll(&ended, 1, -1) < 0) {
  }
  // Linux before 5.3 has no pidfd.
  for (auto p = read_process(holder); !holder_handle && p && !p->ended; p = read_process(holder))
    std::this_thread::sleep_for(50ms);
  _exit(0);
}

} // namespace

std::vector<GrantedGpu> idle_gpus(const Machine& machine, const std::vector<GrantedGpu>& candidates,
                                  Remarks& remarks) {
  std::vector<GrantedGpu> idle = unleased(candidates, claimed_names());
  drop_busy(idle, machine, remarks);
  return idle;
}

Lease take_lease(const Machine& machine, const std::vector<GrantedGpu>& candidates, size_t count,
                 bool wait, Remarks& remarks) {
  if (count > candidates.size())
    fail("--gpus free needs ", count_of(count, "GPU"), ", but the job may use only ",
         candidates.size(), "; ask for fewer, or run `gpubind doctor`");
  const auto start = std::chrono::steady_clock::now();
  const std::string ticket = cat(to_hex(start.time_since_epoch().count(), 16), to_hex(getpid(), 8));
  std::vector<Descriptor> places;
  while (true) {
    Remarks latest;
    if (auto lease = try_lease(machine, candidates, count, ticket, latest)) {
      remarks.add_all(latest);
      return std::move(*lease);
    }
    // The lease of a process that has just ended takes a moment to be released.
    if (!wait && std::chrono::steady_clock::now() - start > 200ms)
      fail("--gpus free: ", count == 1 ? "none" : cat("fewer than ", count), " of the ",
           count_of(candidates.size(), "GPU"), " here ", count == 1 ? "is" : "are",
           " idle; add --wait to queue");
    if (wait && places.empty()) {
      for (const GrantedGpu& gpu : candidates)
        places.push_back(claim(name_for("queue", gpu) + ticket));
      write_message(-1, "", "waiting for an idle GPU");
    }
    // Starting NVML over and over is not free, so a long wait asks less often.
    std::this_thread::sleep_for(std::chrono::steady_clock::now() - start < 60s ? 50ms : 1000ms);
  }
}

void keep_lease_for(pid_t holder, const Lease& lease) {
  const Descriptor holder_handle(static_cast<int>(syscall(SYS_pidfd_open, holder, 0)));
  // Forked twice, so that the program finds no child that it did not start.
  const pid_t middle = fork();
  if (middle == 0) {
    const pid_t keeper = fork();
    if (keeper == 0)
      keep(holder, holder_handle, lease);
    _exit(keeper < 0 ? 1 : 0);
  }
  int status = 0;
  while (middle > 0 && waitpid(middle, &status, 0) < 0 && errno == EINTR) {
  }
  if (middle < 0 || status != 0)
    fail("cannot start the process that holds the GPU lease; raise the limit on processes");
}

} // namespace gpubind
