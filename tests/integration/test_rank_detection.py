"""How gpubind tells whether a process is a rank, and which rank it is."""

import shutil
import sys

import pytest
from harness.launchers import WAYS, find_mpirun, in_way
from harness.node import CROSSED, Node
from harness.paths import CLIENT, GPUBIND, PROBE, program
from harness.programs import OPEN_GPU
from harness.runs import (
    BOTH,
    PRELOAD,
    A,
    B,
    numbers,
    out,
    placements,
    rank,
    report,
    reports,
    run,
    worker,
)

STALE = {
    "lone": {"LOCAL_RANK": 0},
    "torchrun": worker(0, 2),
    "open-mpi": {"OMPI_COMM_WORLD_LOCAL_RANK": 0, "OMPI_COMM_WORLD_LOCAL_SIZE": 2},
    "hydra": rank(1, 2),
    "pals": {"PALS_LOCAL_RANKID": 0, "PALS_LOCAL_SIZE": 4},
    "jsrun": {"JSM_NAMESPACE_LOCAL_RANK": 0, "JSM_NAMESPACE_LOCAL_SIZE": 2},
    "flux": {"FLUX_TASK_LOCAL_ID": 0, "FLUX_JOB_SIZE": 2, "FLUX_JOB_NNODES": 1},
    "slurm": {"SLURM_LOCALID": 0, "SLURM_STEP_ID": 0, "SLURM_STEP_TASKS_PER_NODE": 2},
}


def gpus_and_cpus(text):
    return [(one["GPUBIND_PLACED_GPUS"], one["cpus"]) for one in reports(text)]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("stale", STALE)
@pytest.mark.parametrize("launcher", ["hydra", "open-mpi-4", "srun"])
def test_stale_variables_are_seen_through(schedulers, four, launcher, stale, way):
    start, env = schedulers.two_ranks(launcher)
    around = [program("time"), "-o", "/dev/null"]
    command = in_way(way, start, [PROBE], {"gpus": "1,2"}, around)
    text = out(*command, env=four.env | env | STALE[stale])
    assert gpus_and_cpus(text) == [(four.gpus[1], f"{B}"), (four.gpus[2], f"{A}")]


def test_a_stale_local_rank_does_not_widen_the_view(node, hydra):
    assert (
        placements(out(*hydra, GPUBIND, "--", PROBE, env=node.env | {"LOCAL_RANK": 0})) == CROSSED
    )


def test_a_local_rank_that_is_set_beneath_the_task_beats_the_launcher(node):
    script = f"for r in 0 1; do LOCAL_RANK=$r LOCAL_WORLD_SIZE=2 {GPUBIND} -- {PROBE}; done"
    text = out(find_mpirun("hydra"), "-n", 1, "sh", "-c", script, env=node.env)
    assert gpus_and_cpus(text) == [(node.gpus[0], f"{B}"), (node.gpus[1], f"{A}")]


def test_a_lone_local_rank_binds_but_its_children_may_be_other_ranks(node):
    script = f"{PROBE}; LOCAL_RANK=1 {PROBE}"
    text = out(GPUBIND, "--", "sh", "-c", script, env=node.env | {"LOCAL_RANK": 0})
    assert gpus_and_cpus(text) == [(node.gpus[0], f"{B}"), (node.gpus[1], f"{A}")]


@pytest.mark.parametrize(
    ("variables", "cpus"),
    [({"LOCAL_RANK": "None"}, BOTH), ({"LOCAL_RANK": 1, "LOCAL_SIZE": "10G"}, A)],
)
def test_another_programs_variable_is_ignored_with_a_note(node, variables, cpus):
    result = run(GPUBIND, "--strict", "--", PROBE, env=node.env | variables)
    assert reports(result.stdout)[0]["cpus"] == f"{cpus}"
    assert "is no number" in result.stderr


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", ["flux", "accelerate", "srun"])
def test_a_rank_is_bound_whatever_its_command_is_called(node, hydra, name, way):
    own = shutil.copy(PROBE, node.root / name)
    assert placements(out(*in_way(way, hydra, [own], {"strict": 1}), env=node.env)) == CROSSED


def test_with_no_local_size_a_rank_keeps_what_it_was_given(four):
    result = run(GPUBIND, "--", PROBE, env=four.env | {"PALS_LOCAL_RANKID": 2})
    assert placements(result.stdout) == [("2,0,1,3", BOTH)]
    assert "--local-size" in result.stderr


def test_the_flag_that_deepspeed_inserts_is_accepted(node):
    env = node.env | {"LOCAL_RANK": 1, "LOCAL_SIZE": 2, "CROSS_RANK": 0}
    assert report(GPUBIND, "--local_rank=1", "--", PROBE, env=env)["cpus"] == f"{A}"


@pytest.mark.slow
def test_amd_workers_with_virtual_ranks_each_get_their_gpus_cores(schedulers, tmp_path):
    node = Node(tmp_path, pci_id="1002:740f")
    start, _ = schedulers.two_ranks("torchrun")
    result = run(*start, "--virtual-local-rank", GPUBIND, "--strict", "--", PROBE, env=node.env)
    assert gpus_and_cpus(result.stdout) == [(node.gpus[0], f"{B}"), (node.gpus[1], f"{A}")]


