"""Processes with no rank follow the GPU that they open. test_guest_workers.py has the pages."""

import sys
import tempfile

import pytest
from harness.node import Node, topology_xml
from harness.paths import GPUBIND, PROBE, SCRIPTS, SHIM, tool
from harness.runs import A, B, need_private_network, out, reports

WORKERS = SCRIPTS / "workers"
ENV = {"PYTHONPATH": WORKERS, "PYTHONDONTWRITEBYTECODE": 1}
BOTH = [A, B]
WORKER = "--multiprocessing-fork"  # as multiprocessing starts one
FRONTS = {"launcher": [GPUBIND, "--"], "preload": ["env", f"LD_PRELOAD={SHIM}"]}
either_front = pytest.mark.parametrize("front", FRONTS.values(), ids=FRONTS)

PRELUDE = """
import os, resource, subprocess, sys
from gpu import *
def child(code):
    subprocess.run([sys.executable, "-c", "from gpu import *;" + code], check=True)
def fork(work):
    if os.fork() == 0:
        work()
        os._exit(0)
    os.wait()
"""


def told(*command, env):
    lines = out(*command, env=env | ENV, timeout=300).splitlines()
    return [line[3:] for line in lines if line.startswith("at ")]


def masks(node, front, code, *arguments):
    """The masks that `code` tells of. GPU 0 is next to CPU B, and GPU 1 next to A."""
    return told(*front, sys.executable, "-c", PRELUDE + code, *arguments, env=node.env)


def lines(*rows):
    return [" ".join(map(str, row)) if isinstance(row, tuple) else str(row) for row in rows]


@either_front
@pytest.mark.parametrize("limit", ["NOFILE", "RTTIME", "RSS"])
def test_children_are_free_whichever_limit_is_lowered(node, front, limit):
    code = f"""
resource.setrlimit(resource.RLIMIT_{limit}, (1000, 1000))
before = os.listdir("/proc/self/fd")
open_gpu(0); tell(cpus()); child("tell(cpus())"); fork(lambda: tell(cpus()))
assert os.listdir("/proc/self/fd") == before
"""
    assert masks(node, front, code) == lines([B], BOTH, BOTH)


def test_a_process_that_could_not_free_its_children_stays(node):
    code = """
for limit in resource.RLIMIT_RTTIME, resource.RLIMIT_RSS:
    resource.setrlimit(limit, (10**9, 10**9))
open_gpu(0); tell(cpus())
"""
    assert masks(node, FRONTS["launcher"], code) == lines(BOTH)


@either_front
def test_a_process_that_executes_itself_can_follow_again(node, front):
    again = "from gpu import *; tell(cpus()); open_gpu(1); tell(cpus())"
    code = f"open_gpu(0); os.execv(sys.executable, [sys.executable, '-c', {again!r}])"
    assert masks(node, front, code) == lines(BOTH, [A])


def test_a_child_that_its_parent_pins_stays_pinned(node):
    code = f"open_gpu(0); os.sched_setaffinity(0, {{{A}}}); child('tell(cpus())')"
    assert masks(node, FRONTS["launcher"], code) == lines([A])


@either_front
@pytest.mark.parametrize("parent", [[], [WORKER]], ids=["plain", "worker"])
@pytest.mark.parametrize(("rank", "cpu"), [(0, B), (1, A)])
def test_a_rank_that_a_follower_starts_gets_its_own_place(node, front, parent, rank, cpu):
    code = f"open_gpu(0); subprocess.run('{PROBE}', env=dict(os.environ, LOCAL_RANK='{rank}'))"
    env = node.env | ENV
    (child,) = reports(out(*front, sys.executable, "-c", PRELUDE + code, *parent, env=env))
    assert child["cpus"] == child["GPUBIND_PLACED_CPUS"] == f"{cpu}"


@either_front
def test_a_workers_children_stay_until_they_open_another_gpu(node, front):
    code = """
open_gpu(0)
child("tell(cpus()); open_gpu(1); tell(cpus())")
fork(lambda: (tell(cpus()), open_gpu(1), tell(cpus())))
"""
    assert masks(node, front, code, WORKER) == lines([B], [A], [B], [A])


@either_front
@pytest.mark.parametrize("who", [[], [WORKER]], ids=["plain", "worker"])
def test_a_job_with_a_core_on_each_socket_keeps_both(node, front, who):
    sockets = [[[A], [500], [501]], [[B], [502], [503]]]
    node.topology.write_text(topology_xml(sockets, [1, 0], numa=False))
    assert masks(node, front, "open_gpu(0); tell(cpus())", *who) == lines(BOTH)


@either_front
@pytest.mark.parametrize(("gpu", "cpu"), [(0, A), (1, B)], ids=["its own GPU", "another GPU"])
def test_a_process_that_makes_itself_a_rank_is_bound_with_its_loaders(tmp_path, front, gpu, cpu):
    """Both GPUs are next to both CPUs, or to one each, so only a rank's share is a single CPU."""
    node = Node(tmp_path / "node", (None, None) if gpu == 0 else (A, B))
    code = f"""
os.environ["LOCAL_RANK"] = "0"
open_gpu({gpu}); tell(cpus()); fork(lambda: tell(cpus()))
"""
    assert masks(node, front, code) == lines([cpu], [cpu])


def test_a_process_that_becomes_a_rank_after_cuda_has_started_is_bound_when_it_opens_its_gpu(
    tmp_path,
):
    code = """
ctypes.CDLL("libcuda.so.1").cuInit(0); tell(cpus())
os.environ["LOCAL_RANK"] = "0"; open_gpu(0); tell(cpus())
"""
    node = Node(tmp_path / "node", (None, None))
    assert masks(node, FRONTS["launcher"], code) == lines(BOTH, [A])


def test_a_process_that_makes_itself_a_rank_stays_within_its_jobs_lease(tmp_path):
    code = 'os.environ["LOCAL_RANK"] = "1"; open_gpu(1); tell(cpus())'
    node = Node(tmp_path / "node", (A, B))
    assert masks(node, [GPUBIND, "--gpus", "free:2", "--wait", "--"], code) == lines([B])


@pytest.mark.slow
def test_the_workers_of_mp_spawn_and_their_loaders_sit_next_to_their_gpus(node):
    command = [GPUBIND, "--", tool("programs/bin/python"), WORKERS / "spawn.py"]
    assert sorted(told(*command, env=node.env)) == lines(
        (0, [B], [B], [B]), (1, [A], [A], [A]), ("parent", BOTH)
    )


@pytest.mark.slow
def test_ray_actors_and_their_children_sit_next_to_their_gpus(node):
    need_private_network()
    # Ray puts sockets there, whose paths must be short.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        command = [GPUBIND, "--", tool("programs/bin/python"), WORKERS / "actors.py", directory]
        seen = told(*command, env=node.env | {"RAY_USAGE_STATS_ENABLED": 0})
    assert sorted(seen) == lines((0, [B], [B]), (1, [A], [A]), ("none", BOTH, BOTH))


@pytest.mark.slow
def test_lightnings_rank_0_is_bound_like_its_rank_1(tmp_path):
    need_private_network()
    node = Node(tmp_path / "node", (None, None))
    command = [GPUBIND, "--", tool("programs/bin/python"), WORKERS / "fabric.py"]
    assert sorted(told(*command, env=node.env)) == lines((0, [A], [A]), (1, [B], [B]))
