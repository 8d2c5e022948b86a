"""The user's own numactl, taskset or hwloc-bind inside a rank."""

import pytest
from harness.node import Node
from harness.paths import CLIENT, GPUBIND, PROBE, program
from harness.runs import BOTH, PRELOAD, A, B, out, rank, report, run, worker

both_ways = pytest.mark.parametrize(
    ("prefix", "preload"), [([GPUBIND, "--"], {}), ([], PRELOAD)], ids=["launcher", "preload"]
)


def binders():
    return [
        [program("numactl"), f"--physcpubind={B}"],
        [program("numactl"), "-C", BOTH, "--localalloc"],
        [program("numactl"), "--cpunodebind=0"],
        [program("taskset"), "-c", B],
        [program("hwloc-bind"), "--physical", f"pu:{B}", "--"],
    ]


@both_ways
@pytest.mark.parametrize("depth", [0, 2])
def test_a_binder_inside_a_rank_does_what_it_does_without_gpubind(tmp_path, prefix, preload, depth):
    node = Node(tmp_path, numa=True)
    shells = ["sh", "-c", '"$@"; exit', "sh"] * depth
    env = node.env | rank(1, 2)  # on CPU A, whose NUMA node is real
    keys = ("cpus", "policy", "nodes", "omp_threads")
    for binder in binders():
        alone = report(*binder, PROBE, env=env)
        bound = report(*prefix, *shells, *binder, PROBE, env=env | preload)
        assert [bound[key] for key in keys] == [alone[key] for key in keys], binder


@both_ways
def test_a_numactl_that_sets_only_memory_leaves_the_rank_its_cores(node, prefix, preload):
    env = node.env | rank(0, 2) | preload
    found = report(*prefix, program("numactl"), "--interleave=0", PROBE, env=env)
    assert (found["cpus"], found["policy"], found["omp_threads"]) == (f"{B}", "interleave", "1")
    assert f"physcpubind: {B} \n" in run(*prefix, "numactl", "--show", env=env).stdout


def test_numactl_cannot_leave_the_job(node):
    command = ["taskset", "-c", B, GPUBIND, "--", program("numactl"), "-C", A, "true"]
    assert "out of range" in run(*command, env=node.env | rank(0, 2), status=1).stderr


def test_the_users_own_thread_count_stays(node):
    env = node.env | rank(0, 2) | {"OMP_NUM_THREADS": 1}
    assert report(GPUBIND, "--", "taskset", "-c", BOTH, PROBE, env=env)["omp_threads"] == "1"


def test_cores_that_the_user_has_chosen_do_not_follow_the_gpu(node):
    steps = [CLIENT, "lookup", "init", "retain:0", "cpus"]
    env = node.env | worker(1, 2)
    assert out(GPUBIND, "--", "taskset", "-c", BOTH, *steps, env=env).split()[-1] in (
        BOTH,
        f"{A}-{B}",
    )
    assert out(GPUBIND, "--cpus", BOTH, "--", *steps, env=env).split()[-1] == f"{A}"
