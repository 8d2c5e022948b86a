#include "planner/steps.hpp"

#include <map>
#include <utility>

namespace gpubind {
namespace {

using Names = std::vector<std::string_view>;

std::string count_up(size_t count) {
  return join(Names(count), ",", [index = 0](auto) mutable { return index++; });
}

std::string port_name(const Nic* nic) {
  return cat(nic->name, ":", nic->port);
}

// Cray MPICH's `0:0-1;1:2-3`: each NIC's number, and its ranks. It must name every rank of the
// node, and counts NICs as libfabric lists them. Empty where that cannot be had.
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
    // Scripts read the list to learn which GPUs they have leased.
    const bool narrows =
        job_.gpus.listed || policy_.free_gpus || join(names, ",") != count_up(shown);
    const bool keeps_list = job_.gpus.listed && names.size() == job_.gpus.allowed.size();
    if (narrows)
      write_list(vendor, job_.gpus.behind_mps && !keeps_list ? uuids_of(names) : names);
    // CUDA counts GPUs of one model in PCI order anyway.
    const bool in_order = std::ranges::all_of(reachable, [&](const Gpu* gpu) {
      return gpu == reachable[0] ||
             (vendor.fastest_first && gpu->pci.model == reachable[0]->pci.model);
    });
    if (job_.gpus.counts_by_pci && (narrows || !in_order))
      set(vendor.pci_order_variable, std::string(vendor.pci_order_value));
    // Scripts elect a leader by LOCAL_RANK, so only an explicit request rewrites it.
    if (policy_.view == View::own && rank_.rank && job_.environment.has("LOCAL_RANK"))
      set("LOCAL_RANK", "0");
    keep_accelerate_from_binding();
  }

  void write_openmp() {
    // Threads past the quota would be stopped in turn, each time for the rest of a period.
    const int quota = std::max(1, job_.cpu_quota / static_cast<int>(size_));
    if (policy_.omp_threads > 0)
      set("OMP_NUM_THREADS", cat(policy_.omp_threads));
    // vLLM and joblib divide the cores among their workers only if the variable is not set.
    else if (rank_.rank && !job_.program.sets_threads && !policy_.leaves_omp_threads &&
             (job_.size != 1 || job_.cpu_quota > 0))
      set_default("OMP_NUM_THREADS",
                  cat(job_.cpu_quota > 0 ? std::min(rank_.cores, quota) : rank_.cores));
    if (policy_.omp_bind) {
      set_default("OMP_PLACES", "cores");
      set_default("OMP_PROC_BIND", "close");
    }
  }

  // Only where gpubind has chosen the CPUs. Elsewhere those libraries do as they would without it.
  void write_affinity() {
    const Vendor* vendor = job_.gpus.vendor;
    if (!rank_.gpus.empty() && !vendor->affinity_variable.empty() &&
        rank_.cpus != plan_.team.cpus && plan_.why_unbound.empty())
      set_default(vendor->affinity_variable, "0");
  }

  void write_nics(const std::string& cray_mapping) {
    if (rank_.nic == nullptr)
      return;
    // On these fabrics NCCL goes through libfabric, and its ranks must all see the same ports.
    const auto& for_libfabric = job_.program.counts_devices ? plan_.rails : rank_.nics;
    if (rank_.nic->fabric == Fabric::slingshot)
      return write_slingshot(join(for_libfabric, ",", &Nic::fabric_name), cray_mapping);
    set_default("UCX_NET_DEVICES", join(rank_.nics, ",", port_name));
    // Without the `=`, NCCL takes mlx5_1 to mean mlx5_10 as well.
    set_default("NCCL_IB_HCA", "=" + join(plan_.rails, ",", port_name));
    if (rank_.nic->fabric == Fabric::efa)
      return set_default("FI_EFA_IFACE", join(for_libfabric, ",", &Nic::name));
    // Older versions of libfabric take one name only, and all take it as a prefix.
    const std::string& name = rank_.nic->name;
    const auto is_mistaken = [&](const Nic& nic) {
      return nic.name != name && nic.name.starts_with(name);
    };
    if (rank_.nics.size() == 1 && std::ranges::none_of(machine_.nics, is_mistaken))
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
    const int its_choice = policy_.view == View::own ? 0 : static_cast<int>(*rank_.rank);
    if (its_choice == rank_.gpus[0].gpu->index)
      return;
    set(name, "0");
    rank_.remarks.add(Severity::reason, Code{"accelerate-affinity"}, name,
                      " is turned off, since Accelerate would bind this rank next to another GPU");
  }

  // A job that no launcher has started has one node. Another rank's number is shown only by
  // `plan`, which takes the node's ranks to follow each other.
  [[nodiscard]] GlobalRank global_rank() const {
    const int local = static_cast<int>(rank_.rank.value_or(LocalRank{}));
    if (job_.launcher == "none" || (job_.launcher == "manual" && !job_.global.rank))
      return {local, static_cast<int>(size_)};
    GlobalRank global = job_.global;
    if (global.rank)
      *global.rank += local - static_cast<int>(job_.rank.value_or(LocalRank{}));
    return global;
  }

  [[nodiscard]] Names uuids_of(Names names) const {
    for (std::string_view& name : names)
      if (const Gpu* gpu = std::ranges::find(plan_.gpus, name, &GrantedGpu::name)->gpu;
          gpu != nullptr && !gpu->uuid.empty())
        name = gpu->uuid;
    return names;
  }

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
    // Ascend's runtime refuses any other order.
    if (!job_.gpus.vendor->keeps_order)
      std::ranges::stable_sort(names, {}, leading_number);
    return names;
  }

  // Into the variables that the user chose. Where there are none, a Python program gets HIP's
  // alone and any other gets ROCr's too, since Ray refuses ROCr's list unless HIP's is set.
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
    // These count within the base list, so they must let all of it through. Older versions of HIP
    // take an empty list for no list.
    if (in_base && !vendor.dependent_variable.empty() && is_set(vendor.dependent_variable))
      stacked.push_back(vendor.dependent_variable);
    for (const std::string_view name : stacked)
      set(name, in_base ? count_up(names.size()) : list.empty() ? "-1" : list);
  }

  // Cray MPICH numbers the NICs that libfabric leaves it, so only one of the two may be told.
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
