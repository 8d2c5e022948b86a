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

// The ranks that lease together: all of the node's, or those that were given the same GPUs.
struct Party {
  size_t ranks = 1;      // 0: not known
  size_t with_gpus = 1;  // at the least, if `ranks` is not known
  bool whole_job = true; // false: other ranks lease from lists of their own
};

Party party_of(const Job& job, const Request& request, const LeaseRequest& applicant) {
  if (!job.rank || applicant.alone)
    return {};
  std::vector<LocalRank> ranks = team_of(job).ranks;
  const bool whole_job = ranks.empty();
  const int own = static_cast<int>(*job.rank);
  for (int rank = 0; whole_job && rank < std::max(job.size, own + 1); ++rank)
    ranks.push_back(LocalRank{rank});
  // A lone LOCAL_RANK=0 with no job launcher above it was left by a shell or an image.
  const bool known = job.size > 0 || !whole_job || (own == 0 && applicant.launcher == 0);
  const auto has_gpus = [&](LocalRank rank) {
    return !request.cpu_only_ranks.has(static_cast<int>(rank));
  };
  return {known ? ranks.size() : 0, static_cast<size_t>(std::ranges::count_if(ranks, has_gpus)),
          whole_job};
}

// How many of the ranks that a launcher starts here want GPUs. If its command line does not tell,
// one is assumed, and any further ranks stop and ask for a number.
size_t ranks_behind(const LeaseRequest& launcher, const Request& request, size_t gpus) {
  const int ranks = launcher.launched_ranks.value_or(1);
  if (ranks == 0)
    return std::max<size_t>(1, gpus / std::max(1, request.gpus_per_rank));
  return std::max<size_t>(
      1, ranks - std::ranges::count_if(request.cpu_only_ranks, [&](int r) { return r < ranks; }));
}

// The leases that this process may run under, the innermost first. `env -i` drops the variables,
// but not the job's line. Python's subprocess can drop both, and then an ancestor tells. What is
// left of a job that has ended may have passed a line on, too.
std::vector<std::string> inherited_tags(const LeaseRequest& applicant) {
  if (applicant.inherited)
    return {*applicant.inherited};
  std::vector<std::string> tags;
  for (const std::string& name : list_directory("/proc/self/fd"))
    if (const int number = parse_number(name).value_or(-1); number != applicant.replaced)
      tags.push_back(tags_of_connection(number));
  for (pid_t pid = read_process(applicant.process).parent; pid > 1; pid = read_process(pid).parent)
    tags.push_back(lease_tag_of(pid).value_or(""));
  std::erase(tags, "");
  std::ranges::stable_sort(tags, std::greater(), &std::string::size);
  return tags;
}

// Cuts the candidates down to those of the lease; false if it has ended, or is another node's.
bool keep_held(std::vector<GrantedGpu>& candidates, std::string_view tags) {
  std::vector<GrantedGpu> held = candidates;
  std::erase_if(held, [&](const GrantedGpu& gpu) { return !is_claimed(holder_name(gpu, tags)); });
  if (held.empty() && std::ranges::count(read_entries(), own_tag(tags), &LeaseEntry::tag) > 0)
    fail("--gpus free: this job has a lease already, on GPUs that this process does not see; ",
         "leave the visible list as gpubind set it");
  if (held.empty())
    return false;
  candidates = std::move(held);
  return true;
}

// Finds the innermost lease that the process runs under and that has not ended, and confines
// `wanted` to it. Returns whether the process is simply part of that lease. Otherwise it is to take
// one of its own in there.
bool enter_outer_lease(Wanted& wanted, const LeaseRequest& applicant) {
  for (const std::string& tags : inherited_tags(applicant))
    for (std::string_view outer = tags; !outer.empty(); outer = outer_tags(outer))
      if (keep_held(wanted.candidates, outer)) {
        wanted.outer = outer;
        return outer == tags && !applicant.is_new_request;
      }
  return false;
}

