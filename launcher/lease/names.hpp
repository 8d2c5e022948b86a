// The names by which the jobs of a node tell each other which GPUs they hold and wait for.
//
// They live in the abstract socket namespace. The kernel gives a name to one socket at a time,
// whoever its user, and frees it when the socket closes. No file is involved, so there is none to
// go stale, to be cleaned away or to be turned against another user.
//
//   gpubind/lease/GPU/            the gate: who has it, has the GPU
//   gpubind/lease/GPU/open/N      the gate's holder shares the GPU among N jobs
//   gpubind/lease/GPU/seat/K      one of those jobs
//   gpubind/lease/GPU/by/TAG      the job that holds the gate or a seat
//   gpubind/queue/GPU/TICKET.TAG  a job that waits
//   gpubind/job/TAG/...           the rest of an `LeaseEntry`
//
// Every version of gpubind must agree on the gate and the ticket. The first release knows no other
// name, and takes any that starts like the gate for a lease.
#pragma once

#include "common/modes.hpp"
#include "lease/tag.hpp"
#include "options/request.hpp"
#include "os/files.hpp"
#include "planner/job.hpp"

#include <sys/un.h>

namespace gpubind {

enum class LeaseState {
  waiting,
  stopped, // it waits, but lets others pass
  running,
  outlived, // the command has ended, and other processes of the job have not
};

constexpr std::string_view words_of(LeaseState /*unused*/) {
  return "waiting|stopped|running|outlived";
}

// One job, as others see it.
struct LeaseEntry {
  std::optional<JobTag> tag = {}; // nothing: a job of the first release, which tells little
  LeaseState state = LeaseState::running;
  std::optional<uid_t> user = {};
  pid_t pid = 0;
  time_t since = 0;
  size_t count = 0;
  int jobs_per_gpu = 1;
  std::string ticket = {};            // of a job that waits; the earlier sorts first
  std::vector<std::string> gpus = {}; // the keys of those that it holds or waits for

  [[nodiscard]] bool holds() const { return state >= LeaseState::running; }
};

// The holders, oldest first, then the queue in its order. The kernel's list may miss a name while
// others come and go, so this only guides a choice: the claims below decide.
std::vector<LeaseEntry> read_entries();

// What stands for the GPU in a name.
std::string key_of(const GrantedGpu& granted);

// A ticket for a job that begins to wait now, and the process that drew one.
std::string draw_ticket();
pid_t ticket_holder(std::string_view ticket);

// Names that are held for as long as the value lives.
using Claims = std::vector<Descriptor>;

// Takes the GPU for the job; empty if another was quicker. A shared GPU is taken only if fewer
// than `load` + 1 jobs have it.
Claims claim_gpu(const std::string& key, const LeaseEntry& job, int load);
Descriptor claim_place(const std::string& key, const LeaseEntry& job);
Descriptor publish(const LeaseEntry& job);

bool is_held_by(const std::string& key, JobTag tag);

// A socket and an address in the namespace, under `gpubind/`.
class SocketName {
public:
  explicit SocketName(std::string_view name);

  // Each is invalid if the name is taken, or if it is not.
  [[nodiscard]] Descriptor bind(int type) const;
  [[nodiscard]] Descriptor connect(int type) const;

private:
  sockaddr_un address_{};
  unsigned size_;
};

} // namespace gpubind
