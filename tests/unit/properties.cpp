// Rules that must hold on any machine, checked on generated ones.

#include "core/plan/pool.hpp"
#include "nodes.hpp"
#include "sources/machine/serial.hpp"

#include <numeric>
#include <random>

using namespace gpubind;
using namespace gpubind::test;

namespace {

class Scenario {
public:
  explicit Scenario(unsigned seed) : random_(seed) {
    Shape shape{pick(1, 4), pick(1, 9), pick(1, 2), {}, "nvidia", pick(2, 4)};
    for (int gpus = pick(0, 8); gpus > 0; --gpus)
      shape.gpu_nodes.push_back(pick(0, 9) == 0 ? -1 : pick(0, shape.nodes - 1));
    machine = make_machine(shape);
    allowed.resize(machine.gpus.size());
    std::iota(allowed.begin(), allowed.end(), 0);
    std::shuffle(allowed.begin(), allowed.end(), random_);
    if (pick(0, 1) == 0)
      allowed.resize(pick(0, static_cast<int>(allowed.size())));
    request = request_of(cat("view=", std::array{"own", "own-first", "all"}[pick(0, 2)],
                             pick(0, 4) == 0 ? " cpu-only-ranks=0" : ""));
    job = imagine_job(machine, environment_of("CUDA_VISIBLE_DEVICES=" + join(allowed, ",")),
                      request, pick(1, 12));
    if (pick(0, 1) == 0)
      restrict_allowance();
  }

  // A pool that lacks only a core, or an eighth of the node, may be other jobs' too.
  [[nodiscard]] bool owns_pool() const {
    const CpuSet missing = machine.cpus() - job.cpus;
    return 8 * missing.count() > machine.cpus().count() &&
           cores_within(machine, missing).size() > 1;
  }

  Machine machine;
  std::vector<int> allowed;
  Request request;
  Job job;

private:
  int pick(int least, int most) { return least + static_cast<int>(random_() % (most - least + 1)); }

  void restrict_allowance() {
    job.cpus = {pick(0, machine.cpus().count() - 1)};
    for (const int cpu : machine.cpus())
      if (pick(0, 2) == 0)
        job.cpus.add(cpu);
    job.memory.nodes = NodeSet{0, pick(0, static_cast<int>(machine.nodes.size()) - 1)};
  }

  std::mt19937 random_;
};

template <class Check>
void for_each_scenario(Check check) {
  for (unsigned seed = 1; seed <= 600; ++seed) {
    INFO("seed " << seed);
    Scenario scenario(seed);
    check(scenario, place(scenario.machine, scenario.job, scenario.request));
  }
}

} // namespace

TEST_CASE("no rank is empty or outside the allowance") {
  for_each_scenario([](const Scenario& s, const Plan& plan) {
    REQUIRE(plan.ranks.size() == static_cast<size_t>(s.job.size));
    for (const Placement& rank : plan.ranks) {
      REQUIRE((!rank.cpus.empty() && rank.cpus.within(s.job.cpus)));
      REQUIRE((!rank.memory_nodes.empty() &&
               rank.memory_nodes.within(s.job.memory.nodes.value_or(rank.memory_nodes))));
      for (const GrantedGpu& granted : rank.gpus)
        REQUIRE(std::ranges::count(s.allowed, granted.gpu->index) == 1);
    }
  });
}

TEST_CASE("ranks are on disjoint cores whenever the job has enough") {
  int checked = 0;
  for_each_scenario([&](const Scenario& s, const Plan& plan) {
    const size_t cores = cores_within(s.machine, s.job.cpus).size();
    // On a whole machine, the slices of other jobs' GPUs are not the job's.
    if (cores < plan.ranks.size() || !(s.owns_pool() || s.allowed.size() == s.machine.gpus.size()))
      return;
    size_t held = 0;
    CpuSet all;
    for (const Placement& rank : plan.ranks) {
      held += cores_within(s.machine, rank.cpus).size();
      all |= rank.cpus;
    }
    REQUIRE(held == cores_within(s.machine, all).size());
    ++checked;
  });
  CHECK(checked > 150);
}

TEST_CASE("a job loses no core of a cpuset that is its own") {
  for_each_scenario([](const Scenario& s, const Plan& plan) {
    CpuSet all;
    for (const Placement& rank : plan.ranks)
      all |= rank.cpus;
    REQUIRE((all == s.job.cpus || !s.owns_pool()));
  });
}

TEST_CASE("every rank computes the same plan") {
  for_each_scenario([](Scenario& s, const Plan& first) {
    for (int rank = 1; rank < s.job.size; ++rank) {
      s.job.rank = LocalRank{rank};
      const Plan plan = place(s.machine, s.job, s.request);
      REQUIRE(plan.own().rank == LocalRank{rank});
      REQUIRE((cpus_of(plan) == cpus_of(first) && gpus_of(plan) == gpus_of(first)));
    }
  });
}

TEST_CASE("a machine survives being written and read") {
  for_each_scenario([](const Scenario& s, const Plan&) {
    REQUIRE((deserialise(serialise(s.machine)) == s.machine));
  });
  REQUIRE((deserialise(serialise(example_machine())) == example_machine()));
}
