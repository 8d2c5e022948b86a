"""A guess may only give: no word of a command or a script waives a request, a lease or an error."""

import os
import shlex
import shutil
import sys

import pytest
from harness.launchers import find_mpirun
from harness.leases import FREE, SHOW, holding, listed
from harness.node import CROSSED, Node
from harness.paths import GPUBIND, PROBE, SHIM, need_root, program
from harness.runs import A, B, out, placements, plan, rank, refusal, run, started, wait_until


def script(node, text, name="run.sh"):
    path = node.write(name, f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def first_is_leased(node):
    with holding(*FREE, "--wait", env=node.env):
        yield
    wait_until(lambda: listed(node) == ([], []))


@pytest.mark.parametrize("text", ["# srun it", "echo mpirun -n 2", "srun() { :; }; srun x"])
@pytest.mark.parametrize("front", [[], ["sh"], ["nice"]])
def test_a_script_that_names_a_launcher_is_refused_a_gpu_that_is_not_there(node, text, front):
    assert "no GPU '7'" in refusal(
        GPUBIND, "--gpus", 7, "--", *front, script(node, text), env=node.env
    )


@pytest.mark.usefixtures("first_is_leased")
@pytest.mark.parametrize(
    "line",
    [
        "./run.sh -s deepspeed -n 3",
        "./run.sh srun x",
        "timeout 60 ./run.sh mpirun x",
        "env -u srun ./run.sh x",
        "time -o sbatch ./run.sh x",
    ],
)
def test_an_argument_that_names_a_launcher_puts_off_no_lease(node, line):
    script(node, "echo $CUDA_VISIBLE_DEVICES")
    assert out(*FREE, "--strict", "--", *line.split(), env=node.env, cwd=node.root) == "1"


@pytest.mark.usefixtures("first_is_leased")
@pytest.mark.parametrize(
    "change",
    [
        "hostname box",
        *(f"export {name}=8" for name in ("SLURM_JOB_ID", "PBS_JOBID", "FLUX_JOB_ID")),
    ],
)
def test_a_job_that_renames_its_host_or_itself_keeps_its_lease(node, change):
    need_root()
    inside = ["unshare", "--uts", "sh", "-c", f"{change}; {' '.join(SHOW[1:])}"]
    assert out(*FREE, "--", *inside, env=node.env) == "1"


@pytest.mark.parametrize("flags", ["-J test", "--job-name true -l", "-l --comment=env -J nice"])
def test_no_value_of_an_option_of_srun_is_taken_for_its_program(schedulers, tmp_path, flags):
    four = Node(tmp_path, (B, B, A, A))
    start, env = schedulers.two_ranks("srun")
    show = [program("sh"), "-c", 'echo "$GPUBIND_PLACED_CPUS $0"', "--export=A"]
    text = out(GPUBIND, "--", *start, *flags.split(), "--export=NONE", *show, env=four.env | env)
    assert sorted(line.split()[-2:] for line in text.splitlines()) == [
        [f"{cpu}", "--export=A"] for cpu in (A, B)
    ]


@pytest.mark.parametrize("front", [[], ["nice"], ["bwrap", "--dev-bind", "/", "/"]])
def test_a_native_program_that_reads_a_python_file_keeps_its_own_gpu(front):
    assert plan("--topology", "example", "--", *front, PROBE, "input.py")["view"] == "own"


@pytest.mark.parametrize("front", [[], ["nice"]])
def test_a_script_may_come_from_a_named_pipe(node, front):
    os.mkfifo(pipe := node.root / "pipe")
    with started("sh", "-c", f"echo 'echo ran' >{pipe}"):
        assert (
            out(GPUBIND, "--", *front, "bash", pipe, env=node.env | rank(0, 2), timeout=30) == "ran"
        )


def test_it_runs_with_no_proc(node):
    need_root()
    bare = ["unshare", "--mount", "sh", "-ec", 'mount -t tmpfs none /proc; exec "$@"', "sh"]
    show = ["printenv", "CUDA_VISIBLE_DEVICES", "LD_PRELOAD"]
    result = run(*bare, GPUBIND, "--", *show, env=node.live | rank(1, 2))
    assert (result.stdout.split(), result.stderr) == (["1", f"{SHIM}"], "")


def test_a_note_is_given_once_with_a_cold_cache(node):
    assert run(GPUBIND, "--wait", "--", "true", env=node.live).stderr.count("nothing to wait") == 1


def test_on_a_node_with_no_gpu_a_scripts_options_are_passed_on_with_a_note(tmp_path):
    login = Node(tmp_path, ())
    result = run(GPUBIND, "--gpus", 1, "--", script(login, "echo $GPUBIND_GPUS"), env=login.env)
    assert result.stdout == "1\n" and "note: " in result.stderr


def test_a_command_that_cannot_run_here_is_not_put_in_a_programs_place(node, tmp_path):
    """As in a container with an older C library, which sees the files of gpubind."""
    shim = shutil.copy(SHIM, tmp_path)
    script(node, "exit 1", "gpubind").rename(tmp_path / "gpubind")
    inside = script(node, f"exec {sys.executable} -c 'print(\"ran\")'")
    assert out(GPUBIND, "--", inside, env=node.env | rank(0, 2) | {"LD_PRELOAD": shim}) == "ran"


def test_options_reach_the_ranks_behind_wrappers_that_only_run_their_line(node):
    front = shlex.split("timeout -k 5 60 nice -n 1 env -u A B=1 stdbuf -oL setsid -w")
    job = [*FREE, "--wait", "--", *front, find_mpirun("hydra"), "-n", 2, PROBE]
    assert placements(out(*job, env=node.env)) == CROSSED
