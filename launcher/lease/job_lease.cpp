#include "lease/job_lease.hpp"

#include "lease/gpu_users.hpp"
#include "lease/queue.hpp"
#include "os/process.hpp"
#include "planner/plan.hpp"
#include "planner/team.hpp"

#include <numeric>
#include <sys/resource.h>

namespace gpubind {
namespace {

// The ranks that take one lease together. Usually these are all the job's ranks on this node. If
// the ranks were given different visible lists, each set of ranks with the same GPUs is a group.
struct RankGroup {
  size_t ranks = 1;         // 0 if the number is not known
  size_t with_gpus = 1;     // how many of them need GPUs; a lower bound if `ranks` is not known
  bool is_whole_job = true; // false if other ranks of the job lease from lists of their own
};

RankGroup find_rank_group(const Job& job, const Request& request,
                          const LeaseRequest& lease_request) {
  if (!job.rank || lease_request.alone)
    return {};
  std::vector<LocalRank> ranks = team_of(job).ranks;
  const bool is_whole_job = ranks.empty();
  const int own = static_cast<int>(*job.rank);
  for (int rank = 0; is_whole_job && rank < std::max(job.size, own + 1); ++rank)
    ranks.push_back(LocalRank{rank});
  // LOCAL_RANK=0 with no job launcher above the process is a stale variable from a shell or from a
  // container image. Such a process is a job of one rank.
  const bool is_size_known =
      job.size > 0 || !is_whole_job || (own == 0 && lease_request.launcher == 0);
  const auto has_gpus = [&](LocalRank rank) {
    return !request.cpu_only_ranks.has(static_cast<int>(rank));
  };
  return {is_size_known ? ranks.size() : 0,
          static_cast<size_t>(std::ranges::count_if(ranks, has_gpus)), is_whole_job};
}

// Returns how many ranks that need GPUs a job launcher will start on this node. If its command line
// does not tell, assume one. Should more ranks start, they stop and ask the user for free:N.
size_t count_launched_gpu_ranks(const LeaseRequest& launcher, const Request& request, size_t gpus) {
  const int ranks = launcher.launched_ranks.value_or(1);
  if (ranks == 0)
    return std::max<size_t>(1, gpus / std::max(1, request.gpus_per_rank));
  return std::max<size_t>(
      1, ranks - std::ranges::count_if(request.cpu_only_ranks, [&](int r) { return r < ranks; }));
}

// Returns the tags of the leases that this process may be running under, the innermost lease first.
// Some of them may have ended, since a leftover of an old job still passes on what it inherited.
//
// Normally GPUBIND_JOB has the tags. `env -i` drops that variable, but keeps the inherited
// connection to the helper. Python's subprocess can drop both, and then only the variables of an
// ancestor show the lease.
std::vector<std::string> find_inherited_tags(const LeaseRequest& lease_request) {
  if (!lease_request.inherited.empty())
    return {lease_request.inherited};
  std::vector<std::string> tags;
  for (const std::string& name : list_directory("/proc/self/fd"))
    if (const int number = parse_number(name).value_or(-1); number != lease_request.replaced)
      tags.push_back(tags_of_connection(number));
  for (pid_t pid = read_process(lease_request.process).parent; pid > 1;
       pid = read_process(pid).parent)
    tags.push_back(lease_tags_of(pid));
  std::erase(tags, "");
  std::ranges::stable_sort(tags, std::greater(), &std::string::size);
  return tags;
}

// Narrows the candidates to the GPUs of the lease with these tags. Returns false, and changes
// nothing, if that lease has ended or was taken on another node.
bool narrow_to_lease(std::vector<GrantedGpu>& candidates, std::string_view tags) {
  std::vector<GrantedGpu> held = candidates;
  std::erase_if(held, [&](const GrantedGpu& gpu) { return !name_exists(holder_name(gpu, tags)); });
  if (held.empty() && std::ranges::count(read_entries(), own_tag(tags), &LeaseEntry::tag) > 0)
    fail("--gpus free: this job has a lease already, on GPUs that this process does not see; ",
         "leave the visible list as gpubind set it");
  if (held.empty())
    return false;
  candidates = std::move(held);
  return true;
}

// Finds the innermost lease that the process runs under and that has not ended, and narrows
// `demand` to its GPUs. Returns true if the process has only inherited --gpus free along with that
// lease, and so shares the lease. Otherwise the process needs a lease of its own.
bool enter_outer_lease(GpuDemand& demand, const LeaseRequest& lease_request) {
  for (const std::string& tags : find_inherited_tags(lease_request))
    for (std::string_view outer = tags; !outer.empty(); outer = outer_tags(outer))
      if (narrow_to_lease(demand.candidates, outer)) {
        demand.outer = outer;
        return outer == tags && !lease_request.is_new_request;
      }
  return false;
}

// Fails if the helper could run out of descriptors. It needs up to three for each rank, five for
// each leased GPU, and two for each GPU that it queues for. If it ran out, it would drop some of
// the ranks, and those would then queue behind their own job.
void check_helper_open_files(const HelperRequest& helper_request, const Job& job) {
  const GpuDemand& demand = helper_request.demand;
  const size_t ranks =
      helper_request.ranks > 0 ? helper_request.ranks : static_cast<size_t>(*job.rank) + 1;
  const size_t needed = 3 * ranks + 5 * demand.count + 2 * demand.candidates.size() + 12;
  if (rlimit files{}; ranks > 1 && getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_max < needed)
    fail("--gpus free needs ", needed, " open files for ", ranks, " ranks, and the limit is ",
         files.rlim_max, "; raise `ulimit -n`, or put gpubind in front of the job launcher");
}

// Removes the auxiliary GPUs (see `Gpu::auxiliary`), unless there are no others.
std::vector<GrantedGpu> without_auxiliary(std::vector<GrantedGpu> gpus) {
  const auto is_auxiliary = [](const GrantedGpu& g) {
    return g.gpu != nullptr && g.gpu->auxiliary;
  };
  if (!std::ranges::all_of(gpus, is_auxiliary))
    std::erase_if(gpus, is_auxiliary);
  return gpus;
}

// Returns a number that all the ranks of one group compute alike, so they meet at the same helper.
uint64_t rank_group_id(const HelperRequest& helper_request, const LeaseRequest& lease_request) {
  const pid_t launcher = lease_request.launcher;
  const GpuDemand& demand = helper_request.demand;
  return fingerprint(cat(launcher, "/", read_process(launcher).start_time, "/",
                         helper_request.ranks, "/", demand.count, "/", join(demand.keys(), ",")),
                     lease_request.job);
}

// For `plan` and --dry-run: returns the GPUs that a real run would get now, and takes nothing. With
// `all_idle` it returns every idle GPU.
Lease pretend_to_lease(const HelperRequest& helper_request, bool all_idle) {
  const GpuDemand& demand = helper_request.demand;
  const int64_t start = now();
  const auto preview = [&] { return preview_lease(demand, find_promised(demand, new_ticket())); };
  LeaseAttempt attempt = preview();
  while (attempt.chosen.empty() && is_worth_retrying(demand, now() - start)) {
    usleep(50'000);
    attempt = preview();
  }
  if (attempt.chosen.empty())
    fail(describe_shortage(demand, attempt), "; ", helper_request.cure);
  return {.chosen = all_idle ? attempt.idle : attempt.chosen, .nvml_problem = attempt.nvml_problem};
}

Lease take_new_lease(const Job& job, const Request& request, const LeaseRequest& lease_request,
                     const RankGroup& group, const GpuDemand& demand) {
  const bool is_with_other_ranks = job.rank && !lease_request.alone;
  const HelperRequest helper_request{
      .demand = demand,
      // A group that is only part of its job must not queue. The job's other ranks would hold their
      // GPUs in the meantime, and two such jobs could wait for each other for ever.
      .wait = (request.wait || request.wait_timeout > 0) && group.is_whole_job,
      .wait_timeout = request.wait_timeout,
      .grace = request.lease_grace,
      .ranks = group.ranks,
      .launcher = is_with_other_ranks ? lease_request.launcher : 0,
      .asked_at = lease_request.asked_at,
      .cure = group.is_whole_job ? "add --wait to queue"
                                 : "ranks with visible lists of their own cannot queue, so put "
                                   "`gpubind --gpus free:N --wait` in front of the job launcher"};
  if (lease_request.is_dry_run) {
    // If `plan` is given no number of ranks, it shows one rank on each idle GPU.
    const bool all_idle =
        job.rank && job.size == 0 && job.launcher == "none" && request.free_count == 0;
    return pretend_to_lease(helper_request, all_idle);
  }
  if (!is_with_other_ranks)
    return ask_helper(helper_request, std::nullopt, 0, lease_request);
  check_helper_open_files(helper_request, job);
  return ask_helper(helper_request, rank_group_id(helper_request, lease_request),
                    static_cast<int>(*job.rank), lease_request);
}

void narrow_job_to_gpus(Job& job, std::vector<GrantedGpu> leased, bool is_in_outer_lease) {
  // The node's other GPUs are for other jobs, and so are the cores next to them. So the planner
  // must still divide the cores among all the GPUs, and not only among the leased ones.
  const GpuList before = job.gpus.devices();
  if (job.dealt_gpus.empty()) {
    job.dealt_gpus = is_in_outer_lease && !job.gpus.listed ? job.gpus.reachable : before;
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

Lease lease_gpus(Job& job, const Request& request, const Machine& machine,
                 const LeaseRequest& lease_request) {
  GpuDemand demand{&machine, job.gpus.allowed, 0, request.jobs_per_gpu};
  const bool inherited = enter_outer_lease(demand, lease_request);
  if (demand.outer.empty())
    demand.candidates = without_auxiliary(demand.candidates);
  RankGroup group = find_rank_group(job, request, lease_request);
  if (lease_request.starts_ranks && !inherited) {
    // Ranks that get their GPUs from a scheduler, or that run on other nodes, lease for themselves.
    if (lease_request.through_scheduler || demand.candidates.empty())
      return {};
    if (request.free_count == 0 && job.rank && job.size > 1 && team_of(job).ranks.empty())
      fail("--gpus free cannot tell how many ranks these ", job.size,
           " job launchers start; say how many GPUs they need in all, with --gpus free:N");
    group.with_gpus *= count_launched_gpu_ranks(lease_request, request, demand.candidates.size());
  }

  const size_t needed = group.with_gpus * std::max(1, request.gpus_per_rank);
  demand.count = request.free_count > 0 ? request.free_count : needed;
  if (!demand.outer.empty() && demand.count > demand.candidates.size())
    fail("the job has leased ", count_of(demand.candidates.size(), "GPU"), ", but needs ",
         group.ranks == 0 && request.free_count == 0 ? "at least " : "", demand.count,
         "; give --gpus free:N to the gpubind that took the lease, with N the number of GPUs");
  if (inherited && request.free_count == 0)
    demand.count = demand.candidates.size();
  if (!inherited && group.ranks == 0 && request.free_count == 0)
    fail("--gpus free cannot tell how many ranks ", job.launcher,
         " starts here; say how many GPUs the job needs, with --gpus free:N");
  if (demand.count > demand.candidates.size())
    fail("--gpus free needs ", count_of(demand.count, "GPU"), ", but the job may use only ",
         demand.candidates.size(), "; ",
         group.with_gpus > 1 && request.free_count == 0 && !demand.candidates.empty()
             ? "start fewer ranks, or let them share with --gpus free:N"
             : "ask for fewer, or run `gpubind doctor`");
  if (demand.count == 0)
    return {};

  // The links between GPUs are slow to load, and matter only when several of many are chosen.
  if (demand.count > 1 && demand.count < demand.candidates.size())
    lease_request.load_links();
  std::vector<size_t> all(demand.candidates.size());
  std::iota(all.begin(), all.end(), 0);
  Lease lease = inherited ? Lease{demand.outer, choose_best(demand, all)}
                          : take_new_lease(job, request, lease_request, group, demand);
  if (!lease.nvml_problem.empty())
    job.remarks.add(Severity::note, Code{"leases-only"},
                    "only gpubind's own leases tell which GPUs are idle: ", lease.nvml_problem);
  std::vector<GrantedGpu> leased;
  for (const size_t at : lease.chosen)
    leased.push_back(demand.candidates.at(at));
  narrow_job_to_gpus(job, std::move(leased), !demand.outer.empty());
  return lease;
}

} // namespace gpubind
