"""`--mode safe` sets cores and memory alone, and `--mode observe` sets nothing."""

import pytest
from harness.launchers import WAYS, find_mpirun, in_way
from harness.node import Node
from harness.paths import CLIENT, GPUBIND, PHYSICS, PROBE
from harness.runs import (
    BOTH,
    PRELOAD,
    A,
    B,
    numbers,
    out,
    plan,
    rank,
    refusal,
    report,
    reports,
    run,
)

SAFE = [GPUBIND, "--mode", "safe"]


@pytest.mark.parametrize("mode", ["safe", "observe"])
@pytest.mark.parametrize("listed", [None, "3,1"])
def test_no_variable_but_ours_is_touched(four, mode, listed):
    env = four.env | rank(1, 2) | {"CUDA_VISIBLE_DEVICES": listed}
    changed = set(out(GPUBIND, "--mode", mode, "--", "env", env=env).splitlines()) ^ set(
        out("env", env=env).splitlines()
    )
    if mode == "safe":
        changed.discard("TLLM_NUMA_AWARE_WORKER_AFFINITY=0")  # which only upholds the binding
    assert all(line.startswith(("GPUBIND_", "LD_PRELOAD=", "ASAN_OPTIONS=")) for line in changed)


@pytest.mark.parametrize(
    ("ranks", "gpus", "cpus"),
    [
        (4, [0, 1, 2, 3], "oo ee"),
        (6, [0, 1, 2, 3, 0, 1], "oo ee oo"),
        (3, [0, 1, 2], "oo e"),
        (2, [0, 1], "aa"),
    ],
)
def test_ranks_share_their_gpus_domain_and_no_core_is_left_over(ranks, gpus, cpus):
    sets = {"o": list(range(1, 32, 2)), "e": list(range(0, 32, 2)), "a": list(range(32))}
    rows = plan("--topology", "example", "--mode", "safe", "--ranks", ranks)["ranks"]
    assert [[gpu["index"] for gpu in row["gpus"]] for row in rows] == [[gpu] for gpu in gpus]
    assert [row["cpus"] for row in rows] == [sets[kind] for kind in cpus.replace(" ", "")]


@pytest.mark.parametrize("way", WAYS)
def test_a_programs_choice_of_gpu_stands_and_a_pile_is_told(node, way):
    steps = [
        CLIENT,
        "lookup",
        "init",
        "retain:2",
        "retain:0",
        "where",
        f"library:{PHYSICS}",
        "cpus",
    ]
    result = run(
        *in_way(way, [find_mpirun("hydra"), "-n", 2], steps, {"mode": "safe"}), env=node.env
    )
    lines = [line.split() for line in result.stdout.splitlines()]
    assert [line[1:5] for line in lines] == [["101", "0", node.gpus[0], node.gpus[0]]] * 2
    assert set().union(*(numbers(line[5]) for line in lines)) == {A, B}
    assert result.stderr.count("has used only device 0") == 1


def test_safe_leaves_a_job_with_no_gpu_or_with_a_binding_alone(four, tmp_path):
    bare = Node(tmp_path / "bare", ()).env | rank(0, 2)
    assert [report(*SAFE, "--", PROBE, env=bare)[key] for key in ("cpus", "policy")] == [
        BOTH,
        "default",
    ]
    pinned = [find_mpirun("hydra"), "-bind-to", "core", "-n", 2]
    result = run(*pinned, *SAFE, "--", PROBE, env=four.env)
    assert [(one["cpus"], one["policy"]) for one in reports(result.stdout)] == [
        (f"{cpu}", "default") for cpu in (A, B)
    ]
    assert result.stderr == ""


def test_an_explicit_option_is_honoured_in_safe_and_refused_in_observe(four):
    env = four.env | rank(1, 2)
    got = report(*SAFE, "--gpus", "1,2", "--omp-threads", 3, "--", PROBE, env=env)
    assert [got[key] for key in ("CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS", "cpus")] == [
        "1,2",
        "3",
        f"{A}",
    ]
    assert report(*SAFE, "--view", "own", "--", PROBE, env=env)["CUDA_VISIBLE_DEVICES"] == "2,3"
    assert "--mode normal" in refusal(GPUBIND, "--mode=observe", "--gpus=1", "--", "true", env=env)


def test_observe_moves_no_process_and_says_nothing(node):
    steps = [CLIENT, "lookup", "init", "retain:0", "cpus"]
    for variables in {}, rank(1, 2):
        result = run(GPUBIND, "--mode", "observe", "--", *steps, env=node.env | variables)
        assert (numbers(result.stdout.split()[-1]), result.stderr) == ({A, B}, "")


@pytest.mark.parametrize("front", [[GPUBIND, "--"], []], ids=["command", "preload"])
def test_observe_lets_a_job_with_an_impossible_rank_run(node, front):
    env = node.env | PRELOAD | rank(7, 2) | {"GPUBIND_MODE": "observe"}
    result = run(*front, "sh", "-c", "/bin/echo ran", env=env)
    assert (result.stdout, result.stderr) == ("ran\n", "")


def test_a_sites_mode_gives_way_to_a_user_who_names_gpus(four):
    env = four.env | PRELOAD | rank(1, 2) | {"GPUBIND_SITE_MODE": "observe", "GPUBIND_GPUS": "2,3"}
    assert report(PROBE, env=env)["CUDA_VISIBLE_DEVICES"] == "3"
