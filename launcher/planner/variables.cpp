// Lists the environment variables that each rank gets: its visible list, OpenMP's settings, the
// network ports for communication libraries, the GPUBIND_PLACED_* summary, and those of --env.

#include "planner/steps.hpp"

#include <map>
#include <utility>

namespace gpubind {
namespace {

using Names = std::vector<std::string_view>;

// Returns the list of the first `count` indexes, such as `0,1,2`.
std::string count_up(size_t count) {
  return join(Names(count), ",", [index = 0](auto) mutable { return index++; });
}

std::string port_name(const Nic* nic) {
  return cat(nic->name, ":", nic->port);
}

// Returns the value for Cray MPICH's MPICH_OFI_NIC_MAPPING. In `0:0-1;1:2-3`, ranks 0 and 1 use NIC
// 0, and ranks 2 and 3 use NIC 1. The mapping must name every rank of the node, and it numbers the
// NICs as libfabric lists them. So this returns an empty string if the plan lacks some ranks, or if
// libfabric's list may lack some NICs. It also does so if Cray MPICH is not in use.
std::string cray_nic_mapping(const Plan& plan, const Machine& machine, const Job& job) {
  if (!job.environment.has("CRAY_MPICH_VERSION") || job.environment.has("FI_CXI_DEVICE_NAME") ||
      std::cmp_not_equal(plan.ranks.size(), job.size) ||
      std::ranges::any_of(
          machine.nics, [](const Nic& nic) { return nic.fabric == Fabric::slingshot && !nic.up; }))
    return "";
  std::map<int, RankSet> users;
  for (const Placement& rank : plan.ranks) {
    const auto number = number_after(rank.nic != nullptr ? rank.nic->fabric_name : "", "cxi");
    if (!number || !rank.rank)
      return "";
    users[*number].add(static_cast<int>(*rank.rank));
  }
  return join(users, ";", [](const auto& nic) { return cat(nic.first, ":", nic.second); });
}

class VariableWriter {
public:
  VariableWriter(Placement& rank, const Plan& plan, const Machine& machine, const Job& job,
                 const Policy& policy)
      : rank_(rank), plan_(plan), machine_(machine), job_(job), policy_(policy),
        size_(job.size > 0 ? job.size : plan.ranks.size()) {}

  void write_visible() {
    const Names names = visible_names();
    rank_.visible_count = static_cast<int>(names.size());
    if (!rank_.gpus.empty())
      rank_.home =
          static_cast<VisibleOrdinal>(std::ranges::find(names, rank_.gpus[0].name) - names.begin());
    const bool unchanged = !rank_.rank && policy_.gpus.empty() && !policy_.free_gpus &&
                           policy_.gpus_per_rank == 0 && !job_.gpus.unenforced;
    if (plan_.gpus.empty() || unchanged || plan_.keeps_view)
      return;
    const Vendor& vendor = *job_.gpus.vendor;
    const GpuList& reachable = job_.gpus.reachable;
    const size_t shown = reachable.empty() ? machine_.unlocated_gpus : reachable.size();
    // A list that names all the GPUs in their usual order would change nothing, and is left out.
    // Under --gpus free it is written even so, because scripts read it to learn what they have
    // leased.
    const bool narrows =
        job_.gpus.listed || policy_.free_gpus || join(names, ",") != count_up(shown);
    const bool keeps_list = job_.gpus.listed && names.size() == job_.gpus.allowed.size();
    if (narrows)
      write_list(vendor, job_.gpus.behind_mps && !keeps_list ? uuids_of(names) : names);
    // CUDA counts GPUs of the same model in PCI order anyway, so it need not be told to.
    const bool in_order = std::ranges::all_of(reachable, [&](const Gpu* gpu) {
      return gpu == reachable[0] ||
             (vendor.fastest_first && gpu->pci.model == reachable[0]->pci.model);
    });
    if (job_.gpus.counts_by_pci && (narrows || !in_order))
      set(vendor.pci_order_variable, std::string(vendor.pci_order_value));
    // With only its own GPUs visible, a program that opens device LOCAL_RANK needs that to be 0.
    // But scripts also use LOCAL_RANK to elect a leader, so it is changed only if the user has
    // asked for `--view own` explicitly.
    if (policy_.view == View::own && rank_.rank && job_.environment.has("LOCAL_RANK"))
      set("LOCAL_RANK", "0");
    keep_accelerate_from_binding();
  }

  void write_openmp() {
    // A rank gets no more threads than its share of the cgroup's CPU quota. More threads would use
    // the quota up early, and the kernel would then stop them for the rest of each period.
    const int quota = std::max(1, job_.cpu_quota / static_cast<int>(size_));
    if (policy_.omp_threads > 0)
      set("OMP_NUM_THREADS", cat(policy_.omp_threads));
    // A single process does not get the variable, unless it is a rank under a quota. vLLM and
    // joblib divide the cores among their workers only if it is not set.
    else if (rank_.rank && !job_.program.sets_threads && !policy_.leaves_omp_threads &&
             (job_.size != 1 || job_.cpu_quota > 0))
      set_default("OMP_NUM_THREADS",
                  cat(job_.cpu_quota > 0 ? std::min(rank_.cores, quota) : rank_.cores));
    if (policy_.omp_bind) {
      set_default("OMP_PLACES", "cores");
      set_default("OMP_PROC_BIND", "close");
    }
  }

