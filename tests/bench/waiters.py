"""What a long queue for `--gpus free` costs."""

import contextlib
import subprocess
import time
from pathlib import Path

from harness.leases import helpers
from harness.node import Node
from harness.runs import A, B, started, wait_until
from timing import GPUBIND, TRUE, ratio


def cpu_seconds(pids):
    return sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for pid in pids) / 1e9


def own_megabytes(pids):
    lines = [
        line for pid in pids for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    ]
    return sum(int(line.split()[1]) for line in lines if line.startswith("Private_")) / 1000


def drain(node, count, while_waiting=lambda pids: None):
    """The microseconds from the end of the holder to the end of the last of `count` waiters."""
    said = node.write("said")
    free = [GPUBIND, "--wait", "--gpus"]
    with open(said, "a") as log, contextlib.ExitStack() as stack:
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": log}
        holder = stack.enter_context(
            started(*free, "free:4", "--", "sh", "-c", "echo; cat", env=node.live)
        )
        holder.stdout.readline()
        jobs = [
            stack.enter_context(started(*free, "free", "--", TRUE, env=node.live, **quiet))
            for _ in range(count)
        ]
        wait_until(lambda: said.read_text().count("waiting") == count, 300)
        result = while_waiting([job.pid for job in jobs] + helpers())
        start = time.monotonic()
        holder.stdin.close()
        assert all(job.wait() == 0 for job in jobs)
        return 1e6 * (time.monotonic() - start), result


def waiters(scratch):
    def watch(pids, seconds=30):
        before = cpu_seconds(pids)
        time.sleep(seconds)
        return (cpu_seconds(pids) - before) / seconds, own_megabytes(pids) / 1000

    node = Node(scratch / "queue", (A, A, B, B))
    short = sorted(drain(node, 100)[0] for _ in range(3))[1]
    long, (share, memory) = drain(node, 1000, watch)
    yield "1,000 waiters' share of a core", f"{share:.2%}", "at most 2%", share <= 0.02
    yield "The memory that is each one's own", f"{memory:.2f} MB", "at most 2 MB", memory <= 2
    yield ratio("Serving those 1,000, to serving 100", long, short, 15)
