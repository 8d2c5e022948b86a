// Whole sockets, shared nodes and kinds of core.

#include "nodes.hpp"

using namespace gpubind;
using namespace gpubind::test;
using Catch::Contains;

namespace {

// Two sockets of four domains of four cores.
Machine epyc(std::vector<int> gpu_nodes) {
  Machine machine = make_machine({.nodes = 8, .cores = 4, .gpu_nodes = std::move(gpu_nodes)});
  for (Core& core : machine.cores)
    core.package = core.node / 4;
  return machine;
}

Machine hybrid(int fast, int slow, size_t gpus) {
  Machine machine =
      make_machine({.nodes = 1, .cores = fast + slow, .gpu_nodes = std::vector<int>(gpus)});
  for (Core& core : machine.cores)
    core.slow = core.cpus[0] >= fast;
  return machine;
}

} // namespace

TEST_CASE("a job with all the GPUs of a socket gets all its cores in whole domains") {
  const Machine pairs = epyc({3, 3, 1, 1, 7, 7, 5, 5});
  const Plan plan = plan_for(pairs, {});
  CHECK(cpus_of(plan) == Texts{"8-11", "12-15", "0-3", "4-7", "24-27", "28-31", "16-19", "20-23"});
  CHECK(warnings_of(plan).empty());
  CHECK(cpus_of(plan_for(pairs, {16}))[1] == "10-11");
  CHECK(cpus_of(plan_for(epyc({3, 1, 7, 5}), {})) == Texts{"8-15", "0-7", "24-31", "16-23"});
  CHECK(cpus_of(plan_for(pairs, {0, "cpu-scope=slice"}))[1] == "14-15");
}

TEST_CASE("where domains do not divide evenly each rank keeps its slice and gets more") {
  CHECK(cpus_of(plan_for(epyc({0, 1, 3}), {})) == Texts{"0-3,8-9", "4-7,10", "11-15"});
}

TEST_CASE("a rank that asks for few cores stays next to its GPU") {
  const Machine pairs = epyc({3, 3, 1, 1});
  CHECK(cpus_of(plan_for(pairs, {0, "cpus-per-rank=2"})) == Texts{"12-13", "14-15", "4-5", "6-7"});
  CHECK(cpus_of(plan_for(pairs, {0, "cpus-per-rank=4"})) == Texts{"8-11", "12-15", "0-3", "4-7"});
}

TEST_CASE("a job with fewer GPUs gets the slices that they have on a full node") {
  CHECK(cpus_of(plan_for(epyc({3, 1, 7, 5}), {0, "", "CUDA_VISIBLE_DEVICES=0,1,2"})) ==
        Texts{"8-15", "0-7", "24-31"});
  const Machine pairs = epyc({3, 3, 1, 1, 7, 7, 5, 5});
  CHECK(cpus_of(plan_for(pairs, {0, "", "CUDA_VISIBLE_DEVICES=2,3"})) == Texts{"0-3", "4-7"});
  CHECK(cpus_of(plan_for(pairs, {0, "", "CUDA_VISIBLE_DEVICES=4,0"})) == Texts{"24-27", "8-11"});
  CHECK(warnings_of(plan_for(pairs, {0, "gpus=0,4"})).empty());
}

TEST_CASE("separate jobs stay apart on a node that withholds a CPU from all") {
  const Machine machine = make_machine({.gpu_nodes = {0, 1}});
  CHECK(cpus_of(plan_for(machine, {1, "", "CUDA_VISIBLE_DEVICES=0", "1-15"})) == Texts{"1-7"});
  CHECK(cpus_of(plan_for(machine, {1, "", "CUDA_VISIBLE_DEVICES=1", "1-15"})) == Texts{"8-15"});
  CHECK(cpus_of(plan_for(machine, {1, "", "CUDA_VISIBLE_DEVICES=1", "4-15"})) == Texts{"4-15"});
  Job granted = job_for(machine, environment_of("CUDA_VISIBLE_DEVICES=1"), 1);
  granted.cpus = parse_set<CpuSet>("1-15");
  granted.cpus_granted = true;
  CHECK(cpus_of(place(machine, granted, {})) == Texts{"1-15"});
}

