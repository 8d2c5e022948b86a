"""A lease lasts while its job works, and jobs inside a lease divide it among themselves."""

import contextlib
import random
import shlex
import sys
import time

import pytest
from harness.compiling import compile_c
from harness.launchers import find_mpirun
from harness.leases import FREE, HOLD, SHOW, free, holding, listed
from harness.paths import CLIENT, GPUBIND, INSTALLED
from harness.runs import environment, out, rank, refusal, run, started, wait_until

pytestmark = pytest.mark.usefixtures("no_lease_is_left")


def line(*words):
    return shlex.join(map(str, words))


@contextlib.contextmanager
def leftover(node, script, *flags):
    """A job whose command has ended. `script` lives on, and reads the job's input."""
    command = ["sh", "-c", f"exec 3<&0; ({script}) <&3 &"]
    with started(*FREE, "--lease-grace", 1, *flags, "--", *command, env=node.env) as job:
        job.wait()
        yield job


BUSY = {
    "one-process": "until [ -e stop ]; do :; done",
    "short-children": "until [ -e stop ]; do /bin/true; done",
}


@pytest.mark.parametrize("work", BUSY)
def test_a_leftover_that_works_on_the_cpu_keeps_its_lease_until_it_sleeps(four, work):
    with leftover(four, f"cd {four.root}; {BUSY[work]}; read -r _"):
        try:
            time.sleep(3)  # three grace periods
            assert out(*FREE, *SHOW, env=four.env) == "1"
        finally:
            four.write("stop")
        wait_until(lambda: listed(four)[0] == [])


@pytest.mark.parametrize("is_taken", [False, True])
def test_a_leftover_that_has_lost_its_lease_is_told_when_it_opens_the_gpu(four, is_taken):
    script = f"read -r _; {CLIENT} dlsym init retain:0 >/dev/null; echo $?"
    with leftover(four, script) as job, contextlib.ExitStack() as stack:
        wait_until(lambda: listed(four)[0] == [])
        if is_taken:
            assert stack.enter_context(holding(*FREE, env=four.env)).gpus == "0"
        status, message = job.communicate("\n")
    assert "--lease-grace" in message and status == ("125\n" if is_taken else "0\n")
    assert four.events("context") == ([] if is_taken else [four.gpus[0]])


def test_a_job_that_has_its_lease_is_told_nothing_even_in_a_network_of_its_own(node):
    for front in ([], ["unshare", "--map-root-user", "--net"]):
        assert (
            run(*FREE, "--", *front, CLIENT, "dlsym", "init", "retain:0", env=node.env).stderr == ""
        )


def sweep(count, *command):
    """A script that starts `count` copies of the command, which all read its input."""
    return ["sh", "-c", "exec 3<&0; " + f"{line(*command)} <&3 & " * count + "wait"]


@pytest.mark.parametrize(
    ("inner", "outer_env"),
    [
        ([*free(1), "--wait"], {}),
        ([*FREE], {}),
        (["env", "GPUBIND_GPUS=free:1", GPUBIND], {}),
        (["env", "-u", "GPUBIND_JOB", "-u", "GPUBIND_STATE", *FREE], {}),
        ([*FREE], rank(0, 1)),
    ],
    ids=["number", "plain", "variable", "no-records", "in-a-rank"],
)
def test_jobs_inside_a_lease_get_a_gpu_each(four, inner, outer_env):
    with started(*free(4), "--", *sweep(4, *inner, *HOLD), env=four.env | outer_env) as job:
        assert sorted(job.stdout.readline() for _ in range(4)) == ["0\n", "1\n", "2\n", "3\n"]
        assert "add --wait" in refusal(*FREE, *SHOW, env=four.env)
        assert sorted(len(lease["gpus"]) for lease in listed(four)[0]) == [1, 1, 1, 1, 4]
        job.communicate()


def test_they_queue_for_it_and_never_take_the_nodes_other_gpus(four):
    work = ["sh", "-c", "flock -n gpu$CUDA_VISIBLE_DEVICES sleep 0.2 && echo $CUDA_VISIBLE_DEVICES"]
    printed = out(
        *free(2), "--", *sweep(6, *FREE, "--wait", "--", *work), env=four.env, cwd=four.root
    )
    assert len(printed.split()) == 6 and set(printed.split()) == {"0", "1"}


def test_a_gpubind_that_only_inherits_the_request_shares_the_lease(four):
    assert out(*free(2), "--", *sweep(2, GPUBIND, *SHOW), env=four.env).split() == ["0,1"] * 2


