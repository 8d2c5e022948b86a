#include "lease/job_lease.hpp"

#include "lease/client.hpp"
#include "machine/drivers.hpp"
#include "os/process.hpp"
#include "planner/plan.hpp"
#include "planner/team.hpp"

#include <numeric>
#include <thread>

namespace gpubind {
namespace {

// The ranks that lease together: all of the node's, or those that were given the same GPUs.
struct Party {
  size_t ranks = 1;      // 0: not known
  size_t with_gpus = 1;  // at the least, if `ranks` is not known
  bool whole_job = true; // false: other ranks lease from lists of their own
};

Party party_of(const Job& job, const Request& request, const Claimant& claimant) {
  if (!job.rank)
    return {};
  std::vector<LocalRank> ranks = team_of(job).ranks;
  const bool whole_job = ranks.empty();
  const int own = static_cast<int>(*job.rank);
  for (int rank = 0; whole_job && rank < std::max(job.size, own + 1); ++rank)
    ranks.push_back(LocalRank{rank});
  // A lone LOCAL_RANK=0 with no job launcher above it was left by a shell or an image.
  const bool known = job.size > 0 || !whole_job || (own == 0 && claimant.launcher == 0);
  const auto has_gpus = [&](LocalRank rank) {
    return !request.cpu_only_ranks.has(static_cast<int>(rank));
  };
  return {known ? ranks.size() : 0, static_cast<size_t>(std::ranges::count_if(ranks, has_gpus)),
          whole_job};
}

// Cuts the candidates down to the lease that this process runs under; false if there is none.
// The tag counts for more than the environment, which a daemon keeps after its job's lease has
// ended and which `env -i` drops. A scheduler's daemon passes on the environment alone.
bool keep_inherited(std::vector<GrantedGpu>& candidates, const Claimant& claimant) {
  const std::optional<JobTag> tag = tag_of(claimant.process);
  if (!tag)
    return claimant.inherits;
  std::vector<GrantedGpu> held = candidates;
  std::erase_if(held, [&](const GrantedGpu& gpu) { return !is_held_by(key_of(gpu), *tag); });
  if (held.empty() && std::ranges::count(read_entries(), tag, &LeaseEntry::tag) > 0)
    fail("--gpus free: this job has a lease already, on GPUs that this process does not see; ",
         "leave the visible list as gpubind set it");
  if (held.empty())
    return false;
  candidates = std::move(held);
  return true;
}

std::vector<GrantedGpu> without_auxiliary(std::vector<GrantedGpu> gpus) {
  const auto is_auxiliary = [](const GrantedGpu& g) {
    return g.gpu != nullptr && g.gpu->auxiliary;
  };
  if (!std::ranges::all_of(gpus, is_auxiliary))
    std::erase_if(gpus, is_auxiliary);
  return gpus;
}

// The same for all the ranks of a party, and for no others.
uint64_t meeting_of(const Order& order, const Claimant& claimant) {
  return fingerprint(cat(claimant.launcher, "/", start_time(claimant.launcher), "/", order.ranks,
                         "/", order.wanted.count, "/", join(order.wanted.candidates, ",", key_of)),
                     claimant.job);
}

Lease foresee(Order order, bool takes_all) {
  const auto start = std::chrono::steady_clock::now();
  Attempt attempt = foresee_lease(order.wanted);
  while (attempt.closing && attempt.worth_repeating(std::chrono::steady_clock::now() - start)) {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    attempt = foresee_lease(order.wanted);
  }
  if (takes_all && attempt.idle > order.wanted.count) {
    order.wanted.count = attempt.idle;
    attempt = foresee_lease(order.wanted);
  }
  if (attempt.chosen.empty())
    fail(describe_shortage(order, attempt));
  return {attempt.chosen, attempt.nvml_problem};
}

Lease take(const Job& job, const Request& request, const Claimant& claimant, const Party& party,
           const Wanted& wanted) {
  const Order order{.wanted = wanted,
                    // Such a party would wait while the job's other ranks hold GPUs.
                    .wait = request.wait && party.whole_job,
                    .cure = party.whole_job
                                ? "add --wait to queue"
                                : "ranks with visible lists of their own cannot queue, so put "
                                  "`gpubind --gpus free:N --wait` in front of the job launcher",
                    .grace = std::chrono::seconds(request.lease_grace),
                    .ranks = party.ranks,
                    .launcher = job.rank ? claimant.launcher : 0};
  // `plan` with no number of ranks shows one on each idle GPU.
  if (claimant.pretends)
    return foresee(order,
                   job.rank && job.size == 0 && job.launcher == "none" && request.free_count == 0);
  if (!job.rank)
    return ask_keeper(order, std::nullopt, 0, claimant.process);
  return ask_keeper(order, meeting_of(order, claimant), static_cast<int>(*job.rank),
                    claimant.process);
}

void confine(Job& job, std::vector<GrantedGpu> leased, bool inherited) {
  // The node's other GPUs are for other jobs, and so are the cores next to them.
  const GpuList before = job.gpus.devices();
  if (job.dealt_gpus.empty()) {
    job.dealt_gpus = inherited && !job.gpus.listed ? job.gpus.reachable : before;
    std::erase(job.dealt_gpus, nullptr);
  }
  job.gpus.unenforced = job.gpus.unenforced || leased.size() < before.size();
  job.gpus.allowed = std::move(leased);
  for (Task& task : job.tasks)
    if (task.gpus == before)
      task.gpus = job.gpus.devices();
  job.remarks.add(Severity::reason, Code{"leased"}, "leased GPU ",
                  join(job.gpus.allowed, ",", identify));
}

} // namespace

bool lease_gpus(Job& job, const Request& request, const Machine& machine,
                const Claimant& claimant) {
  Wanted wanted{&machine, job.gpus.allowed, 0, request.jobs_per_gpu};
  const bool inherited = keep_inherited(wanted.candidates, claimant);
  // The ranks know how many they are. With no GPU here, they will run on other nodes.
  if (claimant.starts_ranks && !inherited) {
    if (claimant.through_scheduler || wanted.candidates.empty())
      return false;
    if (request.free_count == 0 && job.rank && job.size > 1 && team_of(job).ranks.empty())
      fail("--gpus free cannot tell how many ranks these ", job.size,
           " job launchers start; say how many GPUs they need in all, with --gpus free:N");
    if (request.free_count == 0)
      return false;
  }

  const Party party = party_of(job, request, claimant);
  const size_t needed = party.with_gpus * std::max(1, request.gpus_per_rank);
  wanted.count = request.free_count > 0 ? request.free_count : needed;
  if (inherited && wanted.count > wanted.candidates.size())
    fail("the job has leased ", count_of(wanted.candidates.size(), "GPU"), ", but needs ",
         party.ranks == 0 && request.free_count == 0 ? "at least " : "", wanted.count,
         "; give the first gpubind --gpus free:N, with N the number of GPUs");
  if (inherited && request.free_count == 0)
    wanted.count = wanted.candidates.size();
  if (!inherited) {
    wanted.candidates = without_auxiliary(wanted.candidates);
    if (party.ranks == 0 && request.free_count == 0)
      fail("--gpus free cannot tell how many ranks ", job.launcher,
           " starts here; say how many GPUs the job needs, with --gpus free:N");
    if (wanted.count > wanted.candidates.size())
      fail("--gpus free needs ", count_of(wanted.count, "GPU"), ", but the job may use only ",
           wanted.candidates.size(), "; ",
           party.with_gpus > 1 && request.free_count == 0 && !wanted.candidates.empty()
               ? "start fewer ranks, or let them share with --gpus free:N"
               : "ask for fewer, or run `gpubind doctor`");
  }
  if (wanted.count == 0)
    return false;

  Machine linked;
  if (wanted.count > 1 && wanted.count < wanted.candidates.size()) {
    linked = machine;
    load_links(linked, claimant.root);
    wanted.machine = &linked;
  }
  std::vector<size_t> all(wanted.candidates.size());
  std::iota(all.begin(), all.end(), 0);
  const Lease lease =
      inherited ? Lease{choose_best(wanted, all), ""} : take(job, request, claimant, party, wanted);
  if (!lease.nvml_problem.empty())
    job.remarks.add(Severity::note, Code{"leases-only"},
                    "only gpubind's own leases tell which GPUs are idle: ", lease.nvml_problem);
  std::vector<GrantedGpu> leased;
  for (const size_t at : lease.chosen)
    leased.push_back(wanted.candidates.at(at));
  confine(job, std::move(leased), inherited);
  return true;
}

} // namespace gpubind