TEST_CASE("fast cores are shared out evenly") {
  CHECK(cpus_of(plan_for(hybrid(8, 16, 2), {})) == Texts{"0-3,8-15", "4-7,16-23"});
  CHECK(cpus_of(plan_for(hybrid(8, 16, 1), {2})) == Texts{"0-3,8-15", "4-7,16-23"});
  CHECK(cpus_of(plan_for(hybrid(3, 3, 2), {})) == Texts{"0-1,3", "2,4-5"});
  CHECK(cpus_of(plan_for(hybrid(8, 16, 2), {0, "cpus-per-rank=5"})) == Texts{"0-3,8", "4-7,16"});
}

TEST_CASE("only the fast cores are used on request") {
  CHECK(cpus_of(plan_for(hybrid(8, 16, 2), {0, "cores=fast"})) == Texts{"0-3", "4-7"});
  CHECK(cpus_of(plan_for(hybrid(8, 0, 2), {0, "cores=fast"})) == Texts{"0-3", "4-7"});
  CHECK(cpus_of(plan_for(hybrid(8, 0, 2), {0, "cores=fast fast-cpus=1,2"})) == Texts{"1", "2"});
  CHECK_THAT(warnings_of(plan_for(hybrid(8, 16, 2), {0, "cores=fast", "", "8-11"})),
             Contains("is fast"));
}

TEST_CASE("one core of each L3 may be reserved or none") {
  const Machine machine = make_machine({.gpu_nodes = {0, 1}});
  CHECK(cpus_of(plan_for(machine, {0, "reserve-cpus=L3"})) == Texts{"1-3,5-7", "9-11,13-15"});
  CHECK(cpus_of(plan_for(machine, {0, "reserve-cpus=l3,1"}))[0] == "2-3,5-7");
  CHECK(cpus_of(plan_for(machine, {0, "reserve-cpus=l3", "", "1-3,9-11"})) == Texts{"1-3", "9-11"});
  CHECK(cpus_of(plan_for(machine, {0, "reserve-cpus=l3,1 reserve-cpus=none"}))[0] == "0-7");
  CHECK_THAT(warnings_of(plan_for(machine, {0, "reserve-cpus=99"})), Contains("no CPU 99"));
  CHECK_THROWS_WITH(request_of("reserve-cpus=l2"), Contains("or l3"));
}

TEST_CASE("CPUs may be given as a mask") {
  for (const char* mask : {"00000000,00000011", "0x11", "0X00000011", "00000011"})
    CHECK(cat(request_of(cat("cpus=", mask)).cpus.at(0).indexes) == "0,4");
  CHECK(cat(parse_cpu_list("0x00000003,,0x0")) == "64-65");
  CHECK(cat(parse_cpu_list("ff,c0000000")) == "30-39");
  CHECK(cat(parse_cpu_list("00,01,11")) == "0-1,11");
  for (const char* text : {"0011", "0x3,0xc", "0x", "0x0", "0xfg", "00000011,1"})
    CHECK_THROWS_AS(parse_cpu_list(text), Error);
  CHECK_THROWS_WITH(parse_cpu_list("0x1" + std::string(2048, '0')), Contains("limit"));
}

TEST_CASE("a map that gives way to another option says so") {
  CHECK_THAT(warnings_of(plan_for(make_machine(), {1, "map=0=0-1 gpus-per-rank=1"})),
             Contains("map gives way to --gpus-per-rank"));
}

TEST_CASE("sockets of an odd size are shared out without a rank that spans them") {
  const Machine machine = make_machine({2, 47, 1, std::vector(8, -1)});
  CHECK(cpus_of(plan_for(machine, {})) ==
        Texts{"0-11", "12-23", "24-35", "36-46", "47-58", "59-70", "71-82", "83-93"});
}

TEST_CASE("a count of cores holds in any scope and listed CPUs hold under --smt") {
  const Machine machine = make_machine({2, 8, 2, {0, 1}});
  CHECK(cpus_of(plan_for(machine, {2, "cpus-per-rank=2 cpu-scope=numa"})) ==
        Texts{"0-1,16-17", "8-9,24-25"});
  CHECK(cpus_of(plan_for(machine, {2, "cpus=16-31 smt=1"})) == Texts{"16-23", "24-31"});
  CHECK_THROWS_WITH(plan_for(machine, {2, "cpus=0 reserve-cpus=0"}),
                    Catch::Contains("--reserve-cpus"));
}
