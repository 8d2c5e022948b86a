#include "job/slurm.hpp"
#include "nodes.hpp"

using namespace gpubind;
using namespace gpubind::test;
using Catch::Contains;

namespace {

Plan slurm_task(const Machine& machine, int task, int tasks, std::string_view mask,
                std::string_view variables) {
  Job job = job_for(machine, environment_of(variables), tasks);
  job.rank = LocalRank{task};
  job.cpus = parse_set<CpuSet>(mask);
  read_slurm_step(job, machine);
  Plan plan = place(machine, job, {});
  plan.ranks = {plan.own()};
  return plan;
}

} // namespace

TEST_CASE("a shuffled visible list keeps each rank next to its own GPU") {
  const Machine machine = make_machine({.gpu_nodes = {0, 0, 0, 0, 1, 1, 1, 1}});
  const Plan plan = plan_for(machine, {8, "", "CUDA_VISIBLE_DEVICES=3,6,5,4,0,7,1,2"});
  CHECK(variable_of(plan, "CUDA_VISIBLE_DEVICES") == Texts{"3", "6", "5", "4", "0", "7", "1", "2"});
  CHECK(cpus_of(plan) == Texts{"6-7", "12-13", "10-11", "8-9", "0-1", "14-15", "2-3", "4-5"});
}

TEST_CASE("CPU numbers that run in neither NUMA nor GPU order are followed") {
  const Machine machine = example_machine();
  CHECK(cpus_of(plan_for(machine, {2, "smt=1"})) ==
        Texts{"1,3,5,7,9,11,13,15", "0,2,4,6,8,10,12,14"});
}

TEST_CASE("a visible list ends at its first bad entry") {
  const Machine machine = make_machine();
  const auto gpus = [&](std::string_view list) {
    return gpus_of(plan_for(machine, {1, "", cat("CUDA_VISIBLE_DEVICES=", list)}))[0];
  };
  CHECK(gpus("0,2,-1,1") == "0,2");
  CHECK(gpus("1,9,2") == "1");
  CHECK(gpus("").empty());
  CHECK(gpus("NoDevFiles").empty());
  CHECK(gpus("1,1").empty());
  CHECK(gpus("3,\t1\r") == "3,1");
  CHECK_THAT(warnings_of(plan_for(machine, {1, "", "CUDA_VISIBLE_DEVICES=1,9"})), Contains("'9'"));
  CHECK_THAT(warnings_of(plan_for(machine, {1, "", "CUDA_VISIBLE_DEVICES=0-3"})),
             Contains("'0-3'"));
  CHECK(warnings_of(plan_for(machine, {1, "", "CUDA_VISIBLE_DEVICES=-1"})).empty());
}

TEST_CASE("a GPU may be named by index or UUID or prefix or PCI address") {
  const Machine machine = make_machine();
  for (const char* name : {"2", "GPU-ab12cdef-0000", "gpu-AB12", "ab12cdef", "0000:12:00.0",
                           "00000000:12:00.0", "12:00.0"})
    CHECK(gpus_of(plan_for(machine, {1, cat("gpus=", name)})) == Texts{"2"});
  const Plan listed = plan_for(machine, {2, "", "CUDA_VISIBLE_DEVICES=GPU-ab13,GPU-ab10cdef-0000"});
  CHECK(cpus_of(listed) == Texts{"12-15", "0-3"});
  CHECK(variable_of(listed, "CUDA_VISIBLE_DEVICES")[0] == "GPU-ab13");
  CHECK_THROWS_WITH(plan_for(machine, {1, "gpus=GPU-ab1"}), Contains("more of the UUID"));
  CHECK_THROWS_WITH(plan_for(machine, {1, "gpus=1,0000:11:00.0"}), Contains("twice"));
}

