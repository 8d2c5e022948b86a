#include "lease/choice.hpp"

#include "lease/gpu_users.hpp"
#include "os/process.hpp"
#include "planner/links.hpp"

#include <csignal>
#include <numeric>

namespace gpubind {
namespace {

// Whether a process that uses a shared GPU may belong to one of the jobs that share it.
bool may_share(pid_t pid, const std::string& key) {
  if (const auto tags = lease_tag_of(pid))
    return tags->empty() || is_held_by(key, tags->substr(0, tags->find('.')));
  // In a container, NVML gives ids from outside, which lead to no process. Of another user's
  // process, only the owner can be seen.
  const auto owner = owner_of(pid);
  return !owner || std::ranges::any_of(read_entries(), [&](const LeaseEntry& job) {
    return job.holds() && std::ranges::count(job.gpus, key) > 0 &&
           (descends_from(pid, job.pid) || (job.user == owner && owner != geteuid()));
  });
}

// How many jobs have each candidate. One that cannot be had counts as full.
class Loads {
public:
  Loads(const Wanted& wanted, const Promised& promised) : wanted_(wanted), keys_(wanted.keys()) {
    for (size_t at = 0; at < promised.size(); ++at)
      loads_.push_back(promised[at] ? wanted.jobs_per_gpu
                                    : load_of(keys_[at], wanted.jobs_per_gpu));
  }

  [[nodiscard]] std::vector<size_t> open() const {
    std::vector<size_t> positions(loads_.size());
    std::iota(positions.begin(), positions.end(), 0);
    std::erase_if(positions, [&](size_t at) { return loads_[at] >= wanted_.jobs_per_gpu; });
    return positions;
  }

  void reuse(const Claims& earlier, const LeaseEntry& job) {
    for (size_t at = 0; !earlier.empty() && at < keys_.size(); ++at)
      if (Claims claims = take_over(earlier, keys_[at], job); !claims.empty()) {
        reused_[at] = std::move(claims);
        loads_[at] = -1; // ahead of idle ones: the job's children may be using it
      }
  }

  // Programs that gpubind did not start hold no lease, so NVML is asked as well. It tells by card,
  // which says nothing of one MIG instance. Inside a lease it is not asked: a sweep's driver that
  // has a context would otherwise keep its own jobs waiting for ever.
  void add_unleased_users(Attempt& attempt) {
    // Starting NVML takes time, and is of no use while the leases alone leave too few.
    attempt.asked_nvml = wanted_.outer.empty() && open().size() >= wanted_.count;
    const GpuUsers found = attempt.asked_nvml ? job_users(*wanted_.machine) : GpuUsers{};
    attempt.nvml_problem = found.problem;
    for (const GpuUser& user : found.users)
      for (size_t at = 0; at < keys_.size(); ++at)
        if (const Gpu* gpu = wanted_.candidates[at].gpu;
            gpu != nullptr && !gpu->mig && gpu->pci.address == user.gpu && !reused_.contains(at) &&
            (loads_[at] == 0 || !may_share(user.pid, keys_[at])))
          loads_[at] = wanted_.jobs_per_gpu;
    attempt.idle = open();
  }

  // Jobs that share are spread before they are stacked.
  [[nodiscard]] std::vector<size_t> choose() const {
    std::vector<size_t> among = open();
    if (among.size() < wanted_.count)
      return {};
    std::ranges::sort(among, {}, [&](size_t at) { return loads_[at]; });
    const int most = loads_[among[wanted_.count - 1]];
    std::erase_if(among, [&](size_t at) { return loads_[at] > most; });
    std::ranges::sort(among);
    return choose_best(wanted_, among);
  }

  // Empty if a GPU turns out to have one job more than was thought.
  Claims claim(const std::vector<size_t>& chosen, const LeaseEntry& job) {
    Claims all;
    for (const size_t at : chosen) {
      if (reused_.contains(at))
        continue;
      Claims one = claim_gpu(keys_[at], job, loads_[at]);
      if (one.empty()) {
        ++loads_[at];
        return {};
      }
      std::ranges::move(one, std::back_inserter(all));
    }
    for (const size_t at : chosen)
      std::ranges::move(reused_[at], std::back_inserter(all));
    return all;
  }

private:
  const Wanted& wanted_;
  std::vector<std::string> keys_;
  std::vector<int> loads_;
  std::map<size_t, Claims> reused_;
};

// `hidepid` hides a process from /proc, but not from kill.
bool has_ended(pid_t pid) {
  const Process process = read_process(pid);
  return process.pid != 0 ? !process.alive : kill(pid, 0) != 0 && errno == ESRCH;
}

} // namespace

std::vector<std::string> Wanted::keys() const {
  std::vector<std::string> all;
  for (const GrantedGpu& candidate : candidates)
    all.push_back(key_of(candidate, outer));
  return all;
}

std::vector<size_t> choose_best(const Wanted& wanted, std::vector<size_t> among) {
  GpuList gpus;
  for (const size_t at : among)
    gpus.push_back(wanted.candidates[at].gpu);
  if (std::ranges::count(gpus, nullptr) == 0) {
    const GpuList best = best_connected(*wanted.machine, gpus, wanted.count);
    std::erase_if(
        among, [&](size_t at) { return std::ranges::count(best, wanted.candidates[at].gpu) == 0; });
  }
  among.resize(std::min(among.size(), wanted.count));
  return among;
}

Attempt try_lease(const Wanted& wanted, const LeaseEntry& job, const Promised& promised,
                  const Claims& earlier) {
  Attempt attempt{.behind_others = std::ranges::count(promised, true) > 0};
  Loads loads(wanted, promised);
  loads.reuse(earlier, job);
  loads.add_unleased_users(attempt);
  while (attempt.claims.empty() && !(attempt.chosen = loads.choose()).empty())
    attempt.claims = loads.claim(attempt.chosen, job);
  return attempt;
}

Attempt foresee_lease(const Wanted& wanted, const Promised& promised) {
  Attempt attempt{.behind_others = std::ranges::count(promised, true) > 0};
  Loads loads(wanted, promised);
  loads.add_unleased_users(attempt);
  attempt.chosen = loads.choose();
  return attempt;
}

bool could_lease(const Wanted& wanted) {
  return Loads(wanted, Promised(wanted.candidates.size())).open().size() >= wanted.count;
}

bool is_worth_repeating(const Wanted& wanted, int64_t nanoseconds) {
  // Two jobs that race may each hold, for a moment, a GPU that the other wants.
  if (nanoseconds < 200 * millisecond)
    return true;
  // A job has just ended, and its lease is about to.
  const std::vector<std::string> keys = wanted.keys();
  return nanoseconds < 3 * second &&
         std::ranges::any_of(read_entries(), [&](const LeaseEntry& job) {
           return job.holds() && job.pid != 0 && has_ended(job.pid) &&
                  std::ranges::find_first_of(job.gpus, keys) != job.gpus.end();
         });
}

std::string describe_shortage(const Wanted& wanted, const Attempt& attempt) {
  const size_t count = wanted.count;
  const size_t all = wanted.candidates.size();
  const std::string_view where = wanted.outer.empty() ? "here" : "in this job's lease";
  if (all == 1)
    return cat("--gpus free: the only GPU ", where, " is in use",
               attempt.behind_others ? " or promised to a job in the queue" : "");
  return cat("--gpus free: ", count == 1 ? "none" : cat("fewer than ", count), " of the ", all,
             " GPUs ", where, count == 1 ? " is" : " are", " idle",
             attempt.behind_others ? " and not promised to a job in the queue" : "");
}

} // namespace gpubind
