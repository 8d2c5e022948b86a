// The steps of `place`, in their order: GPUs, then CPUs, memory, network ports and variables.
#pragma once

#include "planner/plan.hpp"

namespace gpubind {

// The allowed GPUs that --gpus names, in its order; all of them without it.
std::vector<GrantedGpu> select_gpus(const Machine& machine, const Job& job, const Policy& policy);

// The entries of --map that lie within the allowance, one for each of `ranks` ranks (for 0, all).
// Empty, with a remark, if there are too few.
struct MappedRank {
  std::vector<GrantedGpu> gpus;
  CpuSet cpus;
};
std::vector<MappedRank> resolve_map(const Machine& machine, const Job& job, const Policy& policy,
                                    const CpuSet& pool, size_t ranks, Remarks& remarks);

// Drops integrated and display GPUs that nobody named, if the job has others.
void set_auxiliary_aside(std::vector<GrantedGpu>& gpus, const Job& job, const Policy& policy,
                         View view, Remarks& remarks);

// Replaces each card that the runtime shows as one device by its tiles.
void split_cards(std::vector<GrantedGpu>& gpus, const Machine& machine, const Job& job);

View choose_view(const Job& job, const Policy& policy, const std::vector<GrantedGpu>& gpus,
                 Remarks& remarks);

// Deals the job's GPUs out to its ranks.
using Hand = std::vector<size_t>; // positions in the job's list of GPUs, ascending

// A hand for each of `seats` ranks.
std::vector<Hand> deal_gpus(const Machine& machine, const Job& job, const Policy& policy,
                            const std::vector<GrantedGpu>& gpus, size_t seats, View view);

// Warns if ranks double up on a GPU while another of the job's has no rank.
void check_crowding(Plan& plan, const Job& job, const Policy& policy);

// The machine's cores, each cut down to its threads in `cpus`; those with none are left out.
std::vector<Core> cores_within(const Machine& machine, const CpuSet& cpus);

// By --fast-cpus where that is given.
bool is_slow(const Core& core, const Policy& policy);

// The allowance less what --reserve-cpus, --cores and --smt take away. Never empty.
CpuSet usable_cpus(const Machine& machine, const CpuSet& allowed, const Policy& policy,
                   Remarks& remarks);

// The CPUs of the plan's pool that --cpus names for all ranks alike.
CpuSet named_cpus(const Machine& machine, const Job& job, const Policy& policy, Plan& plan);

// Those that its `G` terms name: in the domain of the rank's GPUs, counted from the first of its
// CPUs, so that neighbours get different ones.
CpuSet named_near_cpus(const Machine& machine, const Policy& policy, const CpuSet& pool,
                       const Placement& rank);

// Whether the options name a part of the job for this process, as --gpus does.
bool names_a_share(const Policy& policy);

// Gives each rank its CPUs, and fills in `plan.moves`. `gpus` are all that the job uses or sees.
void choose_cpus(Plan& plan, const Machine& machine, const Job& job, const Policy& policy,
                 const std::vector<GrantedGpu>& gpus);

// One of its rules: divides `plan.pool`, so that each rank has the slices of its GPUs to itself.
void assign_cpus(Plan& plan, const Machine& machine, const Job& job, const Policy& policy,
                 const std::vector<GrantedGpu>& gpus);

// Another: each rank gets as many CPUs as its launcher gave it, from those of all the ranks.
// `visible` are the GPUs that this rank sees, and `counted` those among which CPUs count as near.
struct Exchange {
  std::vector<CpuSet> cpus; // for each row of the plan; empty if no rank of the node moves
  std::string_view why_not;
};
Exchange exchange_among_tasks(const Plan& plan, const Machine& machine, const Job& job,
                              const GpuList& visible, const GpuList& counted);

// How the plan's CPUs would leave the job worse off than those that its launcher gave it. Empty if
// they would not.
std::string find_harm(const Plan& plan, const Machine& machine, const Job& job,
                      const Policy& policy, const GpuList& counted);

// The slice of each of `gpus`: the part of `pool` that it gets when every one of them has a rank.
std::vector<CpuSet> slices_of(const Machine& machine, const Job& job, const Policy& policy,
                              const CpuSet& pool, const GpuList& gpus);

// Whether no other job draws on the team's CPUs, so that all of them can be handed out.
// `other_jobs` says that the node has GPUs which are not this job's.
bool owns_pool(const Machine& machine, const Job& job, const Team& team, const Policy& policy,
               bool other_jobs);

// Remarks on ranks whose CPUs are not next to their GPUs, and on GPUs whose place is not known.
void check_nearness(Plan& plan, const Machine& machine, const Job& job, const Policy& policy);

// Gives ranks that have their CPUs the NUMA nodes to go with them.
void assign_memory(Plan& plan, const Machine& machine, const Job& job, const Policy& policy);

// Gives each rank the network ports that are nearest to its GPUs, all on one fabric.
void assign_nics(Plan& plan, const Machine& machine, const Job& job, const Policy& policy);

// The variables that tell a program, and the libraries in it, where it has been placed. None is
// written whose effect already holds.
void assign_variables(Plan& plan, const Machine& machine, const Job& job, const Policy& policy);

// From `NAME=TEMPLATE`. Fails on a name that a shell would not take, and on an unknown placeholder.
VariableTemplate parse_template(std::string_view text);

struct TemplateValues {
  const Placement& rank;
  size_t size = 0; // the number of ranks on the node
  GlobalRank global = {0, 0};
};

// Fails on a global number that the job launcher does not tell.
std::string expand_template(std::string_view text, const TemplateValues& values);

} // namespace gpubind
