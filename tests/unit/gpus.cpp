// Links, cards, tiles and GPUs that are not for computing.

#include "nodes.hpp"
#include "planner/links.hpp"

using namespace gpubind;
using namespace gpubind::test;
using Catch::Contains;

namespace {

Machine linked(size_t gpus, const std::vector<std::array<int, 3>>& links) {
  Machine machine = make_machine({.nodes = 1, .gpu_nodes = std::vector<int>(gpus)});
  for (const auto& [a, b, lanes] : links)
    machine.links.push_back({machine.gpus[a].pci.address, machine.gpus[b].pci.address,
                             LinkKind::nvlink, lanes * 25000});
  return machine;
}

Machine with_model(Machine machine, size_t gpu, unsigned model, unsigned class_id = 0x0300) {
  machine.gpus[gpu].pci.model = model;
  machine.gpus[gpu].pci.class_id = class_id;
  machine.arrange();
  return machine;
}

Machine two_tiled_cards() {
  Machine machine = make_machine({.vendor = "intel"});
  for (const size_t tile : {1, 3}) {
    machine.gpus[tile].pci = machine.gpus[tile - 1].pci;
    machine.gpus[tile].partition = 1;
  }
  return machine;
}

constexpr std::string_view composite = "ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE";

} // namespace

TEST_CASE("a rank's GPUs are the best linked that the job's order allows") {
  const Machine machine = linked(4, {{0, 1, 1}, {2, 3, 1}, {0, 3, 2}, {1, 2, 2}});
  CHECK(gpus_of(plan_for(machine, {2})) == Texts{"0,3", "1,2"});
  CHECK(gpus_of(plan_for(machine, {2, "", "CUDA_VISIBLE_DEVICES=0,1,2,3"})) == Texts{"0,1", "2,3"});
  CHECK(gpus_of(plan_for(machine, {1, "gpus-per-rank=2 gpus=0,1,2"})) == Texts{"1,2"});
  CHECK(gpus_of(plan_for(machine, {2, "gpus-per-rank=2 view=all"})) == Texts{"0,1", "2,3"});
  CHECK(gpus_of(plan_for(linked(4, {}), {2})) == Texts{"0,1", "2,3"});
}

TEST_CASE("links are asked for only where they could change the plan") {
  const Machine machine = make_machine();
  const auto asks = [&](const Ask& ask) {
    const Request request = request_of(ask.flags);
    return needs_links(job_for(machine, environment_of(ask.variables), ask.ranks, ask.flags),
                       request);
  };
  constexpr std::string_view listed = "CUDA_VISIBLE_DEVICES=0,1,2,3";
  for (const Ask& ask :
       {Ask{1}, {4}, {8}, {2, "view=all"}, {2, "gpus-per-rank=1"}, {2, "", listed}})
    CHECK_FALSE(asks(ask));
  for (const Ask& ask : {Ask{2}, {1, "gpus-per-rank=2"}, {3, "", listed}, {4, "cpu-only-ranks=0"}})
    CHECK(asks(ask));
}

TEST_CASE("a list that does not divide evenly is cut between linked GPUs") {
  const Machine machine = linked(5, {{0, 1, 1}, {1, 2, 1}, {3, 4, 1}});
  CHECK(gpus_of(plan_for(machine, {2, "gpus=0-4"})) == Texts{"0,1,2", "3,4"});
}

TEST_CASE("the dies of a card and the GPUs of a PCIe switch stay together") {
  Machine dies = make_machine({.nodes = 1, .gpu_nodes = std::vector<int>(8), .vendor = "amd"});
  Machine switched = dies;
  for (size_t gpu = 0; gpu < 8; ++gpu) {
    dies.gpus[gpu].pci.model = 0x7408;
    switched.gpus[gpu].pci.bridges = cat("root/port", gpu / 2, "/up/down", gpu);
  }
  for (const Machine* machine : {&dies, &switched})
    CHECK(gpus_of(plan_for(*machine, {3})) == Texts{"0,1", "2,3", "4,5,6,7"});
  CHECK(gpus_of(plan_for(dies, {1, "gpus-per-rank=2", "ROCR_VISIBLE_DEVICES=1,2,3"})) ==
        Texts{"2,3"});
}

TEST_CASE("the best-connected of some GPUs are found") {
  const Machine machine = linked(6, {{0, 1, 2}, {2, 4, 1}, {2, 5, 1}, {4, 5, 1}});
  const auto best = [&](size_t count) {
    return join(best_connected(machine, machine.gpus_of(find_vendor("nvidia")), count), ",",
                &Gpu::index);
  };
  CHECK(Texts{best(1), best(2), best(3), best(9)} == Texts{"0", "0,1", "2,4,5", "0,1,2,3,4,5"});
}

