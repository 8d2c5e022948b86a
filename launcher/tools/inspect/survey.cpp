#include "tools/inspect/survey.hpp"

#include "common/move.hpp"
#include "common/record.hpp"
#include "job/identity.hpp"
#include "job/visible.hpp"
#include "lease/gpu_users.hpp"
#include "lease/listing.hpp"
#include "os/files.hpp"
#include "os/process.hpp"

#include <set>
#include <thread>

namespace gpubind {
namespace {

const Gpu* gpu_at(const Machine& machine, const std::optional<PciAddress>& address) {
  const auto found = std::ranges::find_if(
      machine.gpus, [&](const Gpu& gpu) { return gpu.pci.address == address; });
  return found == machine.gpus.end() ? nullptr : &*found;
}

std::vector<const Gpu*> gpus_at(const Machine& machine, std::string_view addresses) {
  std::vector<const Gpu*> gpus;
  for (const std::string_view address : split(addresses, ','))
    if (const Gpu* gpu = gpu_at(machine, PciAddress::parse(address)))
      gpus.push_back(gpu);
  return gpus;
}

// If the variables let a process see exactly one GPU, it can use no other, and this returns that
// GPU. Otherwise it returns an empty list.
std::vector<const Gpu*> only_visible_gpu(const Machine& machine, const Environment& environment) {
  try {
    Remarks ignored;
    const auto allowed = read_gpu_allowance(machine, environment, {}, 0, ignored).allowed;
    if (allowed.size() == 1 && allowed[0].gpu != nullptr)
      return {allowed[0].gpu};
  } catch (const Error&) { // a faulty visible list in that process must not make us fail
    return {};
  }
  return {};
}

// Reads the process's rank, job and plan from its variables. With `must_assume`, NVML has not told
// us its GPUs, so they are guessed from the variables too.
void read_identity(Observed& process, const Machine& machine, bool must_assume) {
  const std::optional<Environment> environment = read_environment(process.pid);
  if (!environment)
    return;
  const Rank rank = find_rank(environment->variables());
  Ancestors ancestors = Ancestors::starting_at(read_process(process.pid).parent);
  process.job_name = identify_job(process.pid, rank, *environment, ancestors).job;
  if (rank && rank.bad_variable.empty()) {
    process.rank = LocalRank{rank.local};
    process.job = rank.job + owner_of(process.pid).value_or(0);
  }
  std::vector<const Gpu*> expected;
  const auto record = parse_record(environment->text(record_variable));
  if (record) {
    process.bound = !record->cpus.empty() && record->mode != RunMode::observe &&
                    !disables_all(environment->variables());
    process.pool = record->pool;
    process.leased_gpus = gpus_at(machine, record->lease.empty() ? "" : record->requested);
  }
  if (record && process.bound && record->rank >= 0) {
    process.rank = LocalRank{record->rank};
    process.planned_cpus = record->cpus;
    expected = process.planned_gpus = gpus_at(machine, record->gpus);
  } else if (must_assume) {
    expected = only_visible_gpu(machine, *environment);
  }
  if (must_assume) {
    process.gpus = expected;
    process.gpus_assumed = true;
  }
}

std::optional<Observed> observe(pid_t pid, const Machine& machine, const GpuUsers& found) {
  const Process basics = read_process(pid);
  if (!basics.alive)
    return std::nullopt;
  Observed process{pid, basics.name};
  process.threads = read_threads(pid);
  if (process.threads.empty())
    return std::nullopt;
  for (const GpuUser& user : found.users)
    if (const Gpu* gpu = user.pid == pid ? gpu_at(machine, user.gpu) : nullptr)
      (user.renders ? process.rendered : process.gpus).push_back(gpu);
  if (process.gpus.empty())
    process.gpus = process.rendered;
  read_identity(process, machine, !found.problem.empty());
  process.kibibytes_on_node = parse_numa_maps(read_numa_maps(pid));
  return process;
}

// Returns the GPUs that the process or one of its ancestors has leased. This finds a lease that a
// running program has taken through the library. /proc shows only the variables with which a
// program started, so such a lease does not appear in those of the program or of its forks.
std::vector<const Gpu*> leased_above(pid_t pid, const std::vector<LeaseListing>& leases) {
  std::vector<const Gpu*> gpus;
  for (const LeaseListing& job : leases)
    if (job.entry.holds() && descends_from(pid, job.entry.pid))
      for (const GrantedGpu& granted : job.gpus)
        gpus.push_back(granted.gpu);
  return gpus;
}

// Without NVML, we take a process for a GPU process if gpubind has bound it, or if it has opened a
// GPU's device file for computing.
bool looks_like_gpu_process(pid_t pid) {
  const auto environment = read_environment(pid);
  return (environment && environment->has(record_variable)) || has_gpu_open(pid);
}

std::vector<pid_t> own_gpu_processes(const GpuUsers& found) {
  std::set<pid_t> pids;
  for (const GpuUser& user : found.users)
    pids.insert(user.pid);
  if (!found.problem.empty())
    for (const std::string& name : list_directory("/proc"))
      if (const auto pid = parse_number(name); pid && looks_like_gpu_process(*pid))
        pids.insert(*pid);
  std::erase_if(pids, [](pid_t pid) {
    return pid == getpid() || (geteuid() != 0 && owner_of(pid) != geteuid());
  });
  return {pids.begin(), pids.end()};
}

} // namespace

CpuSet Observed::cpus() const {
  CpuSet all;
  for (const Thread& thread : threads)
    all |= thread.cpus;
  return all;
}

std::vector<Thread> read_threads(pid_t pid) {
  std::vector<Thread> threads;
  for_each_thread(pid, [&](pid_t id, const CpuSet& cpus) {
    threads.insert(id == pid ? threads.begin() : threads.end(), {id, cpus});
  });
  return threads;
}

Survey survey_processes(const Machine& machine, std::vector<pid_t> pids,
                        std::chrono::seconds limit) {
  Survey survey;
  GpuUsers& found = survey.gpu_users = job_users(machine, limit);
  std::ranges::sort(found.users, [](const GpuUser& a, const GpuUser& b) {
    return std::tie(b.bytes, a.gpu) < std::tie(a.bytes, b.gpu);
  });
  if (!found.problem.empty())
    survey.notes.push_back("GPUs are assumed from each process's variables: " + found.problem);
  if (pids.empty())
    pids = own_gpu_processes(found);
  const std::vector<LeaseListing> leases = list_leases(machine);
  for (const pid_t pid : pids) {
    auto process = observe(pid, machine, found);
    if (!process) {
      survey.notes.push_back(cat("process ", pid, " has ended or is hidden"));
      continue;
    }
    if (process->leased_gpus.empty())
      process->leased_gpus = leased_above(pid, leases);
    if (access(process_path(pid, "environ").c_str(), R_OK) != 0)
      survey.notes.push_back(
          cat("process ", pid, " may not be read, so its rank and memory are unknown"));
    survey.processes.push_back(std::move(*process));
  }
  return survey;
}

void sample_cpu_times(std::vector<Observed>& processes) {
  if (processes.empty())
    return;
  std::map<pid_t, CpuTimes> before;
  for (const Observed& process : processes)
    for (const Thread& thread : process.threads)
      before[thread.id] = read_cpu_times(process.pid, thread.id);
  std::this_thread::sleep_for(std::chrono::milliseconds(500));
  for (Observed& process : processes)
    for (const Thread& thread : process.threads)
      if (const CpuTimes after = read_cpu_times(process.pid, thread.id); after.running > 0)
        process.cpu_times.add(
            {after.running - before[thread.id].running, after.waiting - before[thread.id].waiting});
}

} // namespace gpubind