TEST_CASE("the gpus option counts within the allowance and cannot leave it") {
  const Machine machine = make_machine();
  CHECK(gpus_of(plan_for(machine, {1, "gpus=1", "CUDA_VISIBLE_DEVICES=3,2"})) == Texts{"2"});
  for (const char* flag : {"gpus=2", "gpus=0000:10:00.0", "gpus=GPU-ab10"})
    CHECK_THROWS_WITH(plan_for(machine, {1, flag, "CUDA_VISIBLE_DEVICES=3,2"}),
                      Contains("there is no GPU"));
}

TEST_CASE("under a device cgroup GPU 0 is the first that is left") {
  Machine machine = make_machine();
  CHECK(cpus_of(plan_for(machine, {1, "gpus=0", "CUDA_VISIBLE_DEVICES=0 SLURM_STEP_GPUS=3"})) ==
        Texts{"12-15"});
  machine.gpus[0].usable = machine.gpus[1].usable = false;
  const Plan plan = plan_for(machine, {1, "gpus=0", "CUDA_VISIBLE_DEVICES=0"});
  CHECK(cpus_of(plan) == Texts{"8-11"});
  CHECK(variable_of(plan, "CUDA_VISIBLE_DEVICES") == Texts{"0"});
}

TEST_CASE("indexes of unlike GPUs are trusted only in PCI order") {
  Machine machine = make_machine({.gpu_nodes = {0, 1}});
  machine.gpus[1].pci.model = 2;
  const Plan unknown = plan_for(machine, {1, "", "CUDA_VISIBLE_DEVICES=0"});
  CHECK(gpus_of(unknown) == Texts{"?"});
  CHECK(cpus_of(unknown) == Texts{"0-15"});
  CHECK(variable_of(unknown, "CUDA_DEVICE_ORDER") == Texts{"unset"});
  CHECK_THAT(warnings_of(unknown), Contains("CUDA_DEVICE_ORDER=PCI_BUS_ID"));
  CHECK(
      cpus_of(plan_for(machine, {1, "", "CUDA_VISIBLE_DEVICES=1 CUDA_DEVICE_ORDER=PCI_BUS_ID"})) ==
      Texts{"8-15"});
  CHECK(variable_of(plan_for(machine, {2}), "CUDA_VISIBLE_DEVICES") == Texts{"0", "1"});
  CHECK(variable_of(plan_for(machine, {2}), "CUDA_DEVICE_ORDER")[1] == "PCI_BUS_ID");
  CHECK(variable_of(plan_for(machine, {2, "view=all"}), "CUDA_VISIBLE_DEVICES")[1] == "unset");
  // Ranks that pick their GPUs by number must find the fastest at 0, as they would without gpubind.
  for (const Ask& ask : {Ask{2, "view=all"}, Ask{2, "mode=safe"},
                         Ask{2, "view=all", "CUDA_DEVICE_ORDER=FASTEST_FIRST"}}) {
    const Plan by_number = plan_for(machine, ask);
    CHECK(variable_of(by_number, "CUDA_DEVICE_ORDER") == Texts{"unset", "unset"});
    CHECK(variable_of(by_number, "CUDA_VISIBLE_DEVICES") == Texts{"unset", "unset"});
    CHECK_THAT(warnings_of(by_number), Contains("CUDA_DEVICE_ORDER=PCI_BUS_ID"));
  }
  // A lone rank must keep the fastest GPU as its device 0.
  CHECK(variable_of(plan_for(machine, {1}), "CUDA_VISIBLE_DEVICES") == Texts{"unset"});
  CHECK(variable_of(plan_for(machine, {1}), "CUDA_DEVICE_ORDER") == Texts{"unset"});
}

TEST_CASE("a grant holds on a node with unlike GPUs") {
  Machine machine = make_machine({.gpu_nodes = {0, 0, 1, 1}});
  machine.gpus[2].pci.model = machine.gpus[3].pci.model = 2;
  const std::string_view flags = GENERATE("", "view=all");
  const Plan plan = plan_for(machine, {2, flags, "SGE_HGR_gpu=0,1"});
  CHECK(gpus_of(plan) == Texts{"0", "1"});
  CHECK(variable_of(plan, "CUDA_DEVICE_ORDER") == Texts{"PCI_BUS_ID", "PCI_BUS_ID"});
  const Ask fastest_first{1, flags, "SGE_HGR_gpu=1 CUDA_DEVICE_ORDER=FASTEST_FIRST"};
  CHECK(variable_of(plan_for(machine, fastest_first), "CUDA_VISIBLE_DEVICES") ==
        Texts{machine.gpus[1].uuid});
  machine.gpus[0].uuid.clear();
  CHECK_THROWS_WITH(plan_for(machine, fastest_first), Contains("set CUDA_VISIBLE_DEVICES"));
}

