"""Runs programs in a known environment, and reads what they print."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import time

import pytest

from .paths import GPUBIND, SHIM

# Two CPUs stand for two domains. conftest.py keeps the tests on them.
A, B = (sorted(os.sched_getaffinity(0)) * 2)[:2]
BOTH = f"{A},{B}"

PRELOAD = {"LD_PRELOAD": SHIM}

BASE = {
    "PATH": f"{GPUBIND.parent}:{os.environ['PATH']}",
    "HOME": "/nonexistent",
    "GPUBIND_SITE_CONFIG": "/dev/null",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
}


def environment(changes):
    """BASE with `changes`, where None removes a variable."""
    return {
        name: str(value) for name, value in (BASE | (changes or {})).items() if value is not None
    }


@contextlib.contextmanager
def started(*command, env=None, **options):
    """A running process whose stdin stays open. It and its group are ended on the way out."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [str(word) for word in command],
        env=environment(env),
        text=True,
        errors="replace",
        start_new_session=True,
        **(pipes | options),
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def run(*command, status=0, timeout=120, stdin_text="", **options):
    """Runs to the end and checks the exit status, unless that is None."""
    with contextlib.ExitStack() as stack:
        # Hydra passes the end of its input on to its proxy. If a short job is over by then, as on a
        # busy machine, Hydra dies of SIGPIPE. So it gets an input that never ends.
        if not stdin_text and re.search("mpiexec|mpich|hydra", str(command)):
            reader, writer = os.pipe()
            stack.callback(os.close, reader)
            stack.callback(os.close, writer)
            options = {"stdin": reader} | options
        process = stack.enter_context(started(*command, **options))
        stdout, stderr = process.communicate(stdin_text, timeout=timeout)
    assert status in (None, process.returncode), (
        f"{command}: {process.returncode}\n{stdout}\n{stderr}"
    )
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def out(*command, **options):
    return run(*command, **options).stdout.strip()


def plan(*flags, **options):
    return json.loads(out(GPUBIND, "plan", "--json", *flags, **options))


def refusal(*command, status=125, **options):
    """The one line of an error, which must name a cure and come before anything has started."""
    result = run(*command, status=status, **options)
    assert result.stdout == ""
    (line,) = result.stderr.splitlines()
    assert line.startswith("gpubind[") and "]: error: " in line and ";" in line
    return line


def rank(number, size):
    """The variables of an MPICH rank."""
    return {"MPI_LOCALRANKID": number, "MPI_LOCALNRANKS": size}


def worker(number, size):
    """The variables of a torchrun worker."""
    return {"LOCAL_RANK": number, "LOCAL_WORLD_SIZE": size, "TORCHELASTIC_RUN_ID": "job"}


def reports(text):
    """The lines of the probe, in the order of their ranks."""
    lines = [line for line in text.splitlines() if line.startswith("pid=")]
    found = [dict(field.split("=", 1) for field in line.split("\t")) for line in lines]
    names = ("SLURM_PROCID", "GPUBIND_PLACED_RANK", "OMPI_COMM_WORLD_LOCAL_RANK")
    return sorted(found, key=lambda report: [int(report.get(name, 0)) for name in names])


def report(*command, **options):
    (found,) = reports(out(*command, **options))
    return found


def placements(text):
    """The visible list and the CPUs of each rank, which its child must share."""
    found = reports(text)
    for one in found:
        assert [one[key] for key in ("cpus", "policy", "nodes")] == [
            one["child_" + key] for key in ("cpus", "policy", "nodes")
        ]
    return [(one.get("CUDA_VISIBLE_DEVICES"), one["cpus"]) for one in found]


def numbers(text):
    """The set that a list such as `0-3,8` stands for."""
    ranges = [[int(end) for end in part.split("-")] for part in text.split(",") if part]
    return {number for ends in ranges for number in range(ends[0], ends[-1] + 1)}


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition did not come true"
        time.sleep(0.05)


def need_private_network():
    """MPI, Slurm and torchrun listen on every interface that there is."""
    with open("/proc/net/route") as routes:
        if len(routes.readlines()) > 1 or socket.gethostname() != "localhost":
            pytest.skip("this needs the network namespace that tests/run makes")
