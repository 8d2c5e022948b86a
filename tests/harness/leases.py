"""Jobs that hold or wait for leases."""

import contextlib
import json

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


def listed(node):
    """The leases and the queue, as `gpubind status` shows them."""
    status = json.loads(out(GPUBIND, "status", "--json", env=node.env, status=None))
    return status["leases"], status["queue"]