  // Keeps a vendor's library, such as TensorRT-LLM, from moving its threads off the rank's CPUs.
  // This is done only where gpubind has chosen the CPUs. Elsewhere the library behaves as it would
  // without gpubind.
  void write_affinity() {
    const Vendor* vendor = job_.gpus.vendor;
    if (!rank_.gpus.empty() && !vendor->affinity_variable.empty() &&
        rank_.cpus != plan_.team.cpus && plan_.why_unbound.empty())
      set_default(vendor->affinity_variable, "0");
  }

  void write_nics(const std::string& cray_mapping) {
    if (rank_.nic == nullptr)
      return;
    // On Slingshot and EFA, NCCL goes through libfabric, and all its ranks must see the same ports.
    // So a program that may use NCCL, such as Python, gets the ports of all the node's GPUs.
    const auto& for_libfabric = job_.program.counts_devices ? plan_.rails : rank_.nics;
    if (rank_.nic->fabric == Fabric::slingshot)
      return write_slingshot(join(for_libfabric, ",", &Nic::fabric_name), cray_mapping);
    set_default("UCX_NET_DEVICES", join(rank_.nics, ",", port_name));
    // The leading `=` asks for exact names. Without it, NCCL takes mlx5_1 to mean mlx5_10 as well.
    set_default("NCCL_IB_HCA", "=" + join(plan_.rails, ",", port_name));
    if (rank_.nic->fabric == Fabric::efa)
      return set_default("FI_EFA_IFACE", join(for_libfabric, ",", &Nic::name));
    // Older versions of libfabric accept only one name here, and all versions match it as a prefix.
    // So the variable is set only if the rank has one port, and no other NIC's name starts that
    // way.
    const std::string& name = rank_.nic->name;
    const auto matches_too = [&](const Nic& nic) {
      return nic.name != name && nic.name.starts_with(name);
    };
    if (rank_.nics.size() == 1 && std::ranges::none_of(machine_.nics, matches_too))
      set_default("FI_VERBS_DEVICE_NAME", name);
    else
      rank_.remarks.add(Severity::reason, Code{"verbs-name-inexact"},
                        "FI_VERBS_DEVICE_NAME stays unset, as it cannot name just these ports");
  }

  void write_summary() {
    if (rank_.rank)
      set("GPUBIND_PLACED_RANK", cat(*rank_.rank));
    set("GPUBIND_PLACED_GPUS", join(rank_.gpus, ",", identify));
    set("GPUBIND_PLACED_CPUS", cat(rank_.cpus));
    set("GPUBIND_PLACED_MEMORY", cat(rank_.memory_nodes));
  }

  void write_templates() {
    for (const VariableTemplate& variable : policy_.variables) {
      std::erase_if(rank_.variables, [&](const Assignment& a) { return a.name == variable.name; });
      set(variable.name, expand_template(variable.text, {rank_, size_, global_rank()}));
    }
  }

private:
  // With this variable on, Accelerate binds a rank to the CPUs of the node's GPU number LOCAL_RANK,
  // whatever the visible list says. That would take the rank away from the GPU that it really has.
  void keep_accelerate_from_binding() {
    constexpr std::string_view name = "ACCELERATE_CPU_AFFINITY";
    if (!rank_.rank || rank_.gpus.empty() || rank_.gpus[0].gpu == nullptr ||
        !job_.environment.variables().is_on(name))
      return;
    const int accelerate_gpu = policy_.view == View::own ? 0 : static_cast<int>(*rank_.rank);
    if (accelerate_gpu == rank_.gpus[0].gpu->index)
      return;
    set(name, "0");
    rank_.remarks.add(Severity::reason, Code{"accelerate-affinity"}, name,
                      " is turned off, since Accelerate would bind this rank next to another GPU");
  }

  // Returns the rank's number and the number of ranks in the whole job. A job that no launcher has
  // started has only one node, so these are the local numbers. The launcher tells only this
  // process's number. For the other rows, which only `gpubind plan` shows, we assume that the ranks
  // of a node have consecutive numbers.
  [[nodiscard]] GlobalRank global_rank() const {
    const int local = static_cast<int>(rank_.rank.value_or(LocalRank{}));
    if (job_.launcher == "none" || (job_.launcher == "manual" && !job_.global.rank))
      return {local, static_cast<int>(size_)};
    GlobalRank global = job_.global;
    if (global.rank)
      *global.rank += local - static_cast<int>(job_.rank.value_or(LocalRank{}));
    return global;
  }

