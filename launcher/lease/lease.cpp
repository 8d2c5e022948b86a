#include "lease/lease.hpp"

#include "lease/gpu_users.hpp"
#include "os/process.hpp"
#include "planner/links.hpp"

#include <numeric>

namespace gpubind {
namespace {

using namespace std::chrono_literals;

// How many jobs have each candidate. One that cannot be had counts as full.
class Loads {
public:
  Loads(const Wanted& wanted, std::string_view ticket, Attempt& attempt)
      : wanted_(wanted), loads_(wanted.candidates.size()) {
    for (const GrantedGpu& candidate : wanted.candidates)
      keys_.push_back(key_of(candidate));
    for (const LeaseEntry& other : read_entries())
      add(other, ticket, attempt);
    // Starting NVML takes time, and is of no use while the leases alone leave too few.
    if (open().size() >= wanted.count)
      add_unleased_users(attempt);
    attempt.idle = open().size();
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
      Claims one = claim_gpu(keys_[at], job, loads_[at]);
      if (one.empty()) {
        ++loads_[at];
        return {};
      }
      std::ranges::move(one, std::back_inserter(all));
    }
    return all;
  }

private:
  [[nodiscard]] std::vector<size_t> open() const {
    std::vector<size_t> positions(loads_.size());
    std::iota(positions.begin(), positions.end(), 0);
    std::erase_if(positions, [&](size_t at) { return loads_[at] >= wanted_.jobs_per_gpu; });
    return positions;
  }

  void add(const LeaseEntry& other, std::string_view ticket, Attempt& attempt) {
    if (std::ranges::find_first_of(keys_, other.gpus) == keys_.end())
      return;
    if (other.holds())
      attempt.closing = attempt.closing || (other.pid != 0 && !is_alive(other.pid));
    else if (other.ticket < ticket && !is_stopped(ticket_holder(other.ticket)))
      ++attempt.ahead;
    else
      return;
    const bool shares = other.holds() && other.jobs_per_gpu == wanted_.jobs_per_gpu;
    for (size_t at = 0; at < keys_.size(); ++at)
      if (std::ranges::count(other.gpus, keys_[at]) > 0)
        loads_[at] += shares ? 1 : wanted_.jobs_per_gpu;
  }

  // Programs that gpubind did not start hold no lease, so NVML is asked as well. It tells by card,
  // which says nothing of one MIG instance.
  void add_unleased_users(Attempt& attempt) {
    const GpuUsers found = job_users(*wanted_.machine);
    attempt.asked_nvml = true;
    attempt.nvml_problem = found.problem;
    for (const GpuUser& user : found.users)
      for (size_t at = 0; at < keys_.size(); ++at) {
        const Gpu* gpu = wanted_.candidates[at].gpu;
        if (gpu != nullptr && !gpu->mig && gpu->pci.address == user.gpu && !may_share(user.pid, at))
          loads_[at] += wanted_.jobs_per_gpu;
      }
  }

  // Whether the process may belong to one of the jobs that share the GPU. In a container, NVML
  // gives ids from outside, which lead to no process.
  [[nodiscard]] bool may_share(pid_t pid, size_t at) const {
    const auto tag = tag_of(pid);
    return loads_[at] > 0 && (tag ? is_held_by(keys_[at], *tag) : !is_alive(pid));
  }

  const Wanted& wanted_;
  std::vector<std::string> keys_;
  std::vector<int> loads_;
};

} // namespace

bool Attempt::worth_repeating(std::chrono::steady_clock::duration tried) const {
  // Two jobs that race may each hold, for a moment, a GPU that the other wants.
  return chosen.empty() && tried < (closing ? 5000ms : 200ms);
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

Attempt try_lease(const Wanted& wanted, const LeaseEntry& job) {
  Attempt attempt;
  Loads loads(wanted, job.ticket, attempt);
  while (attempt.claims.empty() && !(attempt.chosen = loads.choose()).empty())
    attempt.claims = loads.claim(attempt.chosen, job);
  return attempt;
}

Attempt foresee_lease(const Wanted& wanted) {
  Attempt attempt;
  Loads loads(wanted, draw_ticket(), attempt);
  attempt.chosen = loads.choose();
  return attempt;
}

} // namespace gpubind
