"""What the measurements share: the copy of gpubind that they time, and how they word a result."""

import os
import shutil
from pathlib import Path

from harness.paths import BUILD
from harness.runs import A, out, rank

PREFIX = Path(os.environ["BENCH_PREFIX"])
GPUBIND = PREFIX / "bin/gpubind"
SHIM = next(PREFIX.rglob("libgpubind.so"))
TRUE = shutil.which("true")
RANK = [f"{name}={value}" for name, value in rank(0, 2).items()]
LAUNCH = [*RANK, GPUBIND, "--", TRUE]
TASKSET = [shutil.which("taskset"), "-c", A, TRUE]


def timed(rounds, *commands, env=None, within=()):
    """The median in microseconds and the peak memory in KiB, for each command."""
    words = [word for command in commands for word in [";", *command]][1:]
    text = out(*within, BUILD / "tests/time_commands", rounds, *words, env=env, timeout=3000)
    return [tuple(map(float, line.split())) for line in text.splitlines()]


def medians(rounds, *commands, **options):
    return [median for median, _ in timed(rounds, *commands, **options)]


def span(microseconds):
    if microseconds < 1:
        return f"{microseconds * 1000:.0f} ns"
    if microseconds >= 1e6:
        return f"{microseconds / 1e6:.3g} s"
    return f"{microseconds:.0f} µs" if microseconds < 1000 else f"{microseconds / 1000:.4g} ms"


def ratio(work, ours, theirs, limit):
    """A row of the table: the work, the result, the target, and whether it is met."""
    result = f"{ours / theirs:.3f}x ({span(ours)} to {span(theirs)})"
    if limit is None:
        return work, result, "none", True
    return work, result, f"at most {limit}x", ours <= limit * theirs
