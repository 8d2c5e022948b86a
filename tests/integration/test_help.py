"""What the command tells a new user: its help, -v, and the plan of a job launcher's line."""

import re
import shlex

import pytest
from harness.launchers import NAMES, WAYS, in_way
from harness.paths import CLIENT, GPUBIND
from harness.runs import A, B, out, plan, rank, refusal, run

SUBCOMMANDS = {
    "plan": "--ranks",
    "compare": "--metric",
    "report": "--json",
    "status": "--watch",
    "fix": "--dry-run",
    "doctor": "--strict",
    "selftest": "--timeout",
    "bandwidth": "--timeout",
}


def options_in(text):
    return re.findall(r"^  (--[a-z-]+)", text, re.MULTILINE)


def test_the_main_help_leads_with_a_few_options_and_has_each_once():
    text = out(GPUBIND, "--help")
    assert {"--gpus", "--verbose", "--mode"} < set(options_in(text.split("Subcommands")[0]))
    assert len(options_in(text.split("Subcommands")[0])) < 8
    assert len(options_in(text)) == len(set(options_in(text)))
    assert all(f"\n  gpubind {name} " in text for name in SUBCOMMANDS)
    assert out(GPUBIND, "help") == out(GPUBIND, "-h") == text


@pytest.mark.parametrize(("name", "own"), SUBCOMMANDS.items())
def test_a_subcommand_has_its_own_help(name, own):
    text = out(GPUBIND, name, "--help", env={"GPUBIND_VIEW": "no such view"})
    assert text.startswith(f"Usage: gpubind {name} ") and len(text.splitlines()) < 25
    assert own in options_in(text) and "--wait" not in options_in(text)
    for words in [name, "-h"], ["help", name], ["--help", name], [name, "--json", "--help"]:
        assert out(GPUBIND, *words) == text


def test_help_behind_the_dashes_is_the_programs():
    assert out(GPUBIND, "--", "printf", "%s", "--help") == "--help"
    assert "not found" in refusal(GPUBIND, "--", "help", status=127)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", NAMES)
def test_v_prints_one_line_for_each_rank(schedulers, four, name, way):
    launcher, env = schedulers.two_ranks(name)
    program = ["sh", "-c", f"/usr/bin/python3 -c pass; {CLIENT} dlsym init >/dev/null"]
    command = in_way(way, launcher, program, {"verbose": "brief"})
    said = run(*command, env=four.env | env).stderr
    lines = sorted(re.findall(r"^gpubind\[.*?(\d*)\]: (?!warning)(.*)", said, re.MULTILINE))
    assert [number for number, _ in lines] == ["0", "1"]
    for (_, text), cpu in zip(lines, (B, A)):
        assert re.fullmatch(rf"GPUs? \d \(0000:.*\); CPUs {cpu}; memory .*", text)


def test_v_is_brief_and_the_released_spellings_give_the_reasons(node):
    def said(*flags, **variables):
        return run(GPUBIND, *flags, "--", "true", env=node.env | rank(1, 2) | variables).stderr

    (line,) = said("-v").splitlines()
    assert said(GPUBIND_VERBOSE=" Brief") == said("-v", GPUBIND_VERBOSE=1) == line + "\n"
    reasons = said("-vv")
    assert line in reasons and "from MPI_LOCALRANKID" in reasons
    assert said("-v", "-v") == said("--verbose") == reasons
    assert said(GPUBIND_VERBOSE=1) == said(GPUBIND_VERBOSE=2) == reasons
    assert said("--verbose=off", GPUBIND_VERBOSE=1) == ""


def test_v_does_not_pass_other_processes_off_as_bound_ranks(node):
    assert "no rank: " in run(GPUBIND, "-v", "--", "true", env=node.env).stderr
    observed = run(GPUBIND, "-v", "--mode", "observe", "--", "true", env=node.env | rank(1, 2))
    assert "left as it is" in observed.stderr


def plan_of(line, *flags, env=None):
    return plan("--topology", "example", *flags, "--", *shlex.split(line), env=env)