  // Replaces each name by the GPU's UUID, where that is known. A client of an MPS daemon needs
  // UUIDs, because its indexes would count within the daemon's list.
  [[nodiscard]] Names uuids_of(Names names) const {
    for (std::string_view& name : names)
      if (const Gpu* gpu = std::ranges::find(plan_.gpus, name, &GrantedGpu::name)->gpu;
          gpu != nullptr && !gpu->uuid.empty())
        name = gpu->uuid;
    return names;
  }

  // Returns the names of the GPUs that the rank is to see, in the order in which it sees them.
  [[nodiscard]] Names visible_names() const {
    Names names;
    if (plan_.view != View::all)
      for (const GrantedGpu& granted : rank_.gpus)
        names.push_back(granted.name);
    if (rank_.gpus.empty())
      return names;
    if (plan_.view != View::own)
      for (const GrantedGpu& granted : plan_.gpus)
        if (plan_.view == View::all ||
            std::ranges::count(rank_.gpus, granted.name, &GrantedGpu::name) == 0)
          names.push_back(granted.name);
    // Some runtimes cannot reorder GPUs, and Ascend's refuses a list that does not ascend.
    if (!job_.gpus.vendor->keeps_order)
      std::ranges::stable_sort(names, {}, leading_number);
    return names;
  }

  // Writes the rank's visible list. A vendor may have several variables for it, and the list goes
  // into those that the user has set. If the user has set none on AMD, a Python program gets only
  // HIP_VISIBLE_DEVICES, and any other program gets ROCR_VISIBLE_DEVICES too. HIP's variable is set
  // in both cases, because Ray refuses ROCr's list unless HIP's is set.
  void write_list(const Vendor& vendor, const Names& names) {
    const auto is_set = [&](std::string_view name) {
      return job_.environment.get(name).has_value();
    };
    const std::string list = join(names, ",");
    Names stacked = split(vendor.stacked_variables, ',');
    if (job_.gpus.listed)
      std::erase_if(stacked, std::not_fn(is_set));
    else
      stacked.resize(std::min<size_t>(stacked.size(), 1));
    const bool preferred = !vendor.preferred_variable.empty() && is_set(vendor.preferred_variable);
    if (preferred)
      set(vendor.preferred_variable, list);
    const bool in_base =
        is_set(vendor.variable) ||
        (!preferred && (stacked.empty() || !(job_.gpus.listed || job_.program.counts_devices)));
    if (in_base)
      set(vendor.variable, list.empty() && vendor.is_mask ? "-1" : list);
    // The indexes in the stacked and dependent variables count within the list in
    // `vendor.variable`. If we have written that list, they must let all of it through, so they
    // become `0,1,...`. Otherwise the stacked variables hold the list itself. An empty list is then
    // written as `-1`, because older versions of HIP take an empty variable to mean that there is
    // no list.
    if (in_base && !vendor.dependent_variable.empty() && is_set(vendor.dependent_variable))
      stacked.push_back(vendor.dependent_variable);
    for (const std::string_view name : stacked)
      set(name, in_base ? count_up(names.size()) : list.empty() ? "-1" : list);
  }

  // Tells either libfabric or Cray MPICH which NICs to use, but never both. Cray MPICH numbers only
  // the NICs that libfabric shows it, so limiting libfabric would make the mapping wrong.
  void write_slingshot(std::string devices, const std::string& cray_mapping) {
    if (job_.environment.has("MPICH_OFI_NIC_POLICY")) {
      rank_.remarks.add(Severity::reason, Code{"variable-kept"},
                        "MPICH_OFI_NIC_POLICY is set already, and chooses the NIC");
    } else if (cray_mapping.empty()) {
      set_default("FI_CXI_DEVICE_NAME", std::move(devices));
    } else {
      set_default("MPICH_OFI_NIC_POLICY", "USER");
      set_default("MPICH_OFI_NIC_MAPPING", cray_mapping);
    }
  }

  void set(std::string_view name, std::string value) {
    rank_.variables.push_back({std::string(name), std::move(value)});
  }

  // Sets the variable only if the user has not set it.
  void set_default(std::string_view name, std::string value) {
    if (job_.environment.has(name))
      rank_.remarks.add(Severity::reason, Code{"variable-kept"}, name, " is set already and stays");
    else
      rank_.variables.push_back({std::string(name), std::move(value), true});
  }

  Placement& rank_;
  const Plan& plan_;
  const Machine& machine_;
  const Job& job_;
  const Policy& policy_;
  size_t size_;
};

} // namespace

void assign_variables(Plan& plan, const Machine& machine, const Job& job, const Policy& policy) {
  const std::string cray_mapping = policy.nic ? cray_nic_mapping(plan, machine, job) : "";
  for (Placement& rank : plan.ranks) {
    VariableWriter writer(rank, plan, machine, job, policy);
    writer.write_visible();
    writer.write_openmp();
    writer.write_affinity();
    if (policy.nic)
      writer.write_nics(cray_mapping);
    writer.write_summary();
    writer.write_templates();
  }
}

} // namespace gpubind
