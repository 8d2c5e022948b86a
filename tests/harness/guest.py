"""The multi-NUMA guest of tests/guest."""

import collections
import functools

from .paths import BUILD, SOURCE, program, tool
from .runs import run

NODE_OF_GPU = [2, 2, 0, 0, 3, 3, 1, 1]


@functools.cache
def boot(suite, *arguments, seconds=900):
    """The output of each scenario."""
    for name in ("qemu-system-x86_64", "busybox", "cpio"):
        program(name)
    tool("vmlinuz")
    command = [SOURCE / "tests/guest/boot", BUILD, suite, *arguments]
    # The console goes to a file, where one can watch a long suite while it runs.
    log = BUILD / f"guest-{suite}.log"
    with open(log, "w") as file:
        run(*command, env={"GUEST_SECONDS": seconds}, timeout=seconds + 100, stdout=file)
    console = log.read_text(errors="replace")
    print(f"the guest's output is in {log}" if arguments else console)
    scenarios = collections.defaultdict(str)
    for line in console.splitlines():
        if line.startswith("@"):
            name, _, text = line[1:].partition(" ")
            scenarios[name] += text + "\n"
    return scenarios


def core_of(gpu):
    first = 4 * NODE_OF_GPU[gpu] + 2 * (gpu % 2)
    return {first, first + 1}
