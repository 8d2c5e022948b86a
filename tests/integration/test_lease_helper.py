"""A lease is free to wait for, is never lost, and is never leaked."""

import contextlib
import json
import os
import random
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
from harness.compiling import compile_c
from harness.leases import FREE, HOLD, SHOW, free, helper_of, holding, listed, waiting
from harness.node import Node
from harness.paths import CLIENT, GPUBIND, INSTALLED, SHIM, need_root, program
from harness.runs import PRELOAD, A, B, out, rank, refusal, run, started, wait_until


@pytest.fixture
def one(node):
    """The variables of a job that may use GPU 0 alone."""
    yield node.env | {"CUDA_VISIBLE_DEVICES": 0, "MARK": node.root}
    wait_until(lambda: listed(node) == ([], []) and not helper_of(node.root))


def is_leased(env):
    return run(*FREE, "--", "true", env=env | {"MARK": None}, status=None).returncode == 125


def kill_helper(node):
    (helper,) = helper_of(node.root)
    os.kill(helper, signal.SIGKILL)
    wait_until(lambda: not helper_of(node.root))


def test_the_helper_has_nothing_of_the_jobs_and_the_job_keeps_its_limits(node, one):
    with (
        open(node.write("lock")) as lock,
        holding(*FREE, env=one, cwd=node.root, pass_fds=[lock.fileno()]) as job,
    ):
        (helper,) = helper_of(node.root)
        opened = [os.readlink(link) for link in Path(f"/proc/{helper}/fd").iterdir()]
        assert os.readlink(f"/proc/{helper}/cwd") == "/"
        assert all(name.startswith(("/dev/null", "socket:", "anon_inode:")) for name in opened)
        assert Path(f"/proc/{job.pid}/limits").read_text().strip() == out(
            "cat", "/proc/self/limits"
        )
        assert len(os.listdir(f"/proc/{job.pid}/fd")) == 3 + 1 + 1


@pytest.mark.parametrize("way", ["command", "preload"])
def test_if_the_helper_is_killed_the_lease_lasts_as_long_as_the_job(node, one, way):
    command = [*FREE, *HOLD] if way == "command" else HOLD[1:]
    more = {} if way == "command" else PRELOAD | rank(0, 1) | {"GPUBIND_GPUS": "free"}
    with started(*command, env=one | more) as job:
        assert job.stdout.readline() == "0\n"
        kill_helper(node)
        assert is_leased(one) and listed(node)[0][0]["pid"] == job.pid
        job.communicate()
        assert not is_leased(one)


ENDS_MAIN_THREAD = """
#include <pthread.h>
#include <unistd.h>
void* stay(void* unused) { char c; read(0, &c, 1); _exit(0); }
int main() { pthread_t thread; pthread_create(&thread, 0, stay, 0); pthread_exit(0); }
"""

LEFTOVERS = {
    "sets-limits": "ulimit -x 100; env -i cat <&3 &",
    "other-user": "env -i setpriv --reuid=65534 cat <&3 &",
    "no-main-thread": "./threaded <&3 &",
    "no-descriptors": f"{sys.executable} -c 'import subprocess; subprocess.Popen(\"cat\")' <&3",
}


@pytest.mark.parametrize("leftover", LEFTOVERS)
def test_a_leftover_keeps_the_lease_whatever_it_does(node, one, leftover):
    if leftover == "other-user":
        need_root()
    compile_c(node.root / "threaded", ENDS_MAIN_THREAD, "-pthread")
    script = "exec 3<&0; " + LEFTOVERS[leftover]
    with started(*FREE, "--", "bash", "-c", script, env=one, cwd=node.root) as job:
        job.wait()
        wait_until(lambda: [lease["state"] for lease in listed(node)[0]] == ["outlived"])
        assert is_leased(one)


def test_a_request_with_no_variables_finds_its_jobs_lease_by_the_descriptor(one):
    kept = [f"{name}={value}" for name, value in one.items()]
    assert out(*FREE, "--", "env", "-i", *kept, *FREE, "--wait", *SHOW, env=one) == "0"


