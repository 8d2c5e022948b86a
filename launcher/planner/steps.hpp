// Declares the steps that `place` goes through, in the order in which it takes them: it chooses the
// GPUs, then the CPUs, the memory, the network ports and the variables.
#pragma once

#include "planner/plan.hpp"

namespace gpubind {

// Returns the job's GPUs that --gpus names, in the order in which it names them. Without that
// option, returns all the job's GPUs.
std::vector<GrantedGpu> select_gpus(const Machine& machine, const Job& job, const Policy& policy);

// One entry of --map, with its GPUs looked up and its CPUs limited to the job's.
struct MappedRank {
  std::vector<GrantedGpu> gpus;
  CpuSet cpus;
};
// Returns one entry of --map for each of `ranks` ranks. An entry is passed over if it names a GPU
// that the job does not have, or has no CPU in `pool`. If `ranks` is 0, all the entries that fit
// are returned. If too few fit, this adds a remark and returns an empty list.
std::vector<MappedRank> resolve_map(const Machine& machine, const Job& job, const Policy& policy,
                                    const CpuSet& pool, size_t ranks, Remarks& remarks);

// Removes integrated and display GPUs from `gpus`, if the job has other GPUs too. They stay if the
// user has named them, or if the program counts on them.
void set_auxiliary_aside(std::vector<GrantedGpu>& gpus, const Job& job, const Policy& policy,
                         View view, Remarks& remarks);

// Intel's runtime can show a card with several tiles as one device. This replaces each such card in
// `gpus` by its tiles, which are named `card.tile`.
void split_cards(std::vector<GrantedGpu>& gpus, const Machine& machine, const Job& job);

// Decides which GPUs a rank sees: only its own, its own and then the others, or all of the job's.
View choose_view(const Job& job, const Policy& policy, const std::vector<GrantedGpu>& gpus,
                 Remarks& remarks);

// The GPUs of one rank, as ascending positions in the job's list of GPUs.
using GpuGroup = std::vector<size_t>;

// Divides the job's GPUs among `ranks` ranks, and returns a group for each. Ranks that are to have
// no GPU are not counted in `ranks`.
std::vector<GpuGroup> deal_gpus(const Machine& machine, const Job& job, const Policy& policy,
                                const std::vector<GrantedGpu>& gpus, size_t ranks, View view);

// Warns if several ranks share a GPU while another of the job's GPUs has no rank.
void check_crowding(Plan& plan, const Job& job, const Policy& policy);

// Returns the machine's cores that have a hardware thread in `cpus`. Each core in the result lists
// only those of its threads that are in `cpus`.
std::vector<Core> cores_within(const Machine& machine, const CpuSet& cpus);

// Returns whether the core is of a slow kind. If --fast-cpus is given, it overrides the machine.
bool is_slow(const Core& core, const Policy& policy);

// Returns the `allowed` CPUs, less those that --reserve-cpus, --cores and --smt take away. It fails
// rather than return an empty set.
CpuSet usable_cpus(const Machine& machine, const CpuSet& allowed, const Policy& policy,
                   Remarks& remarks);

// Returns the CPUs of the plan's pool that --cpus names. Only the terms that mean the same for
// every rank count here, such as `0-7` or `S0:0-3`.
CpuSet named_cpus(const Machine& machine, const Job& job, const Policy& policy, Plan& plan);

// Returns the CPUs that the other terms of --cpus name, such as `G:0-3`, which stand for CPUs next
// to the rank's own GPUs. Positions count from the first core that the rank has been given, so that
// two ranks in the same NUMA domain get different CPUs.
CpuSet named_near_cpus(const Machine& machine, const Policy& policy, const CpuSet& pool,
                       const Placement& rank);

// Returns whether the options ask for a certain part of the job for this process, as --gpus and
// --cpus-per-rank do.
bool names_a_share(const Policy& policy);

// Gives each rank its CPUs, and fills in `plan.moves`. `gpus` are all the GPUs that the job uses or
// sees. The next two functions are the main ways in which it does that.
void choose_cpus(Plan& plan, const Machine& machine, const Job& job, const Policy& policy,
                 const std::vector<GrantedGpu>& gpus);

// Divides `plan.pool` among the ranks, so that each has the slices of its GPUs to itself.
void assign_cpus(Plan& plan, const Machine& machine, const Job& job, const Policy& policy,
                 const std::vector<GrantedGpu>& gpus);

// The result of `exchange_among_tasks`.
struct Exchange {
  // The new CPUs for each row of the plan. The list is empty if no rank of the node moves.
  std::vector<CpuSet> cpus;
  // If no rank moves, this tells the user why.
  std::string_view why_not;
};
// Lets the ranks exchange the CPUs that their launcher gave them, so that each has as many as
// before, but nearer to its GPU. `visible` are the GPUs that this rank sees. `counted` are the GPUs
// among which the near CPUs are shared out (see near.hpp).
Exchange exchange_among_tasks(const Plan& plan, const Machine& machine, const Job& job,
                              const GpuList& visible, const GpuList& counted);

// Checks whether the plan's CPUs would leave the job worse off than the CPUs that its launcher gave
// it. Returns a description of the harm for the user, or an empty string if there is none.
std::string find_harm(const Plan& plan, const Machine& machine, const Job& job,
                      const Policy& policy, const GpuList& counted);

// Returns the slice of each of `gpus`. A GPU's slice is the part of `pool` that it has to itself
// when every one of `gpus` has a rank.
std::vector<CpuSet> slices_of(const Machine& machine, const Job& job, const Policy& policy,
                              const CpuSet& pool, const GpuList& gpus);

// Returns whether the team's CPUs belong to this job alone, so that all of them can be handed out
// to its ranks. Pass true for `other_jobs` if the node has GPUs that are not this job's.
bool owns_pool(const Machine& machine, const Job& job, const Team& team, const Policy& policy,
               bool other_jobs);

// Adds remarks that say how near each rank's CPUs are to its GPUs, and which GPUs the firmware does
// not tie to any CPUs.
void check_nearness(Plan& plan, const Machine& machine, const Job& job, const Policy& policy);

// Chooses the NUMA nodes for each rank's memory. The ranks must have their CPUs already.
void assign_memory(Plan& plan, const Machine& machine, const Job& job, const Policy& policy);

// Gives each rank the network ports that are nearest to its GPUs, all on one fabric.
void assign_nics(Plan& plan, const Machine& machine, const Job& job, const Policy& policy);

// Lists the environment variables that tell a program, and the libraries in it, where it has been
// placed. A variable is left out if setting it would change nothing.
void assign_variables(Plan& plan, const Machine& machine, const Job& job, const Policy& policy);

// Parses a value of --env, which has the form `NAME=TEMPLATE`. It fails on a name that a shell
// would not accept, and on an unknown placeholder.
VariableTemplate parse_template(std::string_view text);

// The values that the placeholders in a template stand for.
struct TemplateValues {
  const Placement& rank;
  size_t size = 0; // the number of ranks on the node
  GlobalRank global = {0, 0};
};

// Fills in the placeholders of a template. It fails on `{global_rank}` or `{global_size}` if the
// job launcher does not tell that number.
std::string expand_template(std::string_view text, const TemplateValues& values);

} // namespace gpubind
