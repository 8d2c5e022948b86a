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
from harness.paths import BUILD, CLIENT, GPUBIND, SHIM, TOOLS
from harness.runs import BASE, A, B, out, rank

TRUE = shutil.which("true")
PRELOAD = f"LD_PRELOAD={SHIM}"
EMPTY_PRELOAD = f"LD_PRELOAD={BUILD}/tests/libempty.so"
RANK = [f"{name}={value}" for name, value in rank(0, 2).items()]
LAUNCH = [*RANK, GPUBIND, "--", TRUE]
HWLOC_BIND = [shutil.which("hwloc-bind"), "core:0", "--", TRUE]


def timed(rounds, *commands, env=None):
    """The median in microseconds and the peak memory in KiB, for each command."""
    words = [word for command in commands for word in [";", *command]][1:]
    lines = out(BUILD / "tests/time_commands", rounds, *words, env=env, timeout=3000).splitlines()
    return [tuple(map(float, line.split())) for line in lines]


def medians(rounds, *commands, env=None):
    return [median for median, _ in timed(rounds, *commands, env=env)]


def span(microseconds):
    return f"{microseconds:.0f} µs" if microseconds < 1000 else f"{microseconds / 1000:.4g} ms"


def ratio(work, ours, theirs, limit):
    return (
        work,
        f"{ours / theirs:.3f}x ({span(ours)} to {span(theirs)})",
        f"{limit}x",
        ours <= limit * theirs,
    )


def launch(scratch):
    taskset = [shutil.which("taskset"), "-c", A, TRUE]
    ours, theirs = medians(2000, LAUNCH, taskset)
    yield ratio("A rank's launch, to `taskset`", ours, theirs, 2)
    ours, theirs = medians(1000, LAUNCH, HWLOC_BIND)
    yield ratio("The same, to `hwloc-bind`", ours, theirs, 0.1)
    if likwid := shutil.which("likwid-pin"):
        ours, theirs = medians(7, LAUNCH, [likwid, "-q", "-c", A, TRUE])
        yield ratio("The same, to `likwid-pin`", ours, theirs, 1)
    node = Node(scratch / "eight", (A, B) * 4)
    ours, theirs = medians(2000, LAUNCH, taskset, env=node.live | {"LD_LIBRARY_PATH": None})
    yield ratio("The same with the files of 8 made-up GPUs, to `taskset`", ours, theirs, 2)


def first_launch(scratch):
    # Taking turns, `find` leaves no cache for the next launch.
    (scratch / "first").mkdir()
    empty = [shutil.which("find"), scratch / "first", "-type", "f", "-delete"]
    ours, _, theirs, _ = medians(
        200, [f"GPUBIND_CACHE={scratch}/first", *LAUNCH], empty, HWLOC_BIND, empty
    )
    yield ratio("The first launch, to `hwloc-bind`", ours, theirs, 1)


def preload(_):
    ours, theirs = medians(4000, [PRELOAD, TRUE], [EMPTY_PRELOAD, TRUE])
    yield ratio("A process that is no rank, to an empty preload", ours, theirs, 1.1)
    ours, theirs, bare = medians(2000, [*RANK, PRELOAD, TRUE], LAUNCH, [TRUE])
    yield (
        "A rank under the preload alone, over the launcher",
        f"+{span(ours - theirs)} (`true` alone takes {span(bare)})",
        "+1 ms",
        ours - theirs <= 1000,
    )


def calls(scratch):
    env = Node(scratch / "calls").env | {"LD_PRELOAD": SHIM, "SIM_LOG": None}
    for threads in (1, 8):
        added, own = out(BUILD / "tests/time_calls", threads, env=env).split()
        yield (
            f"A peer copy whose pair is on, {threads} at a time",
            f"+{added} ns",
            "+20 ns",
            float(added) <= 20,
        )
    yield (
        "A driver call with no hook",
        "the driver's own pointer" if own == "1" else "wrapped",
        "nothing",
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
    for _ in range(21):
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
        51, planning(16, 128, 64, 512), planning(2, 102, 6, 51)
    )
    yield ratio("Planning 4,096 threads, 64 GPUs, 512 ranks, to a tenth", time, small_time, 15)
    result = f"{memory / small_memory:.1f}x, {memory / 1024:.1f} MiB"
    yield "Its peak memory", result, "15x, 32 MiB", memory <= min(15 * small_memory, 32 * 1024)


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
    known = {
        one.__name__: one for one in (launch, first_launch, preload, calls, torch, scale, peers)
    }
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"there is no measurement {unknown.pop()}; choose from {' '.join(known)}")
    missed = False
    print("| Work | Measured | At most |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        BASE["GPUBIND_CACHE"] = scratch
        for name in sys.argv[1:] or known:
            for work, result, target, met in known[name](Path(scratch)):
                print(f"| {work} | {result} | {target}{'' if met else ' (missed)'} |", flush=True)
                missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
