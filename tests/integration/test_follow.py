"""The CPUs of plain scripts, of their workers and of their children.

GPU 0 is next to CPU B, and GPU 1 next to CPU A. test_guest_workers.py has the pages.
"""

import sys
import tempfile

import pytest
from harness.node import Node
from harness.paths import CLIENT, GPUBIND, PROBE, SCRIPTS, SHIM, tool
from harness.runs import A, B, need_private_network, out, rank, report, run

WORKERS = SCRIPTS / "workers"
ENV = {"PYTHONPATH": WORKERS, "PYTHONDONTWRITEBYTECODE": 1}
BOTH = [A, B]
WORKER = "--multiprocessing-fork"  # as multiprocessing starts one
LAUNCHER, PRELOAD = [GPUBIND, "--"], ["env", f"LD_PRELOAD={SHIM}"]
either_front = pytest.mark.parametrize("front", [LAUNCHER, PRELOAD], ids=["launcher", "preload"])
FIRST_GPU = {"CUDA_VISIBLE_DEVICES": 0}

PRELUDE = """
import ctypes, os, subprocess, sys
from gpu import *
def child(code, **variables):
    command = [sys.executable, "-c", "from gpu import *;" + code]
    subprocess.run(command, check=True, env=os.environ | variables)
def fork(work):
    if os.fork() == 0:
        work()
        os._exit(0)
    os.wait()
"""
OPENMP = "ctypes.CDLL('libgomp.so.1')\n"


def told(*command, env):
    lines = out(*command, env=env | ENV, timeout=300).splitlines()
    return [line[3:] for line in lines if line.startswith("at ")]


def masks(node, front, code, *arguments, env=None):
    """The masks that `code` tells of."""
    return told(
        *front, sys.executable, "-c", PRELUDE + code, *arguments, env=node.env | (env or {})
    )


def lines(*rows):
    return [" ".join(map(str, row)) if isinstance(row, tuple) else str(row) for row in rows]


@either_front
def test_a_script_that_sees_every_gpu_keeps_every_cpu(node, front):
    code = "open_gpu(0); tell(cpus()); child('open_gpu(1); tell(cpus())')"
    assert masks(node, front, code) == lines(BOTH, BOTH)


@pytest.mark.parametrize(
    "start",
    [["env", "CUDA_VISIBLE_DEVICES=0", *LAUNCHER], [*LAUNCHER, "env", "CUDA_VISIBLE_DEVICES=0"]],
)
def test_behind_gpubind_a_script_with_a_list_is_bound_before_it_starts(node, start):
    found = report(*start, PROBE, env=node.env)
    assert [found[key] for key in ("cpus", "child_cpus", "omp_threads")] == [f"{B}", f"{B}", "1"]
    assert "OMP_NUM_THREADS" not in found


@pytest.mark.parametrize("variables", [{"SLURM_JOB_ID": 7}, {"OMP_NUM_THREADS": 2}])
@either_front
def test_a_script_keeps_its_cpus_under_a_scheduler_or_with_more_threads(node, front, variables):
    code = "open_gpu(0); tell(cpus())"
    assert masks(node, front, code, env=FIRST_GPU | variables) == lines(BOTH)


def test_under_the_preload_a_script_moves_with_its_later_loaders_and_leaves_no_trace(node):
    code = """
def state(): return os.listdir("/proc/self/fd"), open("/proc/self/limits").read()
before = state()
tell(cpus()); open_gpu(0); tell(cpus()); child("tell(cpus())"); fork(lambda: tell(cpus()))
assert state() == before
"""
    assert masks(node, PRELOAD, code, env=FIRST_GPU) == lines(BOTH, [B], [B], [B])


@either_front
def test_a_script_that_sets_its_own_list_moves_when_it_opens_its_gpu(node, front):
    code = (
        "os.environ['CUDA_VISIBLE_DEVICES'] = '1'; open_gpu(0); tell(cpus()); child('tell(cpus())')"
    )
    assert masks(node, front, code) == lines([A], [A])


@either_front
@pytest.mark.parametrize(("threads", "cpus"), [(None, BOTH), (2, BOTH), (1, [B])])
def test_a_worker_moves_only_if_its_openmp_threads_fit(node, front, threads, cpus):
    code = OPENMP + "open_gpu(0); tell(cpus())"
    assert masks(node, front, code, WORKER, env={"OMP_NUM_THREADS": threads}) == lines(cpus)


