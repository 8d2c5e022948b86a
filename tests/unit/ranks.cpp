#include "common/program_file.hpp"
#include "common/programs.hpp"
#include "nodes.hpp"

using namespace gpubind;
using namespace gpubind::test;
using Catch::Contains;

namespace {

std::string rank_in(std::string_view variables, std::string_view flags = "",
                    std::string_view bound_as = "") {
  std::array<char, 512> buffer{};
  Writer seen(buffer);
  write_seen(seen, environment_of(bound_as).variables());
  Ancestors none({}, false);
  Environment environment = environment_of(variables);
  const Rank rank = read_rank(environment, request_of(flags), seen.text(), none);
  return rank ? cat(rank.launcher->name, " ", rank.local, "/", rank.size) : "none";
}

bool starts_ranks(std::initializer_list<const char*> command) {
  return facts_of_command({command.begin(), command.size()}, "").has(Fact::starts_ranks);
}

constexpr std::string_view srun = "SLURM_LOCALID=1 SLURM_STEP_ID=0 SLURM_STEP_TASKS_PER_NODE=2";

} // namespace

TEST_CASE("every job launcher's rank is recognised") {
  CHECK(rank_in("LOCAL_RANK=1 LOCAL_WORLD_SIZE=4") == "torchrun 1/4");
  CHECK(rank_in("LOCAL_RANK=1 LOCAL_SIZE=4 CROSS_RANK=0") == "torchrun 1/4");
  CHECK(rank_in("OMPI_COMM_WORLD_LOCAL_RANK=2 OMPI_COMM_WORLD_LOCAL_SIZE=3") == "openmpi 2/3");
  CHECK(rank_in("MPI_LOCALRANKID=0 MPI_LOCALNRANKS=2") == "hydra 0/2");
  CHECK(rank_in("MV2_COMM_WORLD_LOCAL_RANK=1 MV2_COMM_WORLD_LOCAL_SIZE=2") == "mvapich 1/2");
  CHECK(rank_in("PALS_LOCAL_RANKID=5 PALS_LOCAL_SIZE=12") == "pals 5/12");
  CHECK(rank_in("JSM_NAMESPACE_LOCAL_RANK=3 JSM_NAMESPACE_LOCAL_SIZE=6") == "jsrun 3/6");
  CHECK(rank_in("FLUX_TASK_LOCAL_ID=1 FLUX_JOB_SIZE=4 FLUX_JOB_NNODES=1") == "flux 1/4");
  CHECK(rank_in("FLUX_TASK_LOCAL_ID=1 FLUX_JOB_SIZE=8 FLUX_JOB_NNODES=2") == "flux 1/0");
  CHECK(rank_in(srun) == "srun 1/2");
}

TEST_CASE("Slurm's uneven tasks are read at this node's position") {
  const std::string step =
      "SLURM_LOCALID=0 SLURM_STEP_ID=3 SLURM_STEP_TASKS_PER_NODE=2(x3),1 SLURM_NODEID=";
  CHECK(rank_in(step + "2") == "srun 0/2");
  CHECK(rank_in(step + "3") == "srun 0/1");
  CHECK_THROWS_WITH(rank_in(step + "4"), Contains("SLURM_STEP_TASKS_PER_NODE"));
}

TEST_CASE("a batch shell is no rank") {
  CHECK(rank_in("SLURM_LOCALID=0 SLURM_JOB_ID=7") == "none");
  CHECK(rank_in("SLURM_LOCALID=0 SLURM_STEP_ID=4294967290") == "none");
  CHECK(rank_in("LOCAL_RANK=-1") == "none");
}

TEST_CASE("the innermost launcher wins") {
  CHECK(rank_in(cat(srun, " LOCAL_RANK=3 LOCAL_WORLD_SIZE=4")) == "torchrun 3/4");
  CHECK(rank_in(cat(srun, " LOCAL_RANK=1 LOCAL_WORLD_SIZE=2 TORCHELASTIC_RUN_ID=a")) ==
        "torchrun 1/2");
  constexpr std::string_view worker = "LOCAL_RANK=0 LOCAL_WORLD_SIZE=2";
  CHECK(rank_in(cat(worker, " MPI_LOCALRANKID=2 MPI_LOCALNRANKS=3"), "", worker) == "hydra 2/3");
}

TEST_CASE("a descendant of a bound rank is no new rank even if it copies its number") {
  CHECK(rank_in(srun, "", srun) == "none");
  CHECK(rank_in(cat(srun, " LOCAL_RANK=1"), "", srun) == "none");
  CHECK(rank_in(cat(srun, " LOCAL_RANK=1")) == "srun 1/2");
}

