#include "nodes.hpp"

using namespace gpubind;
using namespace gpubind::test;
using Catch::Contains;

TEST_CASE("each GPU owns an even slice of whole cores next to it") {
  const Machine machine = make_machine({.threads = 2, .gpu_nodes = {1, 1, 0, 0}});
  const Plan plan = plan_for(machine, {});
  CHECK(cpus_of(plan) == Texts{"8-11,24-27", "12-15,28-31", "0-3,16-19", "4-7,20-23"});
  CHECK(variable_of(plan, "CUDA_VISIBLE_DEVICES") == Texts{"0", "1", "2", "3"});
  CHECK(variable_of(plan, "OMP_NUM_THREADS") == Texts{"4", "4", "4", "4"});
  CHECK(variable_of(plan, "GPUBIND_PLACED_MEMORY") == Texts{"1", "1", "0", "0"});
  CHECK(warnings_of(plan).empty());
}

TEST_CASE("uneven slices end on L3 borders where they can") {
  const Machine machine =
      make_machine({.nodes = 1, .cores = 7, .gpu_nodes = {0, 0}, .cores_per_cache = 3});
  CHECK(cpus_of(plan_for(machine, {})) == Texts{"0-2", "3-6"});
}

TEST_CASE("fewer ranks share the GPUs out and more ranks share with their neighbours") {
  const Machine machine = make_machine();
  CHECK(gpus_of(plan_for(machine, {3})) == Texts{"0", "1", "2,3"});
  CHECK(cpus_of(plan_for(machine, {3})) == Texts{"0-3", "4-7", "8-15"});
  CHECK(gpus_of(plan_for(machine, {8})) == Texts{"0", "0", "1", "1", "2", "2", "3", "3"});
  CHECK(cpus_of(plan_for(machine, {8}))[3] == "6-7");
  CHECK(gpus_of(plan_for(machine, {2, "gpus-per-rank=1"})) == Texts{"0", "1"});
  CHECK_THROWS_WITH(plan_for(machine, {2, "gpus-per-rank=3"}), Contains("ask for fewer"));
}

TEST_CASE("each view shows the GPUs in its own way") {
  const Machine machine = make_machine();
  CHECK(variable_of(plan_for(machine, {2, "view=own-first"}), "CUDA_VISIBLE_DEVICES") ==
        Texts{"unset", "2,3,0,1"});
  const Plan all = plan_for(machine, {6, "view=all gpus=3,0,1,2"});
  CHECK(gpus_of(all) == Texts{"3", "0", "1", "2", "3", "0"});
  CHECK(variable_of(all, "CUDA_VISIBLE_DEVICES")[5] == "3,0,1,2");
  CHECK(all.ranks[5].home == VisibleOrdinal{1});
}

TEST_CASE("only an explicit own view rewrites LOCAL_RANK") {
  const Machine machine = make_machine();
  CHECK(plan_for(machine, {2, "", "LOCAL_RANK=1"}).view == View::all);
  CHECK(variable_of(plan_for(machine, {2, "", "LOCAL_RANK=1"}), "LOCAL_RANK")[1] == "unset");
  CHECK(variable_of(plan_for(machine, {2, "view=own", "LOCAL_RANK=1"}), "LOCAL_RANK")[1] == "0");
}

TEST_CASE("ranks that leave GPUs spare lose no core of their domain") {
  const Machine machine = make_machine({.gpu_nodes = {0, 0, 0, 0, 1, 1}});
  CHECK(cpus_of(plan_for(machine, {2, "view=all"})) == Texts{"0-3", "4-7"});
  CHECK_THAT(warnings_of(plan_for(machine, {2, "view=all"})), Contains("--cpu-scope"));
  CHECK(cpus_of(plan_for(machine, {1, "view=all"})) == Texts{"0-15"});
}

TEST_CASE("two jobs that know nothing of each other get disjoint cores") {
  const Machine machine = make_machine();
  CHECK(cpus_of(plan_for(machine, {1, "gpus=2"})) == Texts{"8-11"});
  CHECK(cpus_of(plan_for(machine, {1, "gpus=3"})) == Texts{"12-15"});
}

