"""Measures each cost against its yardstick, and prints a Markdown table.

Arguments name the measurements to make. The exit status is 1 if one misses its target.
"""

import itertools
import os
import shutil
import sys
import tempfile
from pathlib import Path

from harness.node import Node, large_xml
from harness.paths import BUILD, CLIENT, TOOLS
from harness.runs import BASE, A, B, out, run
from large_node import large_node
from logs import logs
from throughput import ddp, gromacs, stencil
from timing import GPUBIND, LAUNCH, RANK, SHIM, TASKSET, TRUE, medians, ratio, timed
from waiters import waiters

PRELOAD = f"LD_PRELOAD={SHIM}"
EMPTY_PRELOAD = f"LD_PRELOAD={BUILD}/tests/libempty.so"
HWLOC_BIND = [shutil.which("hwloc-bind"), "core:0", "--", TRUE]


def launch(scratch):
    yield ratio("A rank's launch, to `taskset`", *medians(1500, LAUNCH, TASKSET), 1.5)
    env = Node(scratch / "eight", (A, B) * 4).live | {"LD_LIBRARY_PATH": None}
    times = medians(1000, LAUNCH, TASKSET, env=env)
    yield ratio("The same with 8 made-up GPUs for two ranks, which needs their links", *times, 2)
    times = medians(1000, LAUNCH, TASKSET, env=env | {"GPUBIND_LOCAL_SIZE": 8})
    yield ratio("The same with a rank for each GPU", *times, 2)


def rivals(scratch):
    yield ratio("A rank's launch, to `hwloc-bind`", *medians(200, LAUNCH, HWLOC_BIND), 0.1)
    if likwid := shutil.which("likwid-pin"):
        times = medians(3, LAUNCH, [likwid, "-q", "-c", A, TRUE])
        yield ratio("The same, to `likwid-pin`", *times, 1)
    where = {"PKG_CONFIG_PATH": os.environ.get("PKG_CONFIG_PATH")}
    if flags := out("pkg-config", "--cflags", "--libs", "mpibind", env=where, status=None).split():
        flags.append("-Wl,-rpath," + out("pkg-config", "--variable=libdir", "mpibind", env=where))
        run("cc", "-O2", "-o", scratch / "m", Path(__file__).with_name("with_mpibind.c"), *flags)
        yield ratio("The same, to mpibind", *medians(200, LAUNCH, [scratch / "m", TRUE]), 1)


def first_launch(scratch):
    # Taking turns, `find` leaves no cache for the next launch.
    (scratch / "first").mkdir()
    empty = [shutil.which("find"), scratch / "first", "-type", "f", "-delete"]
    ours, _, theirs, _ = medians(
        100, [f"GPUBIND_CACHE={scratch}/first", *LAUNCH], empty, HWLOC_BIND, empty
    )
    yield ratio("The first launch, to `hwloc-bind`", ours, theirs, 1)


def preload(_):
    ours, theirs = medians(2000, [PRELOAD, TRUE], [EMPTY_PRELOAD, TRUE])
    yield ratio("A process that is no rank, to an empty preload", ours, theirs, 1.05)
    times = medians(1000, [*RANK, PRELOAD, TRUE], LAUNCH)
    yield ratio("A rank under the preload alone, to one behind the command", *times, 2)


def calls(scratch):
    env = Node(scratch / "calls").env | {"LD_PRELOAD": SHIM, "SIM_LOG": None}
    for name, limit in ("cuMemcpyPeer", 0.2), ("cuMemcpyAsync", 0.3):
        for threads in (1, 8):
            added, own, call = out(BUILD / "tests/time_calls", threads, name, env=env).split()
            work = f"What the shim adds to `{name}`, {threads} at a time, to an empty system call"
            times = float(added) / 1000, float(call) / 1000
            yield ratio(work, *times, limit)
    yield (
        "A driver call with no hook",
        "the driver's own pointer" if own == "1" else "wrapped",
        "not wrapped",
        own == "1",
    )


def cpu_microseconds(child):
    _, status, usage = os.wait4(child, 0)
    assert status == 0
    return 1e6 * (usage.ru_utime + usage.ru_stime)


def torch(_):
    python = TOOLS / "python/bin/python"
    if not python.exists():
        print("torch is not installed, so its import is not measured", file=sys.stderr)
        return
    # A run is so long that the machine's speed drifts by more than the target between two of them.
    # Sharing one CPU, both meet the same drift.
    command = ["taskset", "-c", str(A), python, "-c", "import torch"]
    rounds = []
    for _ in range(11):
        pair = [os.posix_spawnp("taskset", command, env) for env in ({"LD_PRELOAD": SHIM}, {})]
        rounds.append([cpu_microseconds(child) for child in pair])
    middle = sorted(rounds, key=lambda times: times[0] / times[1])[len(rounds) // 2]
    yield ratio("`import torch`, to no shim", *middle, 1.01)


def scale(scratch):
    def planning(sockets, cores, gpus, ranks):
        topology = scratch / f"{ranks}.xml"
        topology.write_text(large_xml(sockets, cores, gpus))
        return [GPUBIND, "plan", "--json", "--topology", topology, "--ranks", ranks]

    (time, memory), (small_time, small_memory) = timed(
        21, planning(16, 128, 64, 512), planning(2, 102, 6, 51)
    )
    yield ratio("Planning 4,096 threads, 64 GPUs, 512 ranks, to a tenth", time, small_time, 15)
    result = f"{memory / small_memory:.1f}x, {memory / 1024:.1f} MiB"
    yield (
        "Its peak memory",
        result,
        "at most 15x, 32 MiB",
        memory <= min(15 * small_memory, 32 * 1024),
    )


def peers(scratch):
    node = Node(scratch / "peers", (A, B) * 4)
    steps = ["init", *(f"retain:{gpu}" for gpu in range(8))]
    steps += [f"enable:{a}:{b}" for a, b in itertools.permutations(range(8), 2)] + ["copy:0:1"]
    counts = []
    for mode in ("defer", "off"):
        out(GPUBIND, "--peer", mode, "--", CLIENT, "lookup", *steps, env=node.env)
        counts.append(len(node.events("enable")))
    work = "Peer enables that reach the driver with `--peer defer`: 8 GPUs, one pair used"
    yield work, "{} of {}".format(*counts), "fewer", counts[0] < counts[1]


def main():
    sections = [launch, rivals, first_launch, large_node, preload, calls, scale, peers, waiters]
    known = {one.__name__: one for one in [*sections, logs, torch, stencil, gromacs, ddp]}
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"there is no measurement {unknown.pop()}; choose from {' '.join(known)}")
    missed = False
    print("| Work | Measured | Target |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        BASE["GPUBIND_CACHE"] = scratch
        for name in sys.argv[1:] or known:
            for work, result, target, met in known[name](Path(scratch)):
                print(f"| {work} | {result} | {target}{'' if met else ' (missed)'} |", flush=True)
                missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