def test_a_lone_rank_gets_no_thread_count(node):
    assert "OMP_NUM_THREADS" not in report(GPUBIND, "--", PROBE, env=node.env | rank(0, 1))


def test_a_lone_process_keeps_the_cores_that_slurm_granted_and_its_workers_follow(schedulers, four):
    env = four.env | schedulers.variables("slurm")
    steps = [CLIENT, "lookup", "init", "retain:0", "cpus"]
    said = out("srun", "-n1", "-c2", "--gres=gpu:1", GPUBIND, "--", *steps, env=env)
    assert numbers(said.split()[-1]) == {A, B}
    code = four.write(
        "job.py",
        OPEN_GPU + "if __name__ == '__main__':\n import multiprocessing as m\n"
        " (p := m.get_context('spawn').Process(target=open_gpu, args=[2])).start()\n"
        " p.join(); open_gpu(0)",
    )
    line = f"{GPUBIND} -- {sys.executable} {code}"
    whole = ["--exclusive", "-N1", "--gres=gpu:4"]
    run("sbatch", "-W", "-o", four.root / "out", *whole, "--wrap", line, env=env)
    assert (four.root / "out").read_text().split() == [f"{A}", BOTH]
    assert out("srun", "-n1", "-c2", *whole, *line.split(), env=env).split() == [f"{A}", BOTH]


@pytest.mark.parametrize("outer", ["srun", "hydra"])
@pytest.mark.parametrize("bind", ["", f"{GPUBIND} -- "], ids=["preload", "command"])
def test_a_batch_job_that_a_rank_submits_is_no_rank(schedulers, four, outer, bind):
    start, env = schedulers.two_ranks(outer)
    env = four.env | env | schedulers.variables("slurm")
    submit = (
        f"sbatch -W -w n2 -N1 --exclusive --gres=gpu:4 -o {four.root}/out --wrap '{bind}{PROBE}'"
    )
    first = '[ "${MPI_LOCALRANKID:-$SLURM_LOCALID}" = 1 ] || ' + submit
    run(
        *in_way("preload", [*start, "-wn1"] if outer == "srun" else start, ["sh", "-c", first]),
        env=env,
    )
    assert placements((four.root / "out").read_text()) == [("0,1,2,3", BOTH)]


def test_the_first_step_of_a_batch_job_that_a_task_submits_is_bound(schedulers, four):
    start, env = schedulers.two_ranks("srun")
    step = "srun -n2 printenv GPUBIND_PLACED_RANK 2>/dev/null"
    submit = f"sbatch -W -w n2 -N1 --exclusive --gres=gpu:4 -o {four.root}/out --wrap '{step}'"
    first = ["sh", "-c", f"[ $SLURM_LOCALID = 1 ] || {submit}"]
    run(*in_way("preload", [*start, "-wn1"], first), env=four.env | env)
    assert sorted((four.root / "out").read_text().split()) == ["0", "1"]


@pytest.mark.parametrize(
    "shell", ["env TERM=xterm bash -i", "bash --rcfile /dev/null -i", "nice sh -li"]
)
def test_an_interactive_shell_that_is_a_task_keeps_everything(four, shell):
    typed = "echo got $CUDA_VISIBLE_DEVICES $(nproc)\n"
    env = four.env | PRELOAD | rank(0, 2) | {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}
    assert "got 0,1,2,3 2" in out(*shell.split(), env=env, stdin_text=typed)


@pytest.mark.parametrize("front", [[GPUBIND, "--"], []], ids=["command", "preload"])
def test_a_world_of_one_costs_a_process_nothing(node, front):
    code = (
        OPEN_GPU
        + "os.environ.update(RANK='0', LOCAL_RANK='0', WORLD_SIZE='1')\nopen_gpu(0); open_gpu(1)"
    )
    assert out(*front, sys.executable, "-c", code, env=node.env | PRELOAD).split() == [BOTH, BOTH]


def test_a_late_rank_that_uses_another_gpu_is_planned_once_and_follows_it(four):
    code = OPEN_GPU + "os.environ.update(LOCAL_RANK='0', WORLD_SIZE='2'); open_gpu(2)"
    result = run(sys.executable, "-c", code, env=four.env | PRELOAD)
    assert (result.stdout, result.stderr) == (f"{A}\n", "")


def test_a_late_first_rank_may_swap_gpus_with_the_rank_that_it_starts(node):
    code = node.write(
        "job.py",
        OPEN_GPU + "import subprocess\nif 'LOCAL_RANK' in os.environ: sys.exit(open_gpu(0))\n"
        "os.environ.update(LOCAL_RANK='0', WORLD_SIZE='2')\n"
        "child = dict(os.environ, LOCAL_RANK='1')\n"
        "worker = subprocess.Popen([sys.executable, __file__], env=child)\n"
        "open_gpu(1); worker.wait()",
    )
    assert run(GPUBIND, "--", sys.executable, code, env=node.env).stderr == ""


def test_a_child_that_uses_no_gpu_hears_nothing_of_its_parents_local_rank(four):
    env = four.env | PRELOAD | {"LOCAL_RANK": 0}
    assert run("sh", "-c", "echo hi 2>&1", env=env).stderr == ""
    assert "shares a core" in run(CLIENT, "dlsym", "init", env=env).stderr
