// Rules that must hold on any machine, checked on generated ones.

#include "machine/drivers.hpp"
#include "machine/serial.hpp"
#include "nodes.hpp"
#include "planner/steps.hpp"
#include "tools/discovery/kinds.hpp"

#include <numeric>
#include <random>
#include <set>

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
    add_details();
    allowed.resize(machine.gpus.size());
    std::iota(allowed.begin(), allowed.end(), 0);
    std::shuffle(allowed.begin(), allowed.end(), random_);
    if (pick(0, 1) == 0)
      allowed.resize(pick(0, static_cast<int>(allowed.size())));
    const std::string flags = cat("view=", std::array{"own", "own-first", "all"}[pick(0, 2)],
                                  pick(0, 4) == 0 ? " cpu-only-ranks=0" : "", " nic");
    request = request_of(flags);
    job = job_for(machine, environment_of("CUDA_VISIBLE_DEVICES=" + join(allowed, ",")),
                  pick(1, 12), flags);
    if (pick(0, 1) == 0)
      restrict_allowance();
    job.cpu_quota = pick(0, 1) * pick(1, 20);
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

  void add_details() {
    const int last_node = static_cast<int>(machine.nodes.size()) - 1;
    const bool hybrid = pick(0, 2) == 0;
    for (Core& core : machine.cores)
      core.slow = hybrid && pick(0, 1) == 0;
    for (NumaNode& node : machine.nodes)
      if (pick(0, 3) == 0)
        node.hbm = {8 + node.id};
    for (const Gpu& first : machine.gpus)
      for (const Gpu& second : machine.gpus)
        if (first.index < second.index && pick(0, 2) == 0)
          machine.links.push_back(
              {first.pci.address, second.pci.address, LinkKind::nvlink, 25000 * pick(1, 2)});
    for (unsigned port = pick(0, 6); port > 0; --port)
      machine.nics.push_back({{{0, 0x40 + port, 0, 0},
                               0x15b3,
                               1,
                               0x0207,
                               machine.cpus_of_node(pick(0, last_node)),
                               ""},
                              pick(0, 5) == 0 ? Fabric::efa : Fabric::verbs,
                              cat("port", port),
                              "",
                              1,
                              pick(0, 5) > 0,
                              pick(0, 2) == 0,
                              100 * pick(1, 4)});
    machine.arrange();
  }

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
    if (cores < plan.ranks.size() || (!s.owns_pool() && s.allowed.size() < s.machine.gpus.size()))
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

TEST_CASE("a job with every GPU leaves no core idle on the sockets of its ranks") {
  int checked = 0;
  for_each_scenario([&](const Scenario& s, const Plan& plan) {
    if (s.allowed.size() < s.machine.gpus.size() || !s.request.cpu_only_ranks.empty())
      return;
    CpuSet all;
    CpuSet near;
    for (const Placement& rank : plan.ranks) {
      all |= rank.cpus;
      near |= cpus_next_to(rank.gpus);
    }
    REQUIRE((s.machine.socket_cpus(near) & s.job.cpus).within(all));
    ++checked;
  });
  CHECK(checked > 150);
}

TEST_CASE("links never leave a GPU idle or give one to two ranks") {
  int regrouped = 0;
  for_each_scenario([&](Scenario& s, const Plan&) {
    const size_t gpus = s.machine.gpus.size();
    for (size_t ranks = 2; ranks < gpus; ++ranks) {
      const Plan plan = plan_for(s.machine, {static_cast<int>(ranks)});
      std::vector<int> dealt;
      for (const Placement& rank : plan.ranks) {
        REQUIRE(rank.gpus.size() >= gpus / ranks);
        for (const GrantedGpu& granted : rank.gpus)
          dealt.push_back(granted.gpu->index);
      }
      regrouped += std::ranges::is_sorted(dealt) ? 0 : 1;
      REQUIRE((dealt.size() == gpus && std::set(dealt.begin(), dealt.end()).size() == gpus));
    }
  });
  CHECK(regrouped > 100);
}

TEST_CASE("a plan that does not ask for links is the same without them") {
  for_each_scenario([](Scenario& s, const Plan& plan) {
    s.machine.links.clear();
    REQUIRE((needs_links(s.job, s.request) ||
             gpus_of(place(s.machine, s.job, s.request)) == gpus_of(plan)));
  });
}

TEST_CASE("ranks on one domain differ by at most one fast core and one core") {
  for_each_scenario([](Scenario& s, const Plan&) {
    for (Gpu& gpu : s.machine.gpus)
      gpu.pci.near = s.machine.cpus();
    const size_t ranks = s.machine.gpus.size();
    if (ranks == 0 || ranks > s.machine.cores.size())
      return;
    std::set<long> fast;
    std::set<long> all;
    const Plan plan = plan_for(s.machine, {});
    for (const Placement& rank : plan.ranks) {
      fast.insert(std::ranges::count(cores_within(s.machine, rank.cpus), false, &Core::slow));
      all.insert(rank.cores);
    }
    REQUIRE((*fast.rbegin() - *fast.begin() <= 1 && *all.rbegin() - *all.begin() <= 1));
  });
}

