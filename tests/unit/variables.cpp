// What a program is told: visible lists, threads, network ports and templates.

#include "nodes.hpp"

using namespace gpubind;
using namespace gpubind::test;
using Catch::Contains;

namespace {

// A port on each of `nodes`, called mlx5_0, mlx5_1 and so on, or hsn0 and cxi0.
Machine with_ports(const std::vector<int>& nodes, Fabric fabric = Fabric::verbs,
                   const Shape& shape = {}) {
  Machine machine = make_machine(shape);
  for (const int node : nodes) {
    const auto number = static_cast<unsigned>(machine.nics.size());
    const bool slingshot = fabric == Fabric::slingshot;
    machine.nics.push_back(
        {{{0, 0x40 + number, 0, 0}, 0x15b3, 1, 0x0207, machine.cpus_of_node(node), ""},
         fabric,
         cat(slingshot ? "hsn" : "mlx5_", number),
         slingshot ? cat("cxi", number) : ""});
  }
  return machine;
}

Texts ports_of(const Machine& machine, const Ask& ask) {
  return variable_of(plan_for(machine, ask), "UCX_NET_DEVICES");
}

// The last rank's variables, but for gpubind's own and OpenMP's.
std::string lists_of(const Plan& plan) {
  return join(plan.ranks.back().variables, "", [](const Assignment& a) {
    return contains(a.name, "GPUBIND") || contains(a.name, "OMP") || contains(a.name, "AFFINITY")
               ? ""
               : a.name + "=" + a.value + " ";
  });
}

} // namespace

TEST_CASE("a rank that sees what it saw gets no list") {
  for (const char* vendor : {"nvidia", "amd"}) {
    Machine machine = make_machine({.vendor = vendor});
    for (Gpu& gpu : machine.gpus)
      gpu.runtime_order = gpu.vendor->cuda ? -1 : 3 - gpu.index;
    CHECK(lists_of(plan_for(machine, {4, "view=all"})).empty());
    CHECK(lists_of(plan_for(machine, {1})).empty());
  }
  CHECK(lists_of(plan_for(make_machine(), {2, "", "CUDA_VISIBLE_DEVICES=2,3"})) ==
        "CUDA_VISIBLE_DEVICES=3 ");
}

TEST_CASE("an AMD rank keeps the user's variable and never gets one that Ray refuses") {
  const Machine machine = make_machine({.vendor = "amd"});
  for (const std::string name : {"HIP", "CUDA", "ROCR"})
    CHECK(lists_of(plan_for(machine, {2, "", name + "_VISIBLE_DEVICES=1,3"})) ==
          name + "_VISIBLE_DEVICES=3 ");
  CHECK(lists_of(plan_for(machine, {4})) == "ROCR_VISIBLE_DEVICES=3 HIP_VISIBLE_DEVICES=0 ");
  Job python = job_for(machine, {}, 2);
  python.program.counts_devices = true;
  CHECK(lists_of(place(machine, python, request_of("gpus=1,3"))) == "HIP_VISIBLE_DEVICES=1,3 ");
  CHECK(lists_of(place(machine, python, request_of("cpu-only-ranks=1"))) ==
        "HIP_VISIBLE_DEVICES=-1 ");
}

TEST_CASE("Cambricon's CN list comes before its MLU list") {
  const Machine machine = make_machine({.vendor = "cambricon"});
  CHECK(lists_of(plan_for(machine, {2, "", "CN_VISIBLE_DEVICES=3,1"})) == "CN_VISIBLE_DEVICES=1 ");
  CHECK(lists_of(plan_for(machine, {2, "", "CN_VISIBLE_DEVICES=3,1 MLU_VISIBLE_DEVICES=0"})) ==
        "CN_VISIBLE_DEVICES=1 MLU_VISIBLE_DEVICES=1 ");
}

TEST_CASE("the thread count fits a quota and may be left alone") {
  const Machine machine = make_machine();
  Job job = job_for(machine, {}, 2);
  const auto threads = [&](int quota, std::string_view flags) {
    job.cpu_quota = quota;
    return variable_of(place(machine, job, request_of(flags)), "OMP_NUM_THREADS")[0];
  };
  CHECK(Texts{threads(0, ""), threads(7, ""), threads(1, ""), threads(99, "")} ==
        Texts{"8", "3", "1", "8"});
  CHECK(threads(2, "omp-threads=5") == "5");
  CHECK(threads(2, "omp-threads=5 omp-threads=None") == "unset");
}

TEST_CASE("GPUs share out equally near ports and skip those that are down") {
  Machine machine = with_ports({0, 0, 1, 1});
  CHECK(ports_of(machine, {4, "nic"}) == Texts{"mlx5_0:1", "mlx5_1:1", "mlx5_2:1", "mlx5_3:1"});
  CHECK(ports_of(machine, {1, "nic", "CUDA_VISIBLE_DEVICES=3"}) == Texts{"mlx5_3:1"});
  CHECK(ports_of(machine, {4})[0] == "unset");
  CHECK(ports_of(machine, {4, "nic", "UCX_NET_DEVICES=all"})[0] == "unset");
  machine.gpus[0].pci.bridges = machine.nics[1].pci.bridges = "root/switch";
  CHECK(ports_of(machine, {4, "nic"})[0] == "mlx5_1:1");
  machine.nics[2].up = false;
  CHECK(ports_of(machine, {4, "nic"})[2] == "mlx5_3:1");
}