@either_front
def test_v_says_why_a_process_stays_and_its_advice_works(node, front):
    def said(code, *arguments, **variables):
        env = node.env | ENV | {"GPUBIND_VERBOSE": "brief"} | variables
        return run(*front, sys.executable, "-c", PRELUDE + code, *arguments, env=env).stderr

    assert "set OMP_NUM_THREADS to 1 or less" in said(OPENMP + "open_gpu(0)", WORKER)
    assert f"is now on CPUs {B}" in said(OPENMP + "open_gpu(0)", WORKER, OMP_NUM_THREADS=1)
    assert "set CUDA_VISIBLE_DEVICES" in said("open_gpu(0)")
    assert "--cpus G0" in said("open_gpu(0)", SLURM_JOB_ID=7, **FIRST_GPU)
    scheduled = node.env | FIRST_GPU | {"SLURM_JOB_ID": 7}
    assert report(GPUBIND, "--cpus", "G0", "--", PROBE, env=scheduled)["cpus"] == f"{B}"


@either_front
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize("scheduler", [{}, {"SLURM_JOB_ID": 7}], ids=["alone", "scheduled"])
def test_the_workers_of_multiprocessing_get_the_cpus_of_their_gpus(node, front, method, scheduler):
    script = node.write(
        "job.py",
        f"""import multiprocessing
from gpu import *
def work(index):
    open_gpu(index); tell(index, cpus())
if __name__ == "__main__":
    for index in 0, 1:
        worker = multiprocessing.get_context("{method}").Process(target=work, args=[index])
        worker.start(); worker.join()
    tell(cpus())
""",
    )
    found = told(*front, sys.executable, script, env=node.env | scheduler)
    assert found == lines((0, [B]), (1, [A]), BOTH)


@pytest.mark.parametrize(("front", "moved"), [(LAUNCHER, [A]), (PRELOAD, [B])])
def test_a_workers_child_stays_until_it_opens_another_gpu(node, front, moved):
    code = 'open_gpu(0); child("tell(cpus()); open_gpu(1); tell(cpus())")'
    assert masks(node, front, code, WORKER) == lines([B], moved)


def test_a_child_with_another_list_gets_the_cpus_of_that_gpu(node):
    code = 'open_gpu(0); child("tell(cpus()); open_gpu(0); tell(cpus())", CUDA_VISIBLE_DEVICES="1")'
    assert masks(node, LAUNCHER, code, env=FIRST_GPU) == lines([B], [A])


@pytest.mark.parametrize("start", [["env", "LOCAL_RANK=1"], [GPUBIND, "--gpus", "1", "--"]])
def test_a_rank_or_a_share_beneath_a_moved_worker_is_cut_from_the_whole_job(node, start):
    code = """open_gpu(0)
subprocess.run([*sys.argv[2:], sys.executable, "-c", "import gpu; gpu.tell(gpu.cpus())"])"""
    assert masks(node, LAUNCHER, code, WORKER, *start) == lines([A])


def test_a_moved_script_can_start_a_child_on_another_gpu_through_a_shell(node):
    code = f"""os.environ["CUDA_VISIBLE_DEVICES"] = "0"; open_gpu(0)
os.system("CUDA_VISIBLE_DEVICES=1 {CLIENT} dlsym init retain:0 cpus | sed 's/.* /at /'")"""
    assert masks(node, LAUNCHER, code) == lines(A)


@pytest.mark.parametrize(
    "start",
    [
        ["sh", "-c", 'export OMP_NUM_THREADS=2; "$@"', "sh"],
        ["env", "OMP_PLACES={0},{1}"],
        ["taskset", "-c", f"{A},{B}"],
        [GPUBIND, "--unbind", "--"],
    ],
    ids=["threads", "places", "taskset", "unbind"],
)
def test_a_line_of_a_bound_script_gets_all_cpus_back_if_it_counts_on_them(node, start):
    code = "tell(cpus()); open_gpu(0); tell(cpus())"
    assert masks(node, [*LAUNCHER, *start], code, env=FIRST_GPU) == lines(BOTH, BOTH)


