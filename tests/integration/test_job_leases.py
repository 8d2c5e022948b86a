"""`--gpus free` for jobs of several ranks, under real job launchers."""

import contextlib
import os
import random
import signal

import pytest
from harness.leases import FREE, HOLD, SHOW, free, holding, listed
from harness.node import Node
from harness.paths import GPUBIND, program, tool
from harness.runs import (
    PRELOAD,
    A,
    B,
    need_private_network,
    out,
    rank,
    refusal,
    run,
    started,
    wait_until,
)


@pytest.fixture
def four(tmp_path):
    node = Node(tmp_path / "four", (A, A, B, B))
    yield node
    wait_until(lambda: listed(node) == ([], []))


def mpirun(size, name="mpirun.mpich"):
    need_private_network()
    return [program(name), *(["--oversubscribe"] if "openmpi" in name else []), "-n", size]


def torchrun(size):
    need_private_network()
    return [tool("python/bin/torchrun"), "--standalone", f"--nproc-per-node={size}", "--no-python"]


ORDERS = {
    "in front": lambda flags, launcher: [*flags, "--", *launcher],
    "behind": lambda flags, launcher: [*launcher, *flags, "--"],
    "wrapped": lambda flags, launcher: [*flags, "--", "timeout", 600, *launcher],
}


@pytest.mark.parametrize("order", ORDERS)
def test_the_ranks_take_their_gpus_together_or_not_at_all(four, order):
    def job(size, **options):
        return run(*ORDERS[order](FREE, mpirun(size)), *SHOW[1:], env=four.env, **options)

    with holding(*FREE, env=four.env):
        assert sorted(job(3).stdout.split()) == ["1", "2", "3"]
        refused = job(4, status=None)
        assert refused.returncode != 0 and "fewer than 4" in refused.stderr
        assert not {"0", "1", "2", "3"} & set(refused.stdout.splitlines())


def test_a_number_in_front_is_divided_among_the_ranks(four):
    assert sorted(out(*free(4), "--", *mpirun(2), *SHOW[1:], env=four.env).split()) == [
        "0,1",
        "2,3",
    ]
    assert out(*free(1), "--", *mpirun(2), *SHOW[1:], env=four.env).split() == ["0", "0"]


def test_two_jobs_that_each_need_every_gpu_run_one_after_the_other(four):
    stay = ["sh", "-c", "echo $CUDA_VISIBLE_DEVICES; until [ -e go ]; do sleep 0.1; done"]
    command = [*FREE, "--wait", "--", *mpirun(4, "mpirun.openmpi"), *stay]
    with contextlib.ExitStack() as stack:
        jobs = [stack.enter_context(started(*command, env=four.env, cwd=four.root)) for _ in "12"]
        wait_until(lambda: [[job["count"] for job in jobs] for jobs in listed(four)] == [[4], [4]])
        four.write("go")
        assert [sorted(job.communicate(timeout=60)[0].split()) for job in jobs] == [
            list("0123")
        ] * 2


def test_the_workers_of_torchrun_see_the_jobs_gpus_and_no_others(four):
    command = [*FREE, "--", *torchrun(2), *SHOW[1:]]
    with holding(*FREE, env=four.env):
        assert out(*command, env=four.env).split() == ["2,3", "2,3"]
        with holding(*free(2), env=four.env):
            refused = run(*command, env=four.env, status=125)
            assert refused.stdout == "" and "fewer than 2" in refused.stderr


def test_a_script_that_starts_more_ranks_than_it_leased_for_is_told_the_cure(four):
    script = four.write("job.sh", f"#!/bin/sh\n{mpirun(2)[0]} -n 2 echo ran\n")
    script.chmod(0o755)
    refused = run(*FREE, "--", script, env=four.env, status=None)
    assert "ran" not in refused.stdout.split() and "--gpus free:N" in refused.stderr
    assert out(*free(2), "--", script, env=four.env).split() == ["ran", "ran"]


def test_a_job_of_unknown_size_must_name_a_number(four):
    env = four.env | {"LOCAL_RANK": 1}
    assert "--gpus free:N" in refusal(*FREE, *SHOW, env=env)
    assert out(*free(2), "--view", "own", *SHOW, env=env) == "1"