// The helper keeps up to three descriptors for each rank. If it ran out, it would drop ranks, and
// those would queue behind their own job.
void check_open_files(const Order& order, const Job& job) {
  const Wanted& wanted = order.wanted;
  const size_t ranks = order.ranks > 0 ? order.ranks : static_cast<size_t>(*job.rank) + 1;
  const size_t needed = 3 * ranks + 5 * wanted.count + 2 * wanted.candidates.size() + 12;
  if (rlimit files{}; ranks > 1 && getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_max < needed)
    fail("--gpus free needs ", needed, " open files for ", ranks, " ranks, and the limit is ",
         files.rlim_max, "; raise `ulimit -n`, or put gpubind in front of the job launcher");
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
uint64_t party_name(const Order& order, const LeaseRequest& applicant) {
  return fingerprint(cat(applicant.launcher, "/", read_process(applicant.launcher).start_time, "/",
                         order.ranks, "/", order.wanted.count, "/", join(order.wanted.keys(), ",")),
                     applicant.job);
}

Lease foresee(Order order, bool takes_all) {
  Wanted& wanted = order.wanted;
  const int64_t start = now();
  const auto look = [&] { return foresee_lease(wanted, find_promised(wanted, draw_ticket())); };
  Attempt attempt = look();
  while (attempt.chosen.empty() && is_worth_repeating(wanted, now() - start)) {
    usleep(50'000);
    attempt = look();
  }
  if (attempt.chosen.empty())
    fail(describe_shortage(wanted, attempt), "; ", order.cure);
  return {.chosen = takes_all ? attempt.idle : attempt.chosen,
          .nvml_problem = attempt.nvml_problem};
}

Lease take(const Job& job, const Request& request, const LeaseRequest& applicant, const Party& party,
           const Wanted& wanted) {
  const Order order{.wanted = wanted,
                    // Such a party would wait while the job's other ranks hold GPUs.
                    .wait = (request.wait || request.wait_timeout > 0) && party.whole_job,
                    .wait_timeout = request.wait_timeout,
                    .grace = request.lease_grace,
                    .ranks = party.ranks,
                    .launcher = job.rank && !applicant.alone ? applicant.launcher : 0,
                    .asked_at = applicant.asked_at,
                    .cure = party.whole_job
                                ? "add --wait to queue"
                                : "ranks with visible lists of their own cannot queue, so put "
                                  "`gpubind --gpus free:N --wait` in front of the job launcher"};
  // `plan` with no number of ranks shows one on each idle GPU.
  if (applicant.pretends)
    return foresee(order,
                   job.rank && job.size == 0 && job.launcher == "none" && request.free_count == 0);
  if (!job.rank || applicant.alone)
    return ask_helper(order, std::nullopt, 0, applicant);
  check_open_files(order, job);
  return ask_helper(order, party_name(order, applicant), static_cast<int>(*job.rank), applicant);
}

void keep_leased_gpus(Job& job, std::vector<GrantedGpu> leased, bool is_in_lease) {
  // The node's other GPUs are for other jobs, and so are the cores next to them.
  const GpuList before = job.gpus.devices();
  if (job.dealt_gpus.empty()) {
    job.dealt_gpus = is_in_lease && !job.gpus.listed ? job.gpus.reachable : before;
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
                 const LeaseRequest& applicant) {
  Wanted wanted{&machine, job.gpus.allowed, 0, request.jobs_per_gpu};
  const bool inherited = enter_outer_lease(wanted, applicant);
  if (wanted.outer.empty())
    wanted.candidates = without_auxiliary(wanted.candidates);
  Party party = party_of(job, request, applicant);
  if (applicant.starts_ranks && !inherited) {
    // Such ranks lease for themselves: they get their GPUs from a scheduler, or run on other nodes.
    if (applicant.through_scheduler || wanted.candidates.empty())
      return {};
    if (request.free_count == 0 && job.rank && job.size > 1 && team_of(job).ranks.empty())
      fail("--gpus free cannot tell how many ranks these ", job.size,
           " job launchers start; say how many GPUs they need in all, with --gpus free:N");
    party.with_gpus *= ranks_behind(applicant, request, wanted.candidates.size());
  }

  const size_t needed = party.with_gpus * std::max(1, request.gpus_per_rank);
  wanted.count = request.free_count > 0 ? request.free_count : needed;
  if (!wanted.outer.empty() && wanted.count > wanted.candidates.size())
    fail("the job has leased ", count_of(wanted.candidates.size(), "GPU"), ", but needs ",
         party.ranks == 0 && request.free_count == 0 ? "at least " : "", wanted.count,
         "; give --gpus free:N to the gpubind that took the lease, with N the number of GPUs");
  if (inherited && request.free_count == 0)
    wanted.count = wanted.candidates.size();
  if (!inherited && party.ranks == 0 && request.free_count == 0)
    fail("--gpus free cannot tell how many ranks ", job.launcher,
         " starts here; say how many GPUs the job needs, with --gpus free:N");
  if (wanted.count > wanted.candidates.size())
    fail("--gpus free needs ", count_of(wanted.count, "GPU"), ", but the job may use only ",
         wanted.candidates.size(), "; ",
         party.with_gpus > 1 && request.free_count == 0 && !wanted.candidates.empty()
             ? "start fewer ranks, or let them share with --gpus free:N"
             : "ask for fewer, or run `gpubind doctor`");
  if (wanted.count == 0)
    return {};

  if (wanted.count > 1 && wanted.count < wanted.candidates.size())
    applicant.load_links();
  std::vector<size_t> all(wanted.candidates.size());
  std::iota(all.begin(), all.end(), 0);
  Lease lease = inherited ? Lease{wanted.outer, choose_best(wanted, all)}
                          : take(job, request, applicant, party, wanted);
  if (!lease.nvml_problem.empty())
    job.remarks.add(Severity::note, Code{"leases-only"},
                    "only gpubind's own leases tell which GPUs are idle: ", lease.nvml_problem);
  std::vector<GrantedGpu> leased;
  for (const size_t at : lease.chosen)
    leased.push_back(wanted.candidates.at(at));
  keep_leased_gpus(job, std::move(leased), !wanted.outer.empty());
  return lease;
}

} // namespace gpubind
