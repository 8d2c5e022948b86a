// Rules that must hold for whole jobs. Each task of a generated job plans by itself, knowing only
// what its launcher would tell it, and the plans are then laid side by side.

#include "job/adapter.hpp"
#include "job/flux.hpp"
#include "job/slurm.hpp"
#include "nodes.hpp"

#include <map>
#include <numeric>
#include <random>
#include <set>

using namespace gpubind;
using namespace gpubind::test;

namespace {

class Dice {
public:
  explicit Dice(unsigned seed) : random_(seed) {}
  int pick(int least, int most) { return least + static_cast<int>(random_() % (most - least + 1)); }
  bool toss() { return pick(0, 1) == 0; }
  template <class T>
  void shuffle(std::vector<T>& items) {
    std::shuffle(items.begin(), items.end(), random_);
  }

private:
  std::mt19937 random_;
};

// How much a task learns of the others.
enum class Telling { slurm, plugin, daemon, nothing };

class WholeJob {
public:
  explicit WholeJob(unsigned seed) : dice_(seed) {
    Shape shape{dice_.pick(1, 2) * 2, 4 * dice_.pick(2, 3)};
    shape.gpu_nodes.resize(size_t{2} * dice_.pick(1, 4));
    for (int& node : shape.gpu_nodes)
      node = dice_.pick(0, shape.nodes - 1);
    machine = make_machine(shape);
    telling = static_cast<Telling>(dice_.pick(0, 3));
    own_lists = dice_.toss();
    own_masks = dice_.toss();
    chosen_masks = own_masks && (telling >= Telling::daemon || dice_.toss());
    deal_gpus();
    deal_cpus();
    for (int task = 0; task < size; ++task)
      plans.push_back(place(machine, job_of(task), {}));
  }

  Machine machine;
  Telling telling;
  bool own_lists;
  bool own_masks;
  bool chosen_masks;
  int size = 0;
  std::vector<int> gpus;
  std::vector<std::vector<int>> lists;
  std::vector<CpuSet> masks;
  std::vector<Plan> plans;

private:
  void deal_gpus() {
    gpus.resize(machine.gpus.size());
    std::iota(gpus.begin(), gpus.end(), 0);
    dice_.shuffle(gpus);
    const int each = dice_.pick(1, 2);
    size = dice_.pick(1, own_lists ? static_cast<int>(gpus.size()) / each : 6);
    gpus.resize(own_lists ? size * each : dice_.pick(1, static_cast<int>(gpus.size())));
    for (int task = 0; task < size; ++task)
      lists.push_back(
          own_lists ? std::vector(gpus.begin() + task * each, gpus.begin() + (task + 1) * each)
                    : gpus);
  }

  void deal_cpus() {
    const int count = machine.cpus().count() / dice_.pick(1, 2);
    masks.resize(size);
    for (int cpu = 0; cpu < count; ++cpu)
      for (int task = 0; task < size; ++task)
        if (!own_masks || cpu * size / count == task)
          masks[task].add(cpu);
  }

  [[nodiscard]] std::string slurm_variables() const {
    const auto hex = [&](const CpuSet& mask) {
      return cat(chosen_masks ? "" : "0x", to_hex(mask.words()[0], machine.cores.size() / 4));
    };
    return cat(" SLURM_GPUS_ON_NODE=", gpus.size(), " SLURM_CPU_BIND_LIST=", join(masks, ",", hex),
               own_lists ? " SLURMD_TRES_BIND=gpu:per_task:1" : "");
  }

  [[nodiscard]] std::string table() const {
    std::string text = " GPUBIND_TASKS=srun";
    for (int task = 0; task < size; ++task)
      text += cat(";", join(lists[task], ","), "=", masks[task], chosen_masks ? "!" : "");
    return text;
  }

  [[nodiscard]] Job job_of(int task) const {
    const std::string variables =
        cat("CUDA_VISIBLE_DEVICES=", join(lists[task], ","), slurm_variables(), table());
    Job job = job_for(machine, environment_of(variables), size);
    job.rank = LocalRank{task};
    job.launcher = "srun";
    job.cpus = masks[task];
    job.cpus_granted = true;
    if (telling == Telling::slurm) {
      read_slurm_step(job, machine);
    } else if (telling == Telling::plugin) {
      REQUIRE(read_task_table(job, machine));
    } else {
      job.size = telling == Telling::nothing ? 0 : size;
      if (own_masks || job.size == 0)
        keep_cpus(job, "");
      if (own_lists && (size > 1 || job.size == 0))
        keep_gpus(job, {});
    }
    return job;
  }

  Dice dice_;
};

template <class Check>
void for_each_job(Check check) {
  for (unsigned seed = 1; seed <= 400; ++seed) {
    INFO("seed " << seed);
    check(WholeJob(seed));
  }
}

std::set<int> gpus_held(const Plan& plan) {
  std::set<int> indexes;
  for (const GrantedGpu& granted : plan.own().gpus)
    indexes.insert(granted.gpu->index);
  return indexes;
}

// The variables by which a launcher tells a task its rank. `job` sets two jobs apart.
std::string variables_of(const JobLauncher& launcher, int rank, int job) {
  std::string_view sizes = launcher.size_variables;
  std::string text =
      cat(launcher.rank_variable, "=", rank, " ", take_field(sizes, ','), "=8 FLUX_JOB_NNODES=1 ");
  for (const std::string_view name : split(launcher.job_variables, ','))
    text += cat(name, "=", job, " ");
  return text;
}

} // namespace

