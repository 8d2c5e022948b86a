// The names by which the jobs of a node tell each other which GPUs they hold and wait for.
//
// They live in the abstract socket namespace. The kernel gives a name to one socket at a time,
// whoever its user, and frees it when the socket closes. No file is involved, so there is none to
// go stale, to be cleaned away or to be turned against another user.
//
//   gpubind/lease/GPU/             the gate: who has it, has the GPU
//   gpubind/lease/GPU/open/N       the gate's holder shares the GPU among N jobs
//   gpubind/lease/GPU/seat/K       one of those jobs
//   gpubind/lease/GPU/seat/K/of/N  the N that this job has asked for
//   gpubind/lease/GPU/by/TAG       the job that holds the gate or a seat
//   gpubind/queue/GPU/TICKET.TAG   a job that waits
//   gpubind/waiter/TICKET          where the job behind it listens for its leaving
//   gpubind/job/TAG/...            the rest of a `LeaseEntry`
//   gpubind/helper/UID/JOB/N       where a job's ranks find their helper
//
// A job that asks for a lease inside another lease competes only with the others in there. So in
// its names, GPU is followed by `@` and the start of the outer lease's tag.
//
// Every version of gpubind must agree on these. The oldest know only the gate and the ticket, and
// take any name that starts like the gate for a lease.
#pragma once

#include "common/kernel.hpp"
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
  std::string tag = {}; // empty: a job of the oldest version, which tells little
  LeaseState state = LeaseState::running;
  std::optional<uid_t> user = {};
  pid_t pid = 0; // 0: not known, or in another PID namespace
  time_t since = 0;
  size_t count = 0;
  int jobs_per_gpu = 1;
  std::string ticket = {};            // of a job that waits; the earlier sorts first
  std::vector<std::string> gpus = {}; // the keys of those that it holds or waits for

  [[nodiscard]] bool holds() const { return state >= LeaseState::running; }
};

// The holders, oldest first, then the queue in its order. The kernel's list may miss a name while
// others come and go, and takes long to read, so the claims below do not go by it.
std::vector<LeaseEntry> read_entries();

// A job knows its lease by a list of tags with dots between them: those of the leases that it lies
// within, from the outside in, and then its own. `outer` is empty for a lease from the whole node.
std::string inner_tags(std::string_view outer, std::string_view tag);
std::string_view outer_tags(std::string_view tags);
std::string_view own_tag(std::string_view tags);

// What stands for the GPU in a name, among the jobs inside the lease `outer`.
std::string key_of(const GrantedGpu& granted, std::string_view outer = {});

// The name that exists for as long as this lease has the GPU, without `gpubind/`.
std::string holder_name(const GrantedGpu& granted, std::string_view tags);

// Whether any job holds or waits for a lease inside the one with this tag.
bool has_inner_leases(std::string_view tag);

// Calls `visit` with what follows `gpubind/PREFIX` in each name of that list.
void for_each_name(std::string_view prefix, const std::function<void(std::string_view)>& visit);

// A new name for a job.
std::string new_tag();

// A ticket for a job that began to wait at `time`, and the process that drew one.
std::string draw_ticket(int64_t time = now());
pid_t ticket_holder(std::string_view ticket);

// Names that are held for as long as the value lives.
using Claims = std::vector<Descriptor>;

// Takes the GPU for the job; empty if another was quicker. A shared GPU is taken only if fewer
// than `load` + 1 jobs have it.
Claims claim_gpu(const std::string& key, const LeaseEntry& job, int load);
Descriptor claim_place(const std::string& key, const LeaseEntry& job);
Descriptor publish(const LeaseEntry& job);

// How many jobs have the GPU, to one that lets `jobs_per_gpu` share it. That number means "full".
int load_of(const std::string& key, int jobs_per_gpu);

bool is_held_by(const std::string& key, std::string_view tag);
bool is_claimed(std::string_view name);

// Copies of those of an earlier lease's claims that give `job` the GPU; empty if they do not.
Claims take_over(const Claims& earlier, const std::string& key, const LeaseEntry& job);

// A socket and an address in the namespace, under `gpubind/`.
class SocketName {
public:
  explicit SocketName(std::string_view name);

  // Each is invalid if the name is taken, or if it is not.
  [[nodiscard]] Descriptor bind(int type) const;
  [[nodiscard]] Descriptor connect(int type) const;

  // Whether a datagram socket has the name.
  [[nodiscard]] bool exists() const;

private:
  sockaddr_un address_{};
  unsigned size_;
};

} // namespace gpubind