def test_ranks_that_start_job_launchers_of_their_own_must_name_a_number(four):
    inner = ["--", *mpirun(1, "mpirun.openmpi"), *SHOW[1:]]
    assert "--gpus free:N" in run(*mpirun(2), *FREE, *inner, env=four.env, status=None).stderr
    assert sorted(out(*mpirun(2), *free(2), *inner, env=four.env).split()) == ["0", "1"]


def test_a_stale_rank_0_is_a_job_by_itself(four):
    assert out(*FREE, *SHOW, env=four.env | {"LOCAL_RANK": 0}) == "0"


def test_a_rank_that_starts_after_the_others_have_ended_gets_the_same_lease(four):
    late = 'test $MPI_LOCALRANKID = 0 || until [ -e go ]; do sleep 0.1; done; exec "$@"'
    command = [*mpirun(2), "sh", "-c", late, "sh", *FREE, *SHOW]
    with started(*command, env=four.env, cwd=four.root) as job:
        assert job.stdout.readline() == "0\n"
        assert out(*FREE, *SHOW, env=four.env) == "2"
        four.write("go")
        assert job.stdout.readline() == "1\n"


def test_ranks_with_no_gpu_need_none(four):
    with holding(*free(3), env=four.env):
        shown = out(*mpirun(2), *FREE, "--cpu-only-ranks", 0, *SHOW, env=four.env)
        assert shown.split() == ["3"]


def test_under_the_preload_ranks_share_a_lease_and_stop_if_there_is_none(four):
    env = four.env | PRELOAD | {"GPUBIND_GPUS": "free"}
    with started(*HOLD[1:], env=env | rank(1, 2)) as first:
        assert first.stdout.readline() == "1\n"
        assert out(*SHOW[1:], env=env | rank(0, 2)) == "0"
        # Another job that looks just the same.
        assert out(*SHOW[1:], env=env | rank(1, 2)) == "3"
        assert run(*SHOW[1:], env=env | rank(0, 3), status=125).stdout == ""


def test_forty_jobs_race_for_eight_gpus_with_kills_and_stops(tmp_path):
    """Each rank locks a file for its GPU, and so fails if a living rank has the same one."""
    node = Node(tmp_path / "node", (A, B) * 4)
    chance = random.Random(13)
    work = [
        "sh",
        "-c",
        "exec 9>gpu$CUDA_VISIBLE_DEVICES; flock -n 9 || echo shared; exec sleep 0.1",
    ]

    def command(size):
        flags = chance.choice([FREE, free(size)]) + ["--wait"]
        return [*chance.choice(list(ORDERS.values()))(flags, mpirun(size)), *work]

    def send(job, number):
        for pid in family(job.pid) if job.poll() is None else []:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    with contextlib.ExitStack() as stack:
        holder = stack.enter_context(holding(*free(8), env=node.env))
        sizes = [8] + [chance.randint(1, 8) for _ in range(39)]
        jobs = [
            stack.enter_context(started(*command(n), env=node.env, cwd=tmp_path)) for n in sizes
        ]
        stopped, killed = jobs[:15:3], jobs[1:30:4]
        killed = [job for job in killed if job not in stopped]
        for job in jobs:
            stack.callback(send, job, signal.SIGKILL)
        stack.callback(lambda: print(out(GPUBIND, "status", env=node.env)))
        wait_until(lambda: len(listed(node)[1]) == 40)
        for job in stopped:
            send(job, signal.SIGSTOP)
        wait_until(lambda: [job["state"] for job in listed(node)[1]].count("stopped") == 5)
        holder.stdin.close()
        others = [job for job in jobs if job not in stopped + killed]
        for victim, other in zip(killed, others):
            other.wait(timeout=120)
            send(victim, signal.SIGKILL)
        assert [job.wait(timeout=120) for job in others] == [0] * len(others)
        for job in stopped:
            send(job, signal.SIGCONT)
        assert [job.wait(timeout=120) for job in stopped] == [0] * len(stopped)
        assert not any("shared" in job.stdout.read() for job in jobs)
    assert len(list(tmp_path.glob("gpu?"))) == 8
    wait_until(lambda: listed(node) == ([], []))


def family(pid):
    """The process and its descendants, parents first."""
    parents = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{name}/stat") as stat:
            parents[int(name)] = int(stat.read().rpartition(") ")[2].split()[1])
    found = [pid]
    for parent in found:
        found += [child for child in parents if parents[child] == parent]
    return found