TEST_CASE("a cpuset of the job's own is handed out in full and nearest first") {
  const Machine machine = make_machine({.nodes = 4, .gpu_nodes = {0, 2}});
  CHECK(cpus_of(plan_for(machine, {2, "", "", "4-11,20-27"})) == Texts{"4-11", "20-27"});
  CHECK(cpus_of(plan_for(machine, {2, "", "", "0-7,16-19"})) == Texts{"0-7", "16-19"});
}

TEST_CASE("a lopsided cpuset starves no rank") {
  const Machine machine = make_machine({.gpu_nodes = {0, 1}});
  CHECK(cpus_of(plan_for(machine, {2, "", "", "1-8"})) == Texts{"1-4", "5-8"});
}

TEST_CASE("with no allowed core next to its GPU a rank takes the nearest and is warned") {
  const Machine machine = make_machine({.nodes = 4, .gpu_nodes = {0, 2}});
  const Plan plan = plan_for(machine, {2, "", "", "8-11,24-27"});
  CHECK(cpus_of(plan) == Texts{"8-11", "24-27"});
  CHECK_THAT(warnings_of(plan), Contains("no CPU next to GPU 0000:10:00.0"));
}

TEST_CASE("memory stays within the cpuset's nodes") {
  const Machine machine = make_machine({.nodes = 4, .gpu_nodes = {3}});
  Job job = job_for(machine, {}, 1);
  job.memory.nodes = NodeSet{0, 2};
  const Plan plan = place(machine, job, request_of("cpu-scope=slice"));
  CHECK(cat(plan.own().memory_nodes) == "2");
  CHECK_THAT(warnings_of(plan), Contains("cpuset.mems"));
}

TEST_CASE("a domain with no GPU is idle only with a note that names the option") {
  const Machine machine = make_machine({.gpu_nodes = {0, 0}});
  CHECK_THAT(warnings_of(plan_for(machine, {})), Contains("--cpu-scope all"));
  CHECK(cpus_of(plan_for(machine, {2, "cpu-scope=all"})) == Texts{"0-3,8-11", "4-7,12-15"});
  CHECK(cpus_of(plan_for(machine, {2, "cpu-scope=numa"})) == Texts{"0-7", "0-7"});
}

TEST_CASE("a GPU with no locality takes what the others leave") {
  const Machine machine = make_machine({.gpu_nodes = {-1, 0}});
  CHECK(cpus_of(plan_for(machine, {})) == Texts{"8-15", "0-7"});
}

TEST_CASE("with no GPU the ranks split the cores") {
  const Machine machine = make_machine({.gpu_nodes = {}});
  CHECK(cpus_of(plan_for(machine, {4})) == Texts{"0-3", "4-7", "8-11", "12-15"});
  CHECK(variable_of(plan_for(machine, {1}), "CUDA_VISIBLE_DEVICES") == Texts{"unset"});
}

TEST_CASE("ranks that must share a core get threads of their own") {
  const Machine machine = make_machine({.nodes = 1, .cores = 1, .threads = 2, .gpu_nodes = {0}});
  CHECK(cpus_of(plan_for(machine, {2})) == Texts{"0", "1"});
  CHECK(cpus_of(plan_for(machine, {3})) == Texts{"0-1", "0-1", "0-1"});
}

TEST_CASE("the CPU options narrow what a rank gets") {
  const Machine machine = make_machine({.threads = 2, .gpu_nodes = {0, 1}});
  CHECK(cpus_of(plan_for(machine, {2, "smt=1"})) == Texts{"0-7", "8-15"});
  CHECK(cpus_of(plan_for(machine, {2, "smt=1 reserve-cpus=0,24"})) == Texts{"1-7", "9-15"});
  CHECK(cpus_of(plan_for(machine, {2, "cpus-per-rank=2"})) == Texts{"0-1,16-17", "8-9,24-25"});
  CHECK(cpus_of(plan_for(machine, {2, "cpus=6-9"})) == Texts{"6-7", "8-9"});
  CHECK_THROWS_WITH(plan_for(machine, {2, "cpus-per-rank=9"}), Contains("16 cores"));
  CHECK_THROWS_WITH(plan_for(machine, {2, "cpus=30-33"}), Contains("no CPU 32-33"));
  CHECK_THROWS_WITH(plan_for(machine, {2, "cpus=8", "", "0-3"}), Contains("choose among 0-3"));
  CHECK_THROWS_WITH(plan_for(machine, {2, "reserve-cpus=0-15"}), Contains("reserve fewer"));
}