@pytest.mark.parametrize(
    ("line", "ranks"),
    [
        ("torchrun --nproc-per-node=2 train.py", 2),
        ("torchrun --standalone --nnodes 8 --nproc_per_node 3 train.py --nproc-per-node 5", 3),
        ("torchrun --nproc-per-node=gpu train.py", 4),
        ("torchrun --standalone train.py --nproc-per-node=2", 1),
        ("timeout 60 uv run torchrun --nproc-per-node 2 -m package.train", 2),
        ("python3 -u -m torch.distributed.run --nproc_per_node=8 train.py", 8),
        ("deepspeed --num_gpus 2 train.py", 2),
        ("accelerate launch --multi_gpu --num_processes 6 --num_machines 2 train.py", 3),
        ("horovodrun -np 2 python train.py", 2),
        ("mpirun -n 2 ./a.out -n 7", 2),
        ("/opt/mpi/bin/mpirun.openmpi --mca pml ob1 -x A=1 --bind-to none -np 3 ./a.out", 3),
        ("mpirun --some-new-switch -np 3 ./a.out", 3),
        ("mpirun -n 1 ./server : -n 2 ./a.out", 3),
        ("mpirun -n 16 -H a,b -N 2 ./a.out", 2),
        ("mpirun -n 16 --map-by ppr:8:node:PE=2 ./a.out", 8),
        ("mpirun -np 2 -H localhost:2 ./a.out", 2),
        ("mpiexec -genv A 1 -genv B=2 -f hosts -ppn 2 -n 8 ./a.out", 2),
        ("srun -n 2 ./a.out -N 2", 2),
        ("srun -l -N2 -n6 -c 4 ./a.out", 3),
        ("srun --nodes=2-4 --ntasks=5 ./a.out", 3),
        ("srun --exclusive --ntasks-per-node 8 -N 16 ./a.out", 8),
        ("srun --pty ./a.out -n 3", 1),
        ("srun -ln4 -pgpu -vv ./a.out -N 2", 4),
        ("srun -n2 --gpus-per-task=1 -N1 -w a ./a.out", 2),
        ("flux run -N2 -n4 -g1 ./a.out", 2),
        ("mpirun -np 2 -print-all-exitcodes ./a.out -n 8", 2),
        ("deepspeed --force_multi train.py --num_gpus 2", 4),
        ("srun -N2 --ntasks-per-node=1 torchrun --nproc_per_node=3 train.py", 3),
        ("mpirun -n 2 gpubind -- timeout 60 torchrun --nproc_per_node=3 train.py", 6),
        ("./a.out --launcher mpirun -n 2", 4),
    ],
)
def test_plan_shows_as_many_ranks_as_the_launcher_would_start(line, ranks):
    shown = plan_of(line)
    assert len(shown["ranks"]) == ranks
    assert "ranks-assumed" not in [remark["code"] for remark in shown["remarks"]]
    assert len(plan_of(line, "--ranks", 7)["ranks"]) == 7


def test_plan_counts_by_the_launchers_variables_too():
    allocation = {"SLURM_NTASKS": 6, "SLURM_JOB_NUM_NODES": 2}
    assert len(plan_of("srun ./a.out", env=allocation)["ranks"]) == 3
    assert len(plan_of("srun -n 4 ./a.out", env=allocation)["ranks"]) == 2
    assert len(plan_of("srun -n 4 -N 1 ./a.out", env=allocation)["ranks"]) == 4
    assert "give --ranks" in plan_of("mpirun -n 6 ./a.out", env=allocation)["warnings"][0]
    assert len(plan_of("torchrun train.py", env={"PET_NPROC_PER_NODE": 2})["ranks"]) == 2


@pytest.mark.parametrize(
    "line",
    [
        "mpirun ./a.out",
        "mpirun",
        "mpirun -n",
        "mpirun -n many ./a.out",
        "mpirun -n 16 --hostfile hosts ./a.out",
        "mpirun --map-by ppr:1:socket ./a.out",
        "torchrun --nproc-per-node=cpu train.py",
        "deepspeed --include localhost:0,1 train.py",
        "jsrun -n 2 ./a.out",
        "srun --gpus=4 --gpus-per-task=1 ./a.out",
        "srun -n 8 -w a,b ./a.out",
        "flux batch -N2 job.sh",
        "bash -c 'torchrun --nproc_per_node=2 train.py'",
        "srun -n 1 apptainer exec --nv a.sif torchrun --nproc_per_node=2 train.py",
    ],
)
def test_plan_says_when_the_line_does_not_tell(line):
    shown = plan_of(line)
    assert len(shown["ranks"]) == 4 and "give --ranks" in shown["warnings"][0]


def test_plan_looks_at_the_program_behind_the_launcher():
    assert plan_of("mpirun -n 2 ./a.out")["view"] == "own"
    assert plan_of("mpirun -n 2 python3 train.py")["view"] == "all"
    assert plan_of("srun -n 2 gpubind -- python3 train.py")["view"] == "all"
    assert plan_of("torchrun --no-python ./a.out")["view"] == "all"
    for line in "srun -n 2 gpubind --smt 1 -- ./a.out", "env CUDA_VISIBLE_DEVICES=2 torchrun a.py":
        assert "is not read" in plan_of(line)["warnings"][0]
    assert "limit of 8192" in refusal(GPUBIND, "plan", "--", "mpirun", "-n", 9000, "./a.out")