TEST_CASE("a display GPU gets no rank and no cores unless it is named") {
  const Machine station =
      with_model(make_machine({.nodes = 1, .gpu_nodes = {0, 0, 0, 0, 0}}), 3, 0x1fb0);
  const Plan plan = plan_for(station, {4});
  CHECK(variable_of(plan, "CUDA_VISIBLE_DEVICES") == Texts{"0", "1", "2", "4"});
  CHECK(variable_of(plan, "CUDA_DEVICE_ORDER")[3] == "PCI_BUS_ID");
  CHECK(cpus_of(plan) == Texts{"0-1", "2-3", "4-5", "6-7"});
  CHECK(warnings_of(plan).empty());
  CHECK(gpus_of(plan_for(station, {})) == gpus_of(plan));
  CHECK(gpus_of(plan_for(station, {4, "view=all"})) == gpus_of(plan));
  CHECK(gpus_of(plan_for(station, {1, "gpus=3"})) == Texts{"3"});
  CHECK_THAT(warnings_of(plan_for(station, {5})), Contains("name it in --gpus"));
  // CUDA counts it last, whatever its address.
  CHECK(gpus_of(plan_for(station, {4, "", "CUDA_VISIBLE_DEVICES=0,1,2,3"})) == gpus_of(plan));
  // A script that opens device LOCAL_RANK worked with five ranks, and still does.
  CHECK(gpus_of(plan_for(station, {5, "view=all"})) == Texts{"0", "1", "2", "3", "4"});
}

TEST_CASE("a large card with outputs is for the display only beside several without") {
  CHECK(plan_for(with_model(make_machine(), 0, 0x2684), {}).ranks.size() == 3);
  CHECK(plan_for(with_model(make_machine({.gpu_nodes = {0, 1}}), 0, 0x2684), {}).ranks.size() == 2);
  CHECK(plan_for(with_model(make_machine({.gpu_nodes = {0}}), 0, 0x1fb0), {}).gpu_count == 1);
}

TEST_CASE("a hidden integrated GPU takes no cores from a Radeon") {
  Machine machine = with_model(
      make_machine({.nodes = 1, .cores = 16, .gpu_nodes = {0, 0}, .vendor = "amd"}), 1, 0x164e);
  CHECK(cpus_of(plan_for(machine, {1, "", "HIP_VISIBLE_DEVICES=0"})) == Texts{"0-15"});
  machine.gpus[1].usable = false;
  CHECK(cpus_of(plan_for(machine, {1})) == Texts{"0-15"});
}

TEST_CASE("with more ranks than composite cards each rank gets a tile") {
  const Machine machine = two_tiled_cards();
  const Plan plan = plan_for(machine, {4, "", composite});
  CHECK(variable_of(plan, "ZE_AFFINITY_MASK") == Texts{"0.0", "0.1", "1.0", "1.1"});
  CHECK(cpus_of(plan) == Texts{"0-3", "4-7", "8-11", "12-15"});
}

TEST_CASE("a tile is named as card.tile in both hierarchies") {
  const Machine machine = two_tiled_cards();
  for (const auto& [variables, name] : {std::pair{composite, "1.1"}, {"", "3"}}) {
    const Plan plan = plan_for(machine, {1, "gpus=1.1", variables});
    CHECK(variable_of(plan, "ZE_AFFINITY_MASK") == Texts{name});
    CHECK(cpus_of(plan) == Texts{"12-15"});
    CHECK_THROWS_WITH(plan_for(machine, {1, "gpus=0.2", variables}), Contains("no GPU '0.2'"));
  }
  CHECK_THROWS_WITH(plan_for(machine, {1, "gpus=0,0.1", composite}), Contains("twice"));
}

TEST_CASE("ranks that crowd a GPU beside an idle one of the job are warned") {
  const Machine machine = make_machine();
  Job job = job_for(machine, environment_of("CUDA_VISIBLE_DEVICES=0"), 3);
  job.list_tasks()[2].gpus = GpuList{&machine.gpus[2], &machine.gpus[3]};
  CHECK_THAT(warnings_of(place(machine, job, request_of("view=all"))),
             Contains("share GPU 0000:10:00.0 while the job's GPU 0000:13:00.0 has none"));
  CHECK(warnings_of(place(machine, job, request_of("view=all gpus=0"))).empty());
  CHECK(warnings_of(plan_for(machine, {8})).empty());
}