def test_the_workers_of_a_pool_divide_the_lease_through_the_library(four):
    script = """import gpubind, multiprocessing, os
def work(barrier):
    gpubind.bind(gpus="free")
    os.write(1, os.environ["CUDA_VISIBLE_DEVICES"].encode() + b" ")
    barrier.wait()
barrier = multiprocessing.Barrier(3)
for _ in range(3):
    multiprocessing.Process(target=work, args=[barrier]).start()"""
    (module,) = INSTALLED.rglob("gpubind/__init__.py")
    env = four.env | {"PYTHONPATH": module.parents[1]}
    printed = out(*free(3), "--", sys.executable, "-W", "ignore", "-c", script, env=env)
    assert sorted(printed.split()) == ["0", "1", "2"]


def test_a_sweeps_driver_that_uses_the_gpu_does_not_keep_its_jobs_waiting(four):
    script = f"""import ctypes, os
cuda = ctypes.CDLL("libcuda.so.1")
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)
os.system({line(*FREE, "--wait-timeout", 20, *SHOW)!r})"""
    assert out(*FREE, "--", sys.executable, "-c", script, env=four.env) == "0"


def test_a_job_that_python_starts_with_no_variables_of_gpubind_still_finds_the_lease(four):
    inner = [str(word) for word in (*FREE, "--wait-timeout", 20, *SHOW)]
    script = f"import subprocess; subprocess.run({inner!r}, env={environment(four.env)!r})"
    assert out(*free(4), "--", sys.executable, "-c", script, env=four.env) == "0"


def test_an_outer_lease_lasts_while_an_inner_one_does(four):
    """Python closes the outer lease's descriptor, and the inner job sleeps."""
    inner = [str(word) for word in (*FREE, *HOLD)]
    script = line(sys.executable, "-c", f"import subprocess; subprocess.Popen({inner!r})")
    with leftover(four, script) as job:
        assert job.stdout.readline() == "0\n"
        time.sleep(3)  # three grace periods
        assert out(*FREE, *SHOW, env=four.env) == "1"


# It locks a file for each GPU that it sees, as a job that opened them all would occupy them.
LOCKS_ITS_GPUS = """#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
int main(int count, char** words) {
  char* list = getenv("CUDA_VISIBLE_DEVICES");
  if (!list || !*list) return puts("no list");
  // It computes before it takes its GPUs, as a program does that loads its data.
  while (clock() < atof(words[1]) * CLOCKS_PER_SEC) {}
  for (char* gpu = strtok(list, ","); gpu; gpu = strtok(0, ","))
    if (flock(open(gpu, O_CREAT, 0600), LOCK_EX | LOCK_NB)) printf("shared %s\\n", gpu);
  for (clock_t end = clock() + CLOCKS_PER_SEC / 20; clock() < end;) {}
  puts("ran");
}"""


@pytest.mark.slow
def test_in_a_race_of_every_kind_of_job_no_gpu_ever_has_two(four):
    dynamic = compile_c(four.root / "dynamic", LOCKS_ITS_GPUS)
    static = compile_c(four.root / "static", LOCKS_ITS_GPUS, "-static")
    mpirun = [find_mpirun("hydra"), "-n"]
    one = [*FREE, "--wait", "--"]
    # Each kind of job has its command, and the number of programs that it runs.
    kinds = [
        ([*one, dynamic, 0], 1),
        ([*one, *mpirun, 2, dynamic, 0], 2),
        ([*one, *mpirun, 1, static, 0], 1),
        (["env", "GPUBIND_DISABLE=1", *one, *mpirun, 1, dynamic, 0], 1),
        ([*free(2), "--wait", "--", *sweep(4, *one, static, 0)], 4),
        ([*free(2), "--wait", "--", "sh", "-c", f"{line(*one, dynamic, 0)} & " * 3], 3),
        ([*FREE, "--wait", "--lease-grace", 2, "--", "sh", "-c", f"nohup {static} 1.5 &"], 1),
    ]
    chosen = kinds * 5
    random.Random(26).shuffle(chosen)
    with contextlib.ExitStack() as stack:
        jobs = [
            stack.enter_context(started(*command, env=four.env, cwd=four.root))
            for command, _ in chosen
        ]
        printed = [job.communicate(timeout=180)[0].splitlines() for job in jobs]
    assert printed == [["ran"] * count for _, count in chosen]