def test_a_connection_that_an_ended_job_has_left_is_passed_over(one):
    bare = " ".join(["env", "-i", *(f"{name}={value}" for name, value in one.items())])
    again = f"{bare} {GPUBIND} --gpus free --wait-timeout 20 --"
    late = f"(read line <&3; exec {again} {again} printenv CUDA_VISIBLE_DEVICES) 3<&0 &"
    command = [*FREE, "--lease-grace", 0, "--", "sh", "-c", f"exec 3<&0; {late}"]
    with started(*command, env=one) as job:
        wait_until(lambda: job.poll() is not None and not helper_of(one["MARK"]))
        assert job.communicate("\n")[0] == "0\n"


def test_many_leases_leave_their_user_room_to_send_descriptors(public_path):
    need_root()
    node = Node(public_path / "node", (A, B) * 4)
    for device in (node.root / "dev").iterdir():
        device.chmod(0o666)
    user = ["prlimit", "--nofile=320:4096", "setpriv", "--reuid=65531"]
    tree = shutil.copytree(INSTALLED, public_path / "tree", symlinks=True)
    share = [tree / "bin/gpubind", "--no-shim", "--gpus", "free:8", "--jobs-per-gpu=20"]
    send = "import socket; a, b = socket.socketpair(); print(socket.send_fds(a, [b'x'], [0]))"
    with contextlib.ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(holding(*user, *share, env=node.env))
        assert out(*user, "/usr/bin/python3", "-c", send) == "1"
    wait_until(lambda: listed(node) == ([], []))


def test_a_limit_on_the_size_of_files_is_named(one):
    assert "ulimit -f" in refusal("prlimit", "--fsize=0", *FREE, *SHOW, env=one)


def wakeups(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if "ctxt_switches" in line)


def test_only_the_first_in_line_wakes_up(node, one):
    with contextlib.ExitStack() as stack:
        stack.enter_context(holding(*FREE, env=one))
        stack.enter_context(waiting(*FREE, env=one | {"MARK": "first"}))
        stack.enter_context(waiting(*FREE, env=one))
        jobs = [stack.enter_context(waiting(*FREE, env=one | {"MARK": "behind"})) for _ in range(8)]
        (first,), sleepers = helper_of("first"), helper_of("behind") + [job.pid for job in jobs]

        def while_the_first_looks_five_times():
            before, looks = sum(map(wakeups, sleepers)), wakeups(first)
            wait_until(lambda: wakeups(first) > looks + 5)
            return sum(map(wakeups, sleepers)) - before

        assert len(sleepers) == 16
        assert 0 in (while_the_first_looks_five_times() for _ in range(3))


def test_a_waiter_that_is_killed_or_frozen_holds_up_nobody(node, one):
    with contextlib.ExitStack() as stack:
        holder = stack.enter_context(holding(*FREE, env=one))
        frozen = stack.enter_context(waiting(*FREE, env=one | {"MARK": "frozen"}))
        killed, last = (stack.enter_context(waiting(*FREE, env=one)) for _ in range(2))
        (helper,) = helper_of("frozen")
        os.kill(helper, signal.SIGSTOP)
        stack.callback(os.kill, helper, signal.SIGCONT)
        killed.kill()
        holder.stdin.close()
        assert last.stdout.readline() == "0\n"
        frozen.kill()


def test_a_stopped_waiter_far_back_in_line_holds_no_idle_gpu_back(node, one):
    with contextlib.ExitStack() as stack:
        stack.enter_context(holding(*FREE, env=one))
        for _ in range(12):
            stack.enter_context(waiting(*FREE, env=one))
        large = stack.enter_context(waiting(*free(2), env=node.env))
        assert "promised" in refusal(*FREE, *SHOW, env=node.env)
        large.send_signal(signal.SIGSTOP)
        assert out(*FREE, "--wait-timeout", 20, *SHOW, env=node.env) == "1"
        large.kill()


def test_a_wait_can_give_up(node, one):
    with holding(*FREE, env=one):
        result = run(*FREE, "--wait-timeout", 1, *SHOW, env=one, status=125)
        assert result.stdout == "" and "raise --wait-timeout" in result.stderr
        assert listed(node)[1] == []
    assert out(*FREE, "--wait-timeout", 30, *SHOW, env=one) == "0"


