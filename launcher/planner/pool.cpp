// Works out the pool, which is the set of CPUs that the ranks divide. It starts as the job's CPUs.
// --reserve-cpus, --cores and --smt take some away, and --cpus picks among the rest.
//
// For example, `--reserve-cpus 0 --cpus S0:0-3` first removes the core of CPU 0. It then takes the
// first four hardware threads that are left on socket 0. Positions count in likwid's order, so on a
// socket with enough cores those are the first threads of the next four cores.

#include "planner/steps.hpp"

#include <set>

namespace gpubind {
namespace {

using Domain = CpuTerm::Domain;

bool has_any(const Core& core, const CpuSet& cpus) {
  return std::ranges::any_of(core.cpus, [&](int cpu) { return cpus.has(cpu); });
}

// Returns the CPUs of a domain such as S0, M1 or C2. S0 is the first socket that has cores,
// whatever number the firmware gives it. NUMA domains (M) and L3 caches (C) are counted in the same
// way.
CpuSet numbered_domain(const Machine& machine, const CpuTerm& term, size_t number) {
  int Core::*field = &Core::package;
  if (term.domain != Domain::socket)
    field = term.domain == Domain::memory ? &Core::node : &Core::cache;
  std::set<int> ids;
  for (const Core& core : machine.cores)
    ids.insert(core.*field);
  if (number >= ids.size())
    fail("--cpus: the domain of ", quote(term.text), " does not exist; use a number below ",
         ids.size());
  const int id = *std::next(ids.begin(), static_cast<long>(number));
  CpuSet cpus;
  for (const Core& core : machine.cores)
    if (core.*field == id)
      for (const int cpu : core.cpus)
        cpus.add(cpu);
  return cpus;
}

CpuSet domain_of(const Machine& machine, const Job& job, const CpuTerm& term) {
  if (!term.number)
    return machine.cpus();
  const size_t number = *term.number;
  if (term.domain != Domain::gpu)
    return numbered_domain(machine, term, number);
  if (number >= job.gpus.allowed.size() || job.gpus.allowed[number].gpu == nullptr)
    fail("--cpus: the GPU of ", quote(term.text), " is not known; the job has ",
         count_of(job.gpus.allowed.size(), "GPU"), ", counted from G0");
  return job.gpus.allowed[number].gpu->pci.near;
}

// Lists the cores' hardware threads in likwid's order: the first thread of every core, then the
// second thread of every core, and so on.
std::vector<int> thread_order(const std::vector<Core>& cores) {
  std::vector<int> order;
  for (size_t thread = 0, before = 1; before != order.size(); ++thread) {
    before = order.size();
    for (const Core& core : cores)
      if (thread < core.cpus.size())
        order.push_back(core.cpus[thread]);
  }
  return order;
}

// Returns the CPUs at the positions that the terms name. `cores` are the job's cores in the domain
// that all these terms refer to.
CpuSet pick(const std::vector<Core>& cores, std::span<const CpuTerm* const> terms) {
  const std::vector<int> order = thread_order(cores);
  CpuSet all;
  for (size_t index = 0; index < order.size(); ++index)
    all.add(static_cast<int>(index));
  CpuSet indexes;
  for (const CpuTerm* term : terms) {
    if (order.empty() || !term->indexes.within(all))
      fail("--cpus: ", quote(term->text), " reaches past the ",
           count_of(order.size(), "hardware thread"),
           " that the job has in that domain; ask for fewer");
    indexes |= term->indexes.empty() ? all : term->indexes;
  }
  CpuSet cpus;
  for (const int index : indexes)
    cpus.add(order[index]);
  return cpus;
}

// Returns the CPUs of a term that is a plain list. It fails if the node lacks one of them, and
// warns if one of them is not the job's.
CpuSet listed_cpus(const Machine& machine, const CpuTerm& term, const CpuSet& allowed,
                   Remarks& remarks) {
  if (const CpuSet absent = term.indexes - machine.cpus(); !absent.empty())
    fail("--cpus: this node has no CPU ", absent, "; choose among ", machine.cpus());
  if (const CpuSet denied = term.indexes - allowed; !denied.empty())
    remarks.add(Severity::degraded, about_option("cpus-denied"), "--cpus: CPUs ", denied,
                " are not this job's and are left ", "out; choose among ", allowed);
  return term.indexes;
}

} // namespace

std::vector<Core> cores_within(const Machine& machine, const CpuSet& cpus) {
  std::vector<Core> cores;
  const auto wanted = [&](int cpu) { return cpus.has(cpu); };
  for (const Core& core : machine.cores)
    if (std::ranges::any_of(core.cpus, wanted))
      std::erase_if(cores.emplace_back(core).cpus, std::not_fn(wanted));
  return cores;
}

bool is_slow(const Core& core, const Policy& policy) {
  return policy.fast_cpus.empty() ? core.slow : !has_any(core, policy.fast_cpus);
}

CpuSet usable_cpus(const Machine& machine, const CpuSet& allowed, const Policy& policy,
                   Remarks& remarks) {
  const CpuSet all = machine.cpus();
  if (!allowed.meets(all))
    fail("the topology has none of the job's CPUs (", allowed,
         "); use a --topology file saved on this kind of node");
  for (const auto& [option, cpus] :
       {std::pair{"--reserve-cpus", &policy.reserved_cpus}, {"--fast-cpus", &policy.fast_cpus}})
    if (!cpus->within(all))
      remarks.add(Severity::degraded, about_option("cpus-absent"), option,
                  ": this node has no CPU ", *cpus - all, "; choose among ", all);
  CpuSet listed;
  for (const CpuTerm& term : policy.cpus)
    if (term.domain == Domain::os_indexes)
      listed |= term.indexes;
  CpuSet usable;
  CpuSet fast;
  std::set<std::pair<int, int>> caches;
  for (const Core& core : machine.cores) {
    // `--reserve-cpus l3` reserves the first core that the machine has in each cache, and not the
    // first that the job has. A scheduler may have kept that very core back already, and the job
    // should not lose a second one.
    const bool first_of_cache =
        policy.reserves_in_each_l3 && caches.emplace(core.package, core.cache).second;
    if (first_of_cache || has_any(core, policy.reserved_cpus))
      continue;
    // --smt keeps only some threads of each core. It prefers those that a list in --cpus names, so
    // that it does not remove the very threads that the user has asked for.
    int threads = 0;
    for (const bool is_listed : {true, false})
      for (const int cpu : core.cpus)
        if (listed.has(cpu) == is_listed && allowed.has(cpu) &&
            (policy.smt == 0 || threads++ < policy.smt))
          (is_slow(core, policy) ? usable : fast).add(cpu);
  }
  usable |= fast;
  if (usable.empty())
    fail("--reserve-cpus leaves none of the job's CPUs (", allowed, "); reserve fewer");
  if (policy.cores == CoreKinds::all)
    return usable;
  if (fast.empty())
    remarks.add(Severity::degraded, about_option("no-fast-cores"),
                "--cores fast: none of the job's CPUs (", usable,
                ") is fast, so all are used; ask for others, or leave the option out");
  else if (fast == usable)
    remarks.add(Severity::reason, Code{"cores-alike"}, "no core of the job is known to be slower ",
                "than another; --fast-cpus names the fast ones");
  return fast.empty() ? usable : fast;
}

CpuSet named_cpus(const Machine& machine, const Job& job, const Policy& policy, Plan& plan) {
  const CpuSet& usable = plan.pool;
  CpuSet cpus;
  for (const CpuTerm& term : policy.cpus)
    if (term.domain == Domain::os_indexes)
      cpus |= listed_cpus(machine, term, plan.team.cpus, plan.remarks) & usable;
    else if (!term.is_per_rank())
      cpus |=
          pick(cores_within(machine, domain_of(machine, job, term) & usable), std::array{&term});
  if (cpus.empty() && std::ranges::none_of(policy.cpus, &CpuTerm::is_per_rank))
    fail("--cpus names none of the CPUs that the job may use",
         usable == plan.team.cpus ? "" : " after --reserve-cpus, --cores and --smt",
         "; choose among ", usable);
  return cpus;
}

CpuSet named_near_cpus(const Machine& machine, const Policy& policy, const CpuSet& pool,
                       const Placement& rank) {
  std::vector<const CpuTerm*> terms;
  for (const CpuTerm& term : policy.cpus)
    if (term.is_per_rank())
      terms.push_back(&term);
  std::vector<Core> cores = cores_within(machine, cpus_next_to(rank.gpus) & pool);
  const auto own =
      std::ranges::find_if(cores, [&](const Core& core) { return rank.cpus.has(core.cpus[0]); });
  std::rotate(cores.begin(), own, cores.end());
  return pick(cores, terms);
}

} // namespace gpubind
