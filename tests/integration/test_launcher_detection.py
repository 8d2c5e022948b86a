"""How gpubind finds a job launcher in a command, and that a mere mention of one changes nothing."""

import os
import shlex

import pytest
from harness.launchers import find_mpirun
from harness.leases import FREE
from harness.node import CROSSED, Node
from harness.paths import GPUBIND, PROBE, program
from harness.runs import (
    A,
    B,
    out,
    placements,
    rank,
    refusal,
    started,
)


@pytest.mark.parametrize("text", ["# srun it", "echo mpirun -n 2", "srun() { :; }; srun x"])
@pytest.mark.parametrize("front", [[], ["sh"], ["nice"]])
def test_a_script_that_names_a_launcher_is_refused_a_gpu_that_is_not_there(node, text, front):
    assert "no GPU '7'" in refusal(
        GPUBIND, "--gpus", 7, "--", *front, node.script(text), env=node.env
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
    node.script("echo $CUDA_VISIBLE_DEVICES")
    assert out(*FREE, "--strict", "--", *line.split(), env=node.env, cwd=node.root) == "1"


@pytest.mark.parametrize("flags", ["-J test", "--job-name true -l", "-l --comment=env -J nice"])
def test_no_value_of_an_option_of_srun_is_taken_for_its_program(schedulers, tmp_path, flags):
    four = Node(tmp_path, (B, B, A, A))
    start, env = schedulers.two_ranks("srun")
    show = [program("sh"), "-c", 'echo "$GPUBIND_PLACED_CPUS $0"', "--export=A"]
    text = out(GPUBIND, "--", *start, *flags.split(), "--export=NONE", *show, env=four.env | env)
    assert sorted(line.split()[-2:] for line in text.splitlines()) == [
        [f"{cpu}", "--export=A"] for cpu in (A, B)
    ]


@pytest.mark.parametrize("front", [[], ["nice"]])
def test_a_script_may_come_from_a_named_pipe(node, front):
    os.mkfifo(pipe := node.root / "pipe")
    with started("sh", "-c", f"echo 'echo ran' >{pipe}"):
        assert (
            out(GPUBIND, "--", *front, "bash", pipe, env=node.env | rank(0, 2), timeout=30) == "ran"
        )


def test_options_reach_the_ranks_behind_wrappers_that_only_run_their_line(node):
    front = shlex.split("timeout -k 5 60 nice -n 1 env -u A B=1 stdbuf -oL setsid -w")
    job = [*FREE, "--wait", "--", *front, find_mpirun("hydra"), "-n", 2, PROBE]
    assert placements(out(*job, env=node.env)) == CROSSED