TEST_CASE("each vendor's list is read as its runtime reads it") {
  const auto [vendor, variables, gpus] = GENERATE(table<const char*, const char*, const char*>({
      {"nvidia", "CUDA_VISIBLE_DEVICES=", ""},
      {"nvidia", "CUDA_VISIBLE_DEVICES=1,9,2", "1"},
      {"nvidia", "CUDA_VISIBLE_DEVICES=1,1,2", ""},
      {"amd", "HIP_VISIBLE_DEVICES=", ""},
      {"amd", "CUDA_VISIBLE_DEVICES=", ""},
      {"amd", "ROCR_VISIBLE_DEVICES=", ""},
      {"amd", "ROCR_VISIBLE_DEVICES=1,2 HIP_VISIBLE_DEVICES=", ""},
      {"amd", "HIP_VISIBLE_DEVICES=1,1,2", "1,2"},
      {"amd", "HIP_VISIBLE_DEVICES=1,9,2", "1"},
      {"amd", "ROCR_VISIBLE_DEVICES=1,1,2", "1"},
      {"amd", "GPU_DEVICE_ORDINAL=1", "0,1,2,3"},
      {"intel", "ZE_AFFINITY_MASK=", "0,1,2,3"},
      {"intel", "ZE_AFFINITY_MASK=default", "0,1,2,3"},
      {"intel", "ZE_AFFINITY_MASK=1,9,2", "1,2"},
      {"intel", "ZE_AFFINITY_MASK=2,-1,2,0", "0,2"},
      {"intel", "ZE_AFFINITY_MASK=9", ""},
  }));
  INFO(variables);
  CHECK(gpus_of(plan_for(make_machine({.vendor = vendor}), {1, "", variables})) == Texts{gpus});
}

TEST_CASE("a rank with no GPU gets a list that its runtime takes for none") {
  const Ask ask{2, "cpu-only-ranks=0"};
  CHECK(variable_of(plan_for(make_machine({.vendor = "intel"}), ask), "ZE_AFFINITY_MASK")[0] ==
        "-1");
}

TEST_CASE("OpenCL's list still fits the GPUs that ROCr shows a rank") {
  const Plan plan = plan_for(make_machine({.vendor = "amd"}),
                             {2, "", "ROCR_VISIBLE_DEVICES=2,3 GPU_DEVICE_ORDINAL=2,3"});
  CHECK(variable_of(plan, "GPU_DEVICE_ORDINAL") == Texts{"0", "0"});
}

TEST_CASE("Accelerate does not bind a rank next to the GPU that has only its number") {
  const Machine machine = make_machine({});
  const auto turned_to = [&](int ranks, std::string_view flags) {
    return variable_of(plan_for(machine, {ranks, flags, "ACCELERATE_CPU_AFFINITY=1"}),
                       "ACCELERATE_CPU_AFFINITY");
  };
  CHECK(turned_to(2, "gpus=2,3 view=all") == Texts{"0", "0"});
  CHECK(turned_to(4, "view=own") == Texts{"unset", "0", "0", "0"});
  CHECK(turned_to(4, "view=all") == Texts(4, "unset"));
}