TEST_CASE("workers whose LOCAL_RANK is virtual are told apart by their global rank") {
  CHECK(rank_in("LOCAL_RANK=0 LOCAL_WORLD_SIZE=4 RANK=6 WORLD_SIZE=8 GROUP_WORLD_SIZE=2") ==
        "torchrun 2/4");
  CHECK(rank_in("LOCAL_RANK=0 LOCAL_WORLD_SIZE=4 RANK=2 WORLD_SIZE=6 GROUP_WORLD_SIZE=2") ==
        "torchrun 0/4");
}

TEST_CASE("flags override what the launcher says") {
  CHECK(rank_in("LOCAL_RANK=junk", "local-rank=1 local-size=2") == "manual 1/2");
  CHECK(rank_in("FLUX_TASK_LOCAL_ID=1", "local-size=3") == "flux 1/3");
  CHECK(rank_in(srun, "local-rank=0") == "manual 0/2");
}

TEST_CASE("a malformed rank names its variable") {
  for (const char* value : {"-2", "99999999999", "8192"})
    CHECK_THROWS_WITH(rank_in(cat("LOCAL_RANK=", value)), Contains("LOCAL_RANK="));
  CHECK_THROWS_WITH(rank_in("LOCAL_RANK=x TORCHELASTIC_RUN_ID=a"), Contains("LOCAL_RANK="));
  CHECK_THROWS_WITH(rank_in("MPI_LOCALRANKID=0 MPI_LOCALNRANKS=0"), Contains("MPI_LOCALNRANKS"));
  CHECK_THROWS_WITH(rank_in("LOCAL_RANK=2 LOCAL_WORLD_SIZE=2"), Contains("not below"));
  CHECK(rank_in("LOCAL_RANK=\t1\r LOCAL_WORLD_SIZE=2") == "torchrun 1/2");
}

TEST_CASE("a lone LOCAL_RANK or LOCAL_SIZE that is no number is another program's") {
  for (const char* value : {"None", "1.5", "$RANK"})
    CHECK(rank_in(cat("LOCAL_RANK=", value)) == "none");
  CHECK(rank_in(cat(srun, " LOCAL_RANK=None")) == "srun 1/2");
  CHECK(rank_in("LOCAL_RANK=1 LOCAL_SIZE=10G") == "torchrun 1/0");
}

TEST_CASE("with an unknown size each rank takes the next GPU and its whole slice") {
  const Machine machine = make_machine();
  Job job = job_for(machine, {}, 0);
  job.rank = LocalRank{6};
  const Plan plan = place(machine, job, {});
  CHECK(plan.own().gpus[0].name == "2");
  CHECK(cat(plan.own().cpus) == "8-11");
}

TEST_CASE("programs that start ranks are known however they are called") {
  CHECK(starts_ranks({"/usr/bin/mpirun.openmpi", "-n", "2"}));
  CHECK(starts_ranks({"/opt/bin/python3.11", "/opt/bin/torchrun", "train.py"}));
  CHECK(starts_ranks({"python", "-W", "ignore", "-u", "-m", "torch.distributed.run"}));
  CHECK_FALSE(starts_ranks({"python", "train.py", "--launcher", "torchrun"}));
  CHECK(starts_ranks({"/bin/sh", "/opt/intel/bin/mpirun", "-n", "2"}));
  CHECK(starts_ranks({"flux", "run", "-n2", "a.out"}));
  CHECK_FALSE(starts_ranks({"./flux", "input.txt"}));
  CHECK_FALSE(starts_ranks({"python", "-c", "torchrun"}));
  CHECK_FALSE(starts_ranks({"accelerate", "config"}));
}

TEST_CASE("a wrapper that assigns a list of GPUs is told from one that mentions it") {
  const auto assigns_gpu_list = [](const char* text) {
    return ProgramFile(std::array{"sh", "-c", text}, nullptr).facts("").has(Fact::counts_devices);
  };
  for (const char* text : {"setenv CUDA_VISIBLE_DEVICES $r", "$ENV{'CUDA_VISIBLE_DEVICES'} = $r;",
                           "export \"CUDA_VISIBLE_DEVICES=$r\""})
    CHECK(assigns_gpu_list(text));
  CHECK_FALSE(assigns_gpu_list("export CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES:-0}"));
  for (const char* text : {"export CUDA_VISIBLE_DEVICES=$rank", "a; HIP_VISIBLE_DEVICES=1 exec b",
                           "echo hello\r\ncase $r in 0) ZE_AFFINITY_MASK=0.1;; esac"})
    CHECK(assigns_gpu_list(text));
  for (const char* text : {"echo $CUDA_VISIBLE_DEVICES", "echo $(hostname) CUDA_VISIBLE_DEVICES=$x",
                           "# a; export CUDA_VISIBLE_DEVICES=0", "log \"CUDA_VISIBLE_DEVICES=$x\""})
    CHECK_FALSE(assigns_gpu_list(text));
}
