#include "core/plan/variables.hpp"

namespace gpubind {
namespace {

class VariableWriter {
public:
  VariableWriter(Placement& rank, const Job& job, const Policy& policy)
      : rank_(rank), job_(job), policy_(policy) {}

  void write_visible(View view, const std::vector<GrantedGpu>& gpus) {
    const std::vector<std::string_view> names = visible_names(view, gpus);
    rank_.visible_count = static_cast<int>(names.size());
    if (!rank_.gpus.empty())
      rank_.home =
          static_cast<VisibleOrdinal>(std::ranges::find(names, rank_.gpus[0].name) - names.begin());
    const bool unchanged = !rank_.rank && policy_.gpus.empty() && !policy_.free_gpus &&
                           policy_.gpus_per_rank == 0 && !job_.gpus.unenforced;
    if (gpus.empty() || unchanged)
      return;
    const Vendor& vendor = *job_.gpus.vendor;
    set(vendor.variable, join(names, ","));
    // These count within the list just written, so they must let all of it through.
    for (const std::string_view stacked : split(vendor.stacked_variables, ','))
      if (job_.environment.get(stacked))
        set(stacked, join(names, ",", [index = 0](auto) mutable { return index++; }));
    if (job_.gpus.counts_by_pci)
      set(vendor.pci_order_variable, std::string(vendor.pci_order_value));
    // Scripts elect a leader by LOCAL_RANK, so only an explicit request rewrites it.
    if (policy_.view == View::own && rank_.rank && job_.environment.has("LOCAL_RANK"))
      set("LOCAL_RANK", "0");
  }

  void write_openmp() {
    if (policy_.omp_threads > 0)
      set("OMP_NUM_THREADS", cat(policy_.omp_threads));
    else if (rank_.rank && !job_.program.sets_threads)
      set_default("OMP_NUM_THREADS", cat(rank_.cores));
    if (policy_.omp_bind) {
      set_default("OMP_PLACES", "cores");
      set_default("OMP_PROC_BIND", "close");
    }
  }

  void write_nic() {
    const Nic* nic = rank_.nic;
    if (!policy_.nic || nic == nullptr)
      return;
    if (nic->fabric == Fabric::slingshot) // NCCL reaches Slingshot through libfabric
      return set_default("FI_CXI_DEVICE_NAME", nic->fabric_name);
    set_default("UCX_NET_DEVICES", cat(nic->name, ":", nic->port));
    // Without the `=`, NCCL takes mlx5_1 to mean mlx5_10 as well.
    set_default("NCCL_IB_HCA", cat("=", nic->name, ":", nic->port));
    set_default(nic->fabric == Fabric::efa ? "FI_EFA_IFACE" : "FI_VERBS_DEVICE_NAME", nic->name);
  }

  void write_summary() {
    if (rank_.rank)
      set("GPUBIND_PLACED_RANK", cat(*rank_.rank));
    set("GPUBIND_PLACED_GPUS", join(rank_.gpus, ",", identify));
    set("GPUBIND_PLACED_CPUS", cat(rank_.cpus));
    set("GPUBIND_PLACED_MEMORY", cat(rank_.memory_nodes));
  }

private:
  [[nodiscard]] std::vector<std::string_view>
  visible_names(View view, const std::vector<GrantedGpu>& gpus) const {
    std::vector<std::string_view> names;
    if (view != View::all)
      for (const GrantedGpu& granted : rank_.gpus)
        names.push_back(granted.name);
    if (view == View::own || rank_.gpus.empty())
      return names;
    for (const GrantedGpu& granted : gpus)
      if (view == View::all || std::ranges::count(rank_.gpus, granted.name, &GrantedGpu::name) == 0)
        names.push_back(granted.name);
    return names;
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
  const Job& job_;
  const Policy& policy_;
};

} // namespace

void assign_variables(Plan& plan, const Job& job, const Policy& policy,
                      const std::vector<GrantedGpu>& gpus) {
  for (Placement& rank : plan.ranks) {
    VariableWriter writer(rank, job, policy);
    writer.write_visible(plan.view, gpus);
    writer.write_openmp();
    writer.write_nic();
    writer.write_summary();
  }
}

} // namespace gpubind