TEST_CASE("AMD lists stack and the result is filtered only once") {
  const Machine machine = make_machine({.vendor = "amd"});
  const Plan stacked =
      plan_for(machine, {2, "", "ROCR_VISIBLE_DEVICES=3,2,1 HIP_VISIBLE_DEVICES=2,0"});
  CHECK(variable_of(stacked, "ROCR_VISIBLE_DEVICES") == Texts{"1", "3"});
  CHECK(variable_of(stacked, "HIP_VISIBLE_DEVICES") == Texts{"0", "0"});
  const Plan slurm =
      plan_for(machine, {1, "", "ROCR_VISIBLE_DEVICES=2,3 CUDA_VISIBLE_DEVICES=2,3"});
  CHECK(variable_of(slurm, "ROCR_VISIBLE_DEVICES") == Texts{"2,3"});
  CHECK(variable_of(slurm, "CUDA_VISIBLE_DEVICES") == Texts{"0,1"});
  CHECK(variable_of(plan_for(machine, {1}), "HIP_VISIBLE_DEVICES") == Texts{"unset"});
}

TEST_CASE("AMD indexes follow the runtime's order and not PCI order") {
  Machine machine = make_machine({.gpu_nodes = {0, 1}, .vendor = "amd"});
  machine.gpus[0].runtime_order = 1;
  machine.gpus[1].runtime_order = 0;
  CHECK(cpus_of(plan_for(machine, {1, "", "ROCR_VISIBLE_DEVICES=0"})) == Texts{"8-15"});
  CHECK(variable_of(plan_for(machine, {2}), "ROCR_VISIBLE_DEVICES") == Texts{"1", "0"});
}

TEST_CASE("Intel masks do not reorder and count tiles unless the hierarchy is composite") {
  Machine machine = make_machine({.vendor = "intel"});
  for (const size_t tile : {1, 3}) {
    machine.gpus[tile].pci = machine.gpus[tile - 1].pci;
    machine.gpus[tile].partition = 1;
  }
  CHECK(variable_of(plan_for(machine, {2, "", "ZE_AFFINITY_MASK=3,0"}), "ZE_AFFINITY_MASK") ==
        Texts{"0", "3"});
  CHECK_THAT(warnings_of(plan_for(machine, {2, "view=own-first"})), Contains("cannot reorder"));
  const Plan cards = plan_for(machine, {0, "", "ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE"});
  CHECK(variable_of(cards, "ZE_AFFINITY_MASK") == Texts{"0", "1"});
  CHECK(cpus_of(cards) == Texts{"0-7", "8-15"});
  const Plan tiles =
      plan_for(machine, {2, "", "ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE ZE_AFFINITY_MASK=1.0,1.1"});
  CHECK(variable_of(tiles, "ZE_AFFINITY_MASK") == Texts{"1.0", "1.1"});
  CHECK(cpus_of(tiles) == Texts{"8-11", "12-15"});
}

TEST_CASE("Cambricon and Moore Threads have variables of their own") {
  for (const auto& [vendor, variable] :
       {std::pair{"cambricon", "MLU_VISIBLE_DEVICES"}, {"mthreads", "MUSA_VISIBLE_DEVICES"}}) {
    const Machine machine = make_machine({.vendor = vendor});
    CHECK(variable_of(plan_for(machine, {2, "", cat(variable, "=2,1")}), variable) ==
          Texts{"2", "1"});
  }
}

TEST_CASE("on a mixed node the user chooses the vendor") {
  Machine machine = make_machine({.gpu_nodes = {0, 1}});
  machine.gpus[0].vendor = find_vendor("amd");
  machine.arrange();
  CHECK(cpus_of(plan_for(machine, {})) == Texts{"8-15"});
  CHECK(cpus_of(plan_for(machine, {0, "vendor=AMD"})) == Texts{"0-7"});
  CHECK(cpus_of(plan_for(machine, {0, "gpus=10:00.0"})) == Texts{"0-7"});
  CHECK(cpus_of(plan_for(machine, {0, "", "ROCR_VISIBLE_DEVICES=0"})) == Texts{"0-7"});
  CHECK_THROWS_WITH(plan_for(machine, {0, "vendor=intel"}), Contains("no intel GPU"));
}