TEST_CASE("tasks that plan by themselves agree and stay within what the job was given") {
  for_each_job([](const WholeJob& job) {
    CpuSet given;
    for (const CpuSet& mask : job.masks)
      given |= mask;
    for (int task = 0; task < job.size; ++task) {
      REQUIRE((!job.plans[task].own().cpus.empty() && job.plans[task].own().cpus.within(given)));
      for (const int gpu : gpus_held(job.plans[task]))
        REQUIRE(std::ranges::count(job.lists[task], gpu) == 1);
      for (const Placement& row : job.plans[task].ranks)
        REQUIRE(row.cpus == job.plans.at(static_cast<size_t>(*row.rank)).own().cpus);
    }
  });
}

TEST_CASE("no two tasks share a GPU while one of the job's is idle") {
  for_each_job([](const WholeJob& job) {
    std::map<int, int> users;
    for (const Plan& plan : job.plans)
      for (const int gpu : gpus_held(plan))
        ++users[gpu];
    const bool shared = std::ranges::any_of(users, [](const auto& use) { return use.second > 1; });
    REQUIRE((!shared || users.size() == job.gpus.size()));
  });
}

TEST_CASE("no task loses what it was given for want of knowledge") {
  for_each_job([](const WholeJob& job) {
    CpuSet given;
    CpuSet used;
    for (int task = 0; task < job.size; ++task) {
      const Plan& plan = job.plans[task];
      if (job.own_lists)
        REQUIRE(gpus_held(plan) == std::set(job.lists[task].begin(), job.lists[task].end()));
      if (job.chosen_masks || job.telling == Telling::nothing)
        REQUIRE(plan.own().cpus == job.masks[task]);
      given |= job.masks[task];
      used |= plan.own().cpus;
    }
    REQUIRE(used == given);
  });
}

TEST_CASE("tasks that had CPUs of their own never come to share one") {
  for_each_job([](const WholeJob& job) {
    CpuSet taken;
    for (const Plan& plan : job.plans) {
      REQUIRE((!job.own_masks || !plan.own().cpus.meets(taken)));
      taken |= plan.own().cpus;
    }
  });
}

TEST_CASE("the nearest launcher names the rank whatever is nested or stale above it") {
  for (unsigned seed = 1; seed <= 500; ++seed) {
    INFO("seed " << seed);
    Dice dice(seed);
    const auto launchers = job_launchers().subspan(1); // all but gpubind's own flags
    const auto any = [&] {
      return &launchers[dice.pick(0, static_cast<int>(launchers.size()) - 1)];
    };
    std::string variables = dice.toss() ? "LOCAL_RANK=0 " : "";
    for (int stale = dice.pick(0, 2); stale > 0; --stale)
      variables += variables_of(*any(), dice.pick(0, 7), 99);
    std::vector<Ancestor> ancestors;
    const JobLauncher* nearest = nullptr;
    int rank = 0;
    for (int level = dice.pick(1, 3); level > 0; --level) {
      nearest = any();
      const std::string_view daemon = split(nearest->daemons, ',')[0];
      // A daemon of root's hides its variables, and a remote one has none.
      ancestors.push_back({{0, 0, std::string(daemon)},
                           dice.toss()
                               ? std::optional(environment_of(dice.toss() ? variables : "A=1"))
                               : std::nullopt});
      variables += variables_of(*nearest, rank = dice.pick(0, 7), level);
      for (int wrappers = dice.pick(0, 2); wrappers > 0; --wrappers)
        ancestors.push_back({{0, 0, "wrapper"}, environment_of(variables)});
    }
    std::ranges::reverse(ancestors);
    Ancestors chain(std::move(ancestors), true);
    const Rank found = choose_rank(environment_of(variables), "", chain);
    REQUIRE((found.launcher == nearest && found.local == rank));
  }
}

TEST_CASE("Flux's task map and resources tell what a node has") {
  CHECK(parse_task_map("0,2,4;1,3\n", 3).value().node == 1);
  CHECK(parse_task_map("0-2;3-99999\n", 1).value().tasks == 3);
  CHECK_FALSE(parse_task_map("0-2;3-99999\n", 3));
  CHECK_FALSE(parse_task_map("flux: no such job", 0));
  constexpr std::string_view resources = R"({"execution": {"R_lite": [
      {"rank": "2,9", "children": {"gpu": "2-3"}}, {"rank": "4-5", "children": {"core": "0"}}]}})";
  CHECK(parse_node_gpus(resources, 3) == std::vector{2, 3});
  CHECK(parse_node_gpus(resources, 1) == std::vector<int>{});
  CHECK_FALSE(parse_node_gpus(resources, 4));
  CHECK_FALSE(parse_node_gpus("{", 0));
}

TEST_CASE("masks that the user gave are kept where Slurm leaves their 0x on") {
  const Machine machine = make_machine();
  const auto automatic = [&](std::string_view variables) {
    return read_task_masks(environment_of(variables), machine).value().automatic;
  };
  CHECK(automatic("SLURM_CPU_BIND_LIST=0x0001,0x0002"));
  CHECK_FALSE(automatic("SLURM_CPU_BIND_LIST=0x1,0x2"));
  CHECK_FALSE(automatic("SLURM_CPU_BIND_LIST=0xFF00,0xFF"));
  CHECK_FALSE(automatic("SLURM_CPU_BIND_LIST=0x0001,0x0002 SLURM_CORE_SPEC=1"));
}