TEST_CASE("likwid domains count physical cores first") {
  const Machine machine = make_machine({.threads = 2, .gpu_nodes = {1, 1, 0, 0}});
  CHECK(cpus_of(plan_for(machine, {1, "cpus=G1:0-9"})) == Texts{"8-15,24-25"});
  CHECK(cpus_of(plan_for(machine, {1, "cpus=S0:0-1@m1:0,8@N:2"})) == Texts{"0-2,8,24"});
  CHECK(cpus_of(plan_for(machine, {1, "cpus=L:N:0@C3"})) == Texts{"0,12-15,28-31"});
  CHECK(cpus_of(plan_for(machine, {4, "cpus=G:0-1"})) == Texts{"8-9", "12-13", "0-1", "4-5"});
  CHECK(cpus_of(plan_for(machine, {1, "cpus=M1:0", "", "4-5,10-11"})) == Texts{"10"});
  CHECK_THAT(warnings_of(plan_for(machine, {4, "cpus=G:0-5"})), Contains("another has too"));
  CHECK_THROWS_WITH(plan_for(machine, {1, "cpus=G0:0-16"}), Contains("16 hardware threads"));
  CHECK_THROWS_WITH(plan_for(machine, {1, "cpus=G4:0"}), Contains("4 GPUs"));
  CHECK_THROWS_WITH(plan_for(machine, {1, "cpus=S2:0"}), Contains("below 2"));
}

TEST_CASE("CPU-only ranks take no GPU and the cores that GPU ranks do not need") {
  const Machine lopsided = make_machine({.gpu_nodes = {1, 1}});
  const Plan plan = plan_for(lopsided, {4, "cpu-only-ranks=0,3"});
  CHECK(variable_of(plan, "CUDA_VISIBLE_DEVICES") == Texts{"", "0", "1", ""});
  CHECK(cpus_of(plan) == Texts{"0-3", "8-11", "12-15", "4-7"});
  const Machine full = make_machine();
  CHECK(cpus_of(plan_for(full, {5, "cpu-only-ranks=0"})) ==
        Texts{"15", "0-3", "4-7", "8-11", "12-14"});
}

TEST_CASE("the user's own thread count stays") {
  const Machine machine = make_machine();
  CHECK(variable_of(plan_for(machine, {1, "", "OMP_NUM_THREADS=1"}), "OMP_NUM_THREADS") ==
        Texts{"unset"});
  CHECK(variable_of(plan_for(machine, {1, "omp-threads=3", "OMP_NUM_THREADS=1"}),
                    "OMP_NUM_THREADS") == Texts{"3"});
  CHECK(variable_of(plan_for(machine, {1}), "OMP_PLACES") == Texts{"unset"});
  CHECK(variable_of(plan_for(machine, {1, "omp-bind"}), "OMP_PLACES") == Texts{"cores"});
}

TEST_CASE("a fixed map is used where it lies within the allowance") {
  const Machine machine = make_machine();
  constexpr std::string_view map = "map=3=12-13;0000:10:00.0=0-2";
  CHECK(gpus_of(plan_for(machine, {2, map})) == Texts{"3", "0"});
  CHECK(cpus_of(plan_for(machine, {2, map})) == Texts{"12-13", "0-2"});
  CHECK(cpus_of(plan_for(machine, {1, map, "CUDA_VISIBLE_DEVICES=0"})) == Texts{"0-2"});
  const Plan outside = plan_for(machine, {1, map, "CUDA_VISIBLE_DEVICES=1"});
  CHECK(gpus_of(outside) == Texts{"1"});
  CHECK_THAT(warnings_of(outside), Contains("placement is automatic"));
  CHECK(gpus_of(plan_for(machine, {1, cat(map, " gpus=2")})) == Texts{"2"});
}