def test_a_script_that_raises_its_own_threads_gets_all_cpus_back_when_it_opens_its_gpu(node):
    code = "os.environ['OMP_NUM_THREADS'] = '2'; tell(cpus()); open_gpu(0); tell(cpus())"
    assert masks(node, LAUNCHER, code, env=FIRST_GPU) == lines([B], BOTH)


@either_front
def test_cpus_that_a_binder_or_the_program_has_chosen_stay(node, front):
    start_worker = f"subprocess.run([sys.executable, '-c', sys.argv[1], '{WORKER}'], check=True)"
    work = "from gpu import *; open_gpu(0); tell(cpus())"
    assert masks(node, [*front, "taskset", "-c", A], start_worker, work) == lines([A])
    pins_itself = f"os.sched_setaffinity(0, {{{A}}}); open_gpu(0); tell(cpus())"
    assert masks(node, front, pins_itself, WORKER) == lines([A])


COPIES_ITSELF = """
import os, subprocess, sys
from gpu import *
first = "LOCAL_RANK" not in os.environ
if first:
    os.environ.update(LOCAL_RANK="0", WORLD_SIZE="2")
    command = [sys.executable, os.path.abspath(__file__), *sys.argv[1:]]
    copy = subprocess.Popen(command, env=os.environ | {"LOCAL_RANK": "1"}, stdin=subprocess.PIPE)
number = int(os.environ["LOCAL_RANK"])
before = cpus()
open_gpu(int(sys.argv[1 + number]))
loader = subprocess.check_output([sys.executable, "-c", "import gpu; print(gpu.cpus())"], text=True)
tell(number, before, cpus(), loader.strip())
copy.communicate() if first else sys.stdin.read()
"""


@either_front
@pytest.mark.parametrize(
    ("devices", "cpus"), [((2, 3), (A, A)), ((1, 0), (B, B)), ((3, 0), (A, B))]
)
def test_a_script_that_starts_copies_of_itself_is_treated_like_them(four, front, devices, cpus):
    script = four.write("train.py", COPIES_ITSELF)
    result = run(*front, sys.executable, script, *devices, env=four.env | ENV)
    assert result.stderr == ""
    assert sorted(line[3:] for line in result.stdout.splitlines()) == lines(
        *((number, BOTH, [cpu], [cpu]) for number, cpu in enumerate(cpus))
    )


def test_a_script_that_starts_another_script_with_local_rank_is_a_launcher(node):
    code = "child('tell(cpus())', LOCAL_RANK='0'); child('tell(cpus())', LOCAL_RANK='1')"
    assert masks(node, LAUNCHER, code) == lines([B], [A])


def test_a_worker_stays_within_its_jobs_lease(tmp_path):
    code = 'os.environ["LOCAL_RANK"] = "1"; open_gpu(1); tell(cpus())'
    node = Node(tmp_path / "node", (A, B))
    assert masks(node, [GPUBIND, "--gpus", "free:2", "--wait", "--"], code) == lines([B])


def test_a_nodes_only_rank_is_placed_like_a_plain_script(four):
    for variables in FIRST_GPU, {}:
        command = [*LAUNCHER, CLIENT, "dlsym", "init", "retain:0", "cpus"]
        env = four.env | variables
        assert out(*command, env=env | rank(0, 1)) == out(*command, env=env)
        assert out(*command, env=env).split()[-1] == (f"{B}" if variables else f"{A}-{B}")


@pytest.mark.slow
@pytest.mark.parametrize(("threads", "cpus"), [(1, ([B], [A])), (2, (BOTH, BOTH))])
def test_the_workers_of_mp_spawn_and_their_loaders_move_if_their_threads_fit(node, threads, cpus):
    command = [GPUBIND, "--", tool("programs/bin/python"), WORKERS / "spawn.py"]
    assert sorted(told(*command, env=node.env | {"OMP_NUM_THREADS": threads})) == lines(
        *((index, own, own, own) for index, own in enumerate(cpus)), ("parent", BOTH)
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
@either_front
def test_lightnings_rank_0_is_bound_like_its_rank_1(node, front):
    need_private_network()
    command = [*front, tool("programs/bin/python"), WORKERS / "fabric.py"]
    found = told(*command, env=node.env | {"OMP_NUM_THREADS": 1})
    assert sorted(found) == lines((0, [B], [B]), (1, [A], [A]))