TEST_CASE("no rank spans sockets where even shares need not") {
  std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed): a test must repeat
  for (int round = 0; round < 300; ++round) {
    const int each = 1 + static_cast<int>(random() % 4); // ranks on a socket
    const int cores = each + static_cast<int>(random() % 60);
    const int gpus = random() % 3 == 0 ? 0 : 2 * each;
    Machine machine = make_machine({2, cores, 1, std::vector(gpus, -1)});
    // AMD's preferred cores: each is a little faster than another, in no order.
    std::vector<CoreKind> kinds;
    for (const int cpu : machine.cpus())
      kinds.push_back({{cpu}, "", 0, 5000 + 160 * (cpu * 17 % std::min(16, cores)), 0});
    mark_slow_cores(machine, kinds);
    INFO(cores << " cores on each socket, for " << each << " ranks");
    REQUIRE(std::ranges::none_of(machine.cores, &Core::slow));
    const Plan plan = plan_for(machine, {2 * each});
    for (const Placement& rank : plan.ranks)
      REQUIRE((machine.nodes_of(rank.cpus).count() == 1 && rank.cores >= cores / each));
  }
}

TEST_CASE("an unknown accelerator changes no plan with GPUs and leaves other ranks its CPUs") {
  int without_gpus = 0;
  for_each_scenario([&](Scenario& s, const Plan& before) {
    const CpuSet near = s.machine.cpus_of_node(0);
    s.machine.unknown_accelerators.push_back({{0, 0x70, 0, 0}, 0x1da3, 1, 0x1200, near, ""});
    const Plan plan = place(s.machine, s.job, s.request);
    REQUIRE((s.allowed.empty() || cpus_of(plan) == cpus_of(before)));
    without_gpus += s.allowed.empty() ? 1 : 0;
    for (const Placement& rank : plan.ranks)
      REQUIRE((!s.allowed.empty() || rank.cpus.meets(near) || !s.job.cpus.meets(near)));
    REQUIRE((deserialise(serialise(s.machine)) == s.machine));
  });
  CHECK(without_gpus > 50);
}

TEST_CASE("a card with no driver changes no plan") {
  for_each_scenario([](Scenario& s, const Plan&) {
    if (s.machine.gpus.empty())
      return;
    const Texts before = cpus_of(plan_for(s.machine, {s.job.size}));
    for (Gpu& gpu : s.machine.gpus)
      gpu.device_node = "/dev/null";
    Gpu card = s.machine.gpus[0];
    card.pci.address.bus = 1;
    card.device_node.clear();
    s.machine.gpus.push_back(card);
    drop_driverless_cards(s.machine, "/nonexistent");
    s.machine.arrange();
    REQUIRE(
        (s.machine.driverless.size() == 1 && cpus_of(plan_for(s.machine, {s.job.size})) == before));
  });
}

TEST_CASE("all ranks are on one fabric with ports that are up and agree on NCCL's list") {
  for_each_scenario([](const Scenario& s, const Plan& plan) {
    const bool any_up = std::ranges::any_of(s.machine.nics, &Nic::up);
    const Texts lists = variable_of(plan, "NCCL_IB_HCA");
    REQUIRE(lists == Texts(lists.size(), lists[0]));
    for (const Placement& rank : plan.ranks) {
      REQUIRE(rank.nics.empty() != any_up);
      for (const Nic* nic : rank.nics)
        REQUIRE((nic->up && nic->fabric == plan.own().nic->fabric &&
                 nic->ethernet == plan.own().nic->ethernet));
    }
  });
}

TEST_CASE("the job's threads fit its quota") {
  for_each_scenario([](const Scenario& s, const Plan& plan) {
    int total = 0;
    for (const std::string& threads : variable_of(plan, "OMP_NUM_THREADS"))
      total += parse_number(threads).value_or(0);
    REQUIRE((s.job.size == 1 && s.job.cpu_quota == 0 ? total == 0 : total >= s.job.size));
    REQUIRE((s.job.cpu_quota == 0 || total <= std::max(s.job.cpu_quota, s.job.size)));
  });
}

TEST_CASE("a machine survives being written and read") {
  for_each_scenario([](const Scenario& s, const Plan&) {
    REQUIRE((deserialise(serialise(s.machine)) == s.machine));
  });
  REQUIRE((deserialise(serialise(example_machine())) == example_machine()));
}
