"""The multi-NUMA guest of tests/guest."""

import collections
import functools

from .paths import BUILD, SOURCE, program, tool
from .runs import out

NODE_OF_GPU = [2, 2, 0, 0, 3, 3, 1, 1]


@functools.cache
def boot(suite):
    """The output of each scenario."""
    for name in ("qemu-system-x86_64", "busybox", "cpio"):
        program(name)
    tool("vmlinuz")
    console = out(SOURCE / "tests/guest/boot", BUILD, suite, timeout=1000)
    print(console)
    scenarios = collections.defaultdict(str)
    for line in console.splitlines():
        if line.startswith("@"):
            name, _, text = line[1:].partition(" ")
            scenarios[name] += text + "\n"
    return scenarios


def core_of(gpu):
    first = 4 * NODE_OF_GPU[gpu] + 2 * (gpu % 2)
    return {first, first + 1}