TEST_CASE("Slurm's own binding is divided anew and the user's is kept") {
  const Machine machine = make_machine({.gpu_nodes = {1, 0}});
  CHECK(cpus_of(slurm_task(machine, 0, 2, "0-3", "SLURM_CPU_BIND_LIST=0x000F,0x0F00")) ==
        Texts{"8-11"});
  CHECK(cpus_of(slurm_task(machine, 0, 2, "0-3", "SLURM_CPU_BIND_LIST=F,F00")) == Texts{"0-3"});
  CHECK(cpus_of(slurm_task(machine, 0, 2, "1-2", "SLURM_CPU_BIND_LIST=0x000F,0x0F00")) ==
        Texts{"1-2"});
  CHECK(cpus_of(slurm_task(machine, 0, 2, "3",
                           "SLURM_CPU_BIND_LIST=3,8 SLURM_CPU_BIND_TYPE=map_cpu:")) == Texts{"3"});
}

TEST_CASE("tasks with equal closest lists share them out") {
  const Machine machine = make_machine({.gpu_nodes = {1, 1, 0, 0}});
  const auto gpus = [&](std::string_view masks, const Texts& own_masks, const Texts& lists) {
    Texts found;
    for (int task = 0; task < 4; ++task)
      found.push_back(gpus_of(
          slurm_task(machine, task, 4, own_masks[task],
                     cat("SLURM_GPUS_ON_NODE=4 SLURMD_TRES_BIND=gpu:closest CUDA_VISIBLE_DEVICES=",
                         lists[task], " SLURM_CPU_BIND_LIST=", masks)))[0]);
    return found;
  };
  const Texts blocks{"2,3", "2,3", "0,1", "0,1"};
  CHECK(gpus("0xF,0xF0,0xF00,0xF000", {"0-3", "4-7", "8-11", "12-15"}, blocks) ==
        Texts{"2", "3", "0", "1"});
  CHECK(gpus("", Texts(4, "0-15"), blocks) == Texts{"2", "3", "0", "1"});
  CHECK(gpus("0xF,0xF00,0xF0,0xF000", {"0-3", "8-11", "4-7", "12-15"},
             {"2,3", "0,1", "2,3", "0,1"}) == Texts{"2", "0", "3", "1"});
}

TEST_CASE("GPUs given for each task are not divided again") {
  const Machine machine = make_machine({.gpu_nodes = {1, 1, 0, 0}});
  const std::string step = "SLURM_CPU_BIND_LIST=0x00FF,0xFF00 SLURMD_TRES_BIND=gpu:per_task:";
  const Plan whole =
      slurm_task(machine, 0, 2, "0-7", step + "2 SLURM_GPUS_ON_NODE=4 CUDA_VISIBLE_DEVICES=0,1");
  CHECK(gpus_of(whole) == Texts{"0,1"});
  CHECK(cpus_of(whole) == Texts{"8-15"});
  const Plan part =
      slurm_task(machine, 0, 2, "0-7", step + "1 SLURM_GPUS_ON_NODE=2 CUDA_VISIBLE_DEVICES=0");
  CHECK(cpus_of(part) == Texts{"0-7"});
  CHECK_THAT(warnings_of(part), Contains("no CPU next to"));
}

TEST_CASE("with fewer cores than GPUs each task stays on the core next to its own") {
  Machine machine = make_machine({.cores = 1, .gpu_nodes = {1, 1, 0, 0}});
  if (GENERATE(false, true)) // the BIOS shows both sockets as one NUMA node
    machine.cores[1].node = 0;
  const Plan plan = slurm_task(machine, 0, 2, "0",
                               "SLURM_CPU_BIND_LIST=0x1,0x2 SLURMD_TRES_BIND=gpu:per_task:2 "
                               "SLURM_GPUS_ON_NODE=4 CUDA_VISIBLE_DEVICES=0,1");
  CHECK(cpus_of(plan) == Texts{"1"});
  CHECK(variable_of(plan, "OMP_NUM_THREADS") == Texts{"1"});
  CHECK(warnings_of(plan).empty());
  CHECK(cpus_of(plan_for(machine, {4})) == Texts{"1", "1", "0", "0"});
}
