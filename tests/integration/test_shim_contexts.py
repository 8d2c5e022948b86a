"""No context stays on a GPU that a program does not use, its cores are next to the one that it does
use, and ranks do not pile up on one GPU in silence."""

import shutil
import sys

import pytest
from harness.compiling import compile_c
from harness.node import Node
from harness.paths import CLIENT, GPUBIND, PHYSICS, RUNTIME_USER, SCRIPTS, SIMULATED, program, tool
from harness.runs import A, B, need_private_network, numbers, out, rank, run, started, worker

every_road = pytest.mark.parametrize("road", ["dlsym", "lookup", "linked"])


@pytest.fixture
def four(tmp_path):
    """Two workers own GPUs 0 and 1, on CPUs B and A."""
    return Node(tmp_path, (B, A, A, B))


def second_worker(node, steps, *flags, road="lookup", **options):
    command = [GPUBIND, "--gpus-per-rank", 1, *flags, "--", RUNTIME_USER, road, *steps.split()]
    return run(*command, env=node.env | worker(1, 2), **options)


def living(node):
    """The positions of the GPUs that were left with a context."""
    contexts = node.events("context")
    for address in node.events("end"):
        contexts.remove(address)
    return sorted(node.gpus.index(address) for address in contexts)


def test_a_rank_that_asks_for_its_device_and_picks_another_is_on_that_one_alone(four):
    result = second_worker(four, "get-device set-device:3 malloc get-device cpus")
    assert (result.stdout.split(), result.stderr) == (["1", "0", "0", "3", f"{B}"], "")
    assert living(four) == [3]


@every_road
@pytest.mark.parametrize("pick", ["retain:3", "create:3"])
def test_the_context_is_given_back_only_while_nothing_is_in_it(four, road, pick):
    second_worker(four, f"init where {pick} allocate", road=road)
    assert living(four) == [3]
    used = second_worker(four, f"init where allocate {pick} free cpus", road=road)
    assert (used.stdout.split()[-2:], living(four)) == (["0", f"{A}"], [1, 3])


@pytest.mark.parametrize(
    "away_and_back", ["save:9 retain:3 set:9", "where create:3 pop", "where create:3 destroy:3"]
)
def test_a_program_that_comes_back_to_the_default_context_finds_it(four, away_and_back):
    result = second_worker(four, f"init {away_and_back} allocate where free cpus")
    assert result.stdout.split()[-4:] == ["0", four.gpus[1], "0", f"{A}"]


def test_a_rank_on_another_ranks_gpu_gets_one_warning_with_the_cure(four):
    steps = "init retain:0 allocate create:0 cpus"
    result = second_worker(four, steps)
    (warning,) = result.stderr.splitlines()
    assert four.gpus[0] in warning and "--view own" in warning
    assert numbers(result.stdout.split()[-1]) == {A, B}
    # The rank cannot know that the others do the same, so even --strict lets it run on.
    assert second_worker(four, steps, "--strict").stderr == result.stderr
    cured = second_worker(four, "init retain:0 where", "--view", "own")
    assert (cured.stdout.split()[-1], cured.stderr) == (four.gpus[1], "")


@pytest.mark.slow
def test_the_warning_does_not_wait_for_the_end_of_a_long_job(four):
    command = [GPUBIND, "--", RUNTIME_USER, "lookup", "init", "retain:0", "sleep:6", "allocate"]
    with started(*command, "wait", env=four.env | worker(1, 2)) as job:
        assert "has used only device 0" in job.stderr.readline() and job.poll() is None


def test_a_rank_that_opens_every_gpu_keeps_its_cores_and_gets_no_warning(four):
    result = second_worker(four, "thread init retain:0 retain:1 retain:2 retain:3 cpus", "--strict")
    assert (result.stdout.split()[-1], result.stderr) == (f"{A}", "")


def test_genesis_is_told_to_use_the_view_own_where_its_labels_are_right(node):
    library = shutil.copy(PHYSICS, node.root / "quadrants_python.so")
    command = ["--", CLIENT, "dlsym", f"library:{library}", "retain:0", "where"]
    env = node.env | worker(1, 2)
    (warning,) = run(GPUBIND, *command, env=env).stderr.splitlines()
    assert "cuda:0" in warning and "--view own" in warning
    # The library's GPU and the one that torch calls cuda:0 are the same, and the rank's.
    result = run(GPUBIND, "--view", "own", *command, env=env)
    assert (result.stdout.split()[::2], result.stderr) == ([node.gpus[1]] * 2, "")


@pytest.mark.parametrize(
    "arguments",
    [
        ["-c", "import pycuda.autoinit"],
        ["-c", "import pycuda.autoprimaryctx"],
        ["-c", "from numba import cuda; assert cuda.to_device([1, 2]).copy_to_host()[1] == 2"],
        [SCRIPTS / "openmm_context.py"],
    ],
    ids=["pycuda", "pycuda-primary", "numba", "openmm"],
)
@pytest.mark.slow
def test_under_mpirun_a_library_that_opens_device_0_lands_on_each_ranks_gpu(node, arguments):
    need_private_network()
    python = tool("programs/bin/python")
    mpirun = [program("mpirun.mpich"), "-n", 2]
    env = node.env | {"NUMBA_CUDA_DRIVER": SIMULATED / "libcuda.so.1"}
    assert "gpubind" not in run(*mpirun, GPUBIND, "--", python, *arguments, env=env).stderr
    assert sorted(node.events("context")) == node.gpus


@pytest.mark.slow
def test_a_rank_that_drives_several_gpus_through_pycuda_does_so_with_no_steering(node):
    command = ["--", tool("programs/bin/python"), SCRIPTS / "pycuda_detach.py"]
    assert run(GPUBIND, "--steer", "none", *command, env=node.env | rank(1, 2)).stderr == ""
    assert node.events("context") == node.gpus * 2


OUT_OF_REACH = """#include <dlfcn.h>
int cuInit(int), cuDeviceGet(int*, int);
int open_device(void) { int device; cuInit(0); return cuDeviceGet(&device, 1); }"""


def test_code_that_the_shim_cannot_reach_opens_its_rank_under_the_view_all(node):
    library = compile_c(node.root / "deep.so", OUT_OF_REACH, f"-L{SIMULATED}", "-lcuda")
    deep = f"import ctypes, os; print(ctypes.CDLL('{library}', os.RTLD_DEEPBIND).open_device())"
    for command in (
        [sys.executable, "-c", deep],
        ["env", "LD_PRELOAD=", CLIENT, "dlsym", "init", "retain:1"],
    ):
        results = [
            out(GPUBIND, "--view", view, "--", *command, env=node.env | rank(1, 2)).split()[-1]
            for view in ("own", "all")
        ]
        assert results == ["101", "0"]
