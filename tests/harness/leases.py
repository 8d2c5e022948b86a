"""Jobs that hold or wait for leases."""

import contextlib
import json
import os
from pathlib import Path

from .paths import GPUBIND
from .runs import out, started

FREE = [GPUBIND, "--gpus", "free"]
HOLD = ["--", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES; exec cat"]
SHOW = ["--", "printenv", "CUDA_VISIBLE_DEVICES"]


def free(count):
    return [GPUBIND, "--gpus", f"free:{count}"]


@contextlib.contextmanager
def holding(*command, **options):
    """A job that has its `gpus`, and runs until its stdin is closed."""
    with started(*command, *HOLD, **options) as job:
        job.gpus = job.stdout.readline().strip()
        assert job.gpus, job.stderr.read()
        yield job


@contextlib.contextmanager
def waiting(*command, **options):
    """A job that is in the queue. It prints its GPUs once it has them."""
    with started(*command, "--wait", *HOLD, **options) as job:
        assert "waiting" in job.stderr.readline()
        yield job


def helpers():
    """The ids of the lease helpers that the jobs in this network namespace have started."""
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            ours = os.readlink(f"/proc/{name}/ns/net") == os.readlink("/proc/self/ns/net")
            if ours and Path(f"/proc/{name}/cmdline").read_text() == "gpubind-lease\0":
                found.append(int(name))
    return found


def helper_of(marker):
    """The helpers of the jobs that were given `MARK=marker` in their variables."""

    def is_marked(pid):
        with contextlib.suppress(OSError):
            return f"MARK={marker}\0" in Path(f"/proc/{pid}/environ").read_text()

    return [pid for pid in helpers() if is_marked(pid)]


def listed(node):
    """The leases and the queue, as `gpubind status` shows them."""
    status = json.loads(out(GPUBIND, "status", "--json", env=node.env, status=None))
    return status["leases"], status["queue"]