def test_a_job_that_waits_through_an_upgrade_is_bound(node, one, tmp_path):
    tree = shutil.copytree(INSTALLED, tmp_path / "tree", symlinks=True)
    command = [tree / "bin/gpubind", *FREE[1:], "--wait", "--", "printenv", "LD_PRELOAD"]
    with holding(*FREE, env=one) as holder, started(*command, env=one) as waiter:
        assert "waiting" in waiter.stderr.readline()
        tree.rename(tmp_path / "old")
        shutil.rmtree(tmp_path / "old")
        shutil.copytree(INSTALLED, tree, symlinks=True)
        holder.stdin.close()
        assert waiter.communicate() == (f"{tree}/lib/{SHIM.name}\n", "")


def test_status_shows_a_job_that_has_left_its_lease_with_no_shim(node):
    script = ["sh", "-c", f"CUDA_VISIBLE_DEVICES=0 exec {CLIENT} dlsym init retain:0 wait"]
    with (
        holding(*FREE, env=node.env),
        started(*FREE, "--no-shim", "--", *script, env=node.env) as job,
    ):
        job.stdout.readline()
        status = json.loads(out(GPUBIND, "status", "--json", env=node.env, status=1))
        assert "outside-lease" in [found["kind"] for found in status["processes"][0]["findings"]]


def test_a_program_that_a_scheduler_starts_as_no_rank_is_told_that_it_has_no_lease(node):
    launcher = node.write("salloc", f"#!/bin/sh\n{CLIENT} dlsym init retain:0")
    launcher.chmod(0o755)
    assert "with no lease" in run(*FREE, "--", launcher, env=node.env).stderr
    run(*FREE, "--strict", "--", launcher, env=node.env, status=125)


def test_a_holder_in_another_pid_namespace_gets_no_false_name(node, one):
    need_root()
    with holding(program("unshare"), "--pid", "--fork", "--mount-proc", *FREE, env=one):
        assert [(job["pid"], job["name"]) for job in listed(node)[0]] == [(None, None)]
        assert "add --wait" in refusal(*FREE, *SHOW, env=one)


def test_a_race_with_kills_and_stops_of_jobs_and_helpers(public_path):
    """Each job locks a file for its GPUs, and so tells if a living job has the same one."""
    need_root()
    node = Node(public_path / "node", (A, B) * 2)
    tree = shutil.copytree(INSTALLED, public_path / "tree", symlinks=True)
    for path in [*(node.root / "dev").iterdir(), *(node.write(f"gpu{gpu}") for gpu in range(4))]:
        path.chmod(0o666)
    work = """n=3; for gpu in $(echo $CUDA_VISIBLE_DEVICES | tr , ' '); do
        eval "exec $n>gpu$gpu"; flock -n $n || echo shared; n=$((n + 1)); done; exec sleep 0.05"""
    fronts = [
        [],
        ["setpriv", "--reuid=65534"],
        ["unshare", "--pid", "--kill-child", "--mount-proc"],
    ]
    chance = random.Random(21)

    def send(pids, number):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    with contextlib.ExitStack() as stack:
        jobs, stopped = [], []
        for number in range(120):
            command = [
                *chance.choice(fronts),
                tree / "bin/gpubind",
                *free(chance.randint(1, 3))[1:],
            ]
            env = node.env | {"MARK": f"{node.root}{number}", "SIM_LOG": None}
            job = started(*command, "--wait", "--", "sh", "-c", work, env=env, cwd=node.root)
            jobs.append(stack.enter_context(job))
            time.sleep(chance.random() / 25)
            victim = chance.randrange(max(0, number - 12), number + 1)
            alive = [jobs[victim].pid] if jobs[victim].poll() is None else []
            pids = chance.choice([[], [], alive, helper_of(f"{node.root}{victim}")])
            send(pids, chosen := chance.choice([signal.SIGKILL, signal.SIGSTOP]))
            stopped += pids if chosen == signal.SIGSTOP else []
            if number % 10 == 9:
                send(stopped, signal.SIGCONT)
                stopped = []
        printed = [job.communicate(timeout=180)[0] for job in jobs]
        assert not any(printed) and [job.returncode for job in jobs].count(0) > 60
    wait_until(lambda: listed(node) == ([], []))