TEST_CASE("a rank gets every rail of its GPUs and NCCL one list for the node") {
  const Machine machine = with_ports({0, 0, 1, 1, 2}, Fabric::verbs, {.nodes = 3});
  CHECK(ports_of(machine, {2, "nic"}) == Texts{"mlx5_0:1,mlx5_1:1", "mlx5_2:1,mlx5_3:1"});
  for (const char* list : {"", "CUDA_VISIBLE_DEVICES=1,2"})
    CHECK(variable_of(plan_for(machine, {2, "nic", list}), "NCCL_IB_HCA") ==
          Texts(2, "=mlx5_0:1,mlx5_1:1,mlx5_2:1,mlx5_3:1"));
  const Machine efa = with_ports({0, 0, 0, 0, 1}, Fabric::efa, {.gpu_nodes = {0, 1}});
  CHECK(variable_of(plan_for(efa, {2, "nic"}), "FI_EFA_IFACE") ==
        Texts{"mlx5_0,mlx5_1,mlx5_2,mlx5_3", "mlx5_4"});
}

TEST_CASE("a much slower port of the same fabric is used only if it is named") {
  Machine machine = with_ports({0, 1}, Fabric::verbs, {.gpu_nodes = {0, 1}});
  machine.nics[0].rate = 25;
  machine.nics[1].rate = 400;
  CHECK(ports_of(machine, {2, "nic"}) == Texts(2, "mlx5_1:1"));
  CHECK(ports_of(machine, {2, "nic=mlx5_*"}) == Texts{"mlx5_0:1", "mlx5_1:1"});
}

TEST_CASE("ports are chosen by a list or a pattern") {
  const Machine machine = with_ports({0, 0, 1, 1});
  for (const char* flag :
       {"nic=mlx5_1,mlx5_3:1", "nic=mlx5_[13]", "nic=[MLX5_1;'mlx5_3']", "nic=*[1,3]:?"})
    CHECK(ports_of(machine, {2, flag}) == Texts{"mlx5_1:1", "mlx5_3:1"});
  CHECK_THAT(warnings_of(plan_for(machine, {2, "nic=mlx5_0,ib0"})), Contains("called 'ib0'"));
  CHECK(ports_of(machine, {2, "nic=off"})[0] == "unset");
  CHECK_FALSE(request_of("nic nic=None").nic);
  CHECK_THROWS_WITH(request_of("nic=2"), Contains("list of ports"));
}

TEST_CASE("libfabric is given no name that is the start of another") {
  Machine machine = with_ports({0, 0, 1, 1});
  machine.nics[3].name = "mlx5_10";
  CHECK(variable_of(plan_for(machine, {4, "nic"}), "FI_VERBS_DEVICE_NAME") ==
        Texts{"mlx5_0", "unset", "mlx5_2", "mlx5_10"});
}

TEST_CASE("Slingshot ports go to Cray MPICH or else to libfabric") {
  const Machine machine = with_ports({1, 0}, Fabric::slingshot);
  const auto told = [&](std::string_view variables) {
    return lists_of(plan_for(machine, {4, "nic view=all", variables}));
  };
  CHECK(told("") == "FI_CXI_DEVICE_NAME=cxi0 ");
  CHECK(told("CRAY_MPICH_VERSION=8.1.31") ==
        "MPICH_OFI_NIC_POLICY=USER MPICH_OFI_NIC_MAPPING=0:2-3;1:0-1 ");
  CHECK(told("CRAY_MPICH_VERSION=8.1.31 MPICH_OFI_NIC_POLICY=GPU").empty());
  Job python = job_for(machine, {}, 4);
  python.program.counts_devices = true; // and so likely to use NCCL
  CHECK(variable_of(place(machine, python, request_of("nic")), "FI_CXI_DEVICE_NAME") ==
        Texts(4, "cxi0,cxi1"));
}

TEST_CASE("a template is filled with the rank's placement") {
  const Machine machine = with_ports({0, 0, 1, 1});
  const auto filled = [&](std::string_view text, std::string_view flags = "view=own") {
    return variable_of(plan_for(machine, {2, cat(flags, " env=A=old env=A=", text), "A=mine"}),
                       "A")[1];
  };
  CHECK(filled("{rank}/{size}:{gpu}:{gpus}:{device}") == "1/2:2:2,3:0");
  CHECK(filled("{cpus}:{cores}:{NUMA}:{nic}:{nics}") == "8-15:8:1:mlx5_2:mlx5_2,mlx5_3");
  CHECK(filled("{device}:{pci}", "view=all") == "1:0000:11:00.0");
  CHECK(filled("{{rank}}${HOME}{}{0}{a=b}{{cpus}:2}{") == "{rank}${HOME}{}{0}{a=b}{8-15:2}{");
  CHECK(filled("").empty());
  CHECK_THROWS_WITH(request_of("env=A={rnak}"), Contains("use one of rank,"));
  for (const char* flag : {"env=A", "env==1", "env=1A=1", "env=A;b=1", "env=GPUBIND_STATE=1"})
    CHECK_THROWS_AS(request_of(flag), Error);
}
