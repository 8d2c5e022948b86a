"""`--gpus free`."""

import contextlib
import shutil
import sys

from harness.node import Node
from harness.paths import CLIENT, GPUBIND, PROBE, SHIM, need_root
from harness.runs import A, B, out, placements, rank, refusal, started

FREE = [GPUBIND, "--gpus", "free"]
HOLD = ["--", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES; exec cat"]
SHOW = ["--", "printenv", "CUDA_VISIBLE_DEVICES"]


def test_a_lease_lasts_as_long_as_its_process_even_if_that_is_killed(node):
    with started(*FREE, *HOLD, env=node.env) as first:
        assert first.stdout.readline() == "0\n"
        assert placements(out(*FREE, "--", PROBE, env=node.env)) == [("1", f"{A}")]
        assert "add --wait" in refusal(*FREE, "--gpus-per-rank", 2, *SHOW, env=node.env)
        first.kill()
        assert out(*FREE, "--gpus-per-rank", 2, "--wait", *SHOW, env=node.env) == "0,1"


def test_the_program_can_neither_drop_its_lease_nor_leave_it_to_a_child(node):
    env = node.env | {"CUDA_VISIBLE_DEVICES": 0}
    script = (
        "import os; os.closerange(3, 4096); print(flush=True); input(); "
        "os.fork() and os._exit(0); input()"
    )
    with started(*FREE, "--", sys.executable, "-c", script, env=env) as holder:
        holder.stdout.readline()
        assert "add --wait" in refusal(*FREE, *SHOW, env=env)
        print(file=holder.stdin, flush=True)
        holder.wait()
        assert out(*FREE, "--wait", *SHOW, env=env) == "0"


def test_a_gpu_that_an_unleased_program_uses_is_not_idle(node):
    with started(CLIENT, "dlsym", "init", "retain:0", "wait", env=node.env) as squatter:
        squatter.stdout.readline()
        assert out(*FREE, *SHOW, env=node.env) == "1"


def test_those_who_wait_are_served_in_order(node):
    env = node.env | {"CUDA_VISIBLE_DEVICES": 1}
    with contextlib.ExitStack() as stack:
        queue = []
        for place in range(4):
            queue.append(stack.enter_context(started(*FREE, "--wait", *HOLD, env=env)))
            assert "waiting" in queue[-1].stderr.readline() if place else queue[0].stdout.readline()
        for ahead, behind in zip(queue, queue[1:]):
            ahead.stdin.close()
            assert behind.stdout.readline() == "1\n"


def test_forty_at_once_on_eight_gpus_never_hold_the_same_one(tmp_path):
    node = Node(tmp_path, (A, B) * 4)
    exclusive = (
        "mkdir held-$CUDA_VISIBLE_DEVICES && sleep 0.3 && "
        "rmdir held-$CUDA_VISIBLE_DEVICES && echo $CUDA_VISIBLE_DEVICES"
    )
    with contextlib.ExitStack() as stack:
        jobs = [
            stack.enter_context(
                started(*FREE, "--wait", "--", "sh", "-c", exclusive, env=node.env, cwd=tmp_path)
            )
            for _ in range(40)
        ]
        assert {job.communicate(timeout=120)[0] for job in jobs} == {f"{gpu}\n" for gpu in range(8)}


def test_ranks_under_the_preload_each_lease_a_gpu(node):
    env = node.env | {"LD_PRELOAD": SHIM, "GPUBIND_GPUS": "free"}
    with started(*HOLD[1:], env=env | rank(1, 2)) as first:
        assert first.stdout.readline() == "0\n"
        assert out(*SHOW[1:], env=env | rank(0, 2)) == "1"


def test_leases_hold_between_users_and_need_no_file(public_path):
    need_root()
    node = Node(public_path / "node")
    for device in (node.root / "dev").iterdir():
        device.chmod(0o666)
    free = [shutil.copy(GPUBIND, public_path), "--no-shim", "--gpus", "free"]
    before = sorted(public_path.rglob("*"))
    with started("setpriv", "--reuid=65534", *free, *HOLD, env=node.env) as first:
        assert first.stdout.readline() == "0\n"
        assert out("setpriv", "--reuid=65533", *free, *SHOW, env=node.env) == "1"
        assert sorted(public_path.rglob("*")) == before
