"""A live node of 384 threads, 8 GPUs and 300 PCI devices, as a made-up sysfs shows it."""

import os
import shutil

from harness.node import Node, bitmap
from harness.runs import A, B, out
from timing import GPUBIND, LAUNCH, TASKSET, TRUE, medians, ratio

SOCKETS, CORES, CORES_PER_L3 = 2, 96, 8
THREADS = 2 * SOCKETS * CORES


def threads_of(cores):
    return [core + second for second in (0, THREADS // 2) for core in cores]


def mask(cpus):
    words = bitmap(cpus).replace("0x", "").split(",")
    return ",".join(word.zfill(8) for word in words)


def make_node(directory):
    node = Node(directory, (A, B) * 4)
    for number in range(300 - len(node.gpus)):
        node.add_device(f"0001:{number // 32:02x}:{number % 32:02x}.0", "1022:14a4", "0x060000", A)

    def write(folder, **files):
        for name, text in files.items():
            node.write(f"system/{folder}/{name}", f"{text}\n")

    write("cpu", **dict.fromkeys(("online", "present", "possible"), f"0-{THREADS - 1}"))
    write("node", **dict.fromkeys(("online", "possible", "has_memory"), f"0-{SOCKETS - 1}"))
    for socket in range(SOCKETS):
        cores = range(socket * CORES, (socket + 1) * CORES)
        whole = mask(threads_of(cores))
        distances = " ".join("10" if other == socket else "32" for other in range(SOCKETS))
        memory = f"Node {socket} MemTotal: 792723456 kB"
        write(f"node/node{socket}", cpumap=whole, distance=distances, meminfo=memory)
        for core in cores:
            first = core - core % CORES_PER_L3
            own, l3 = mask(threads_of([core])), mask(threads_of(range(first, first + CORES_PER_L3)))
            for cpu in threads_of([core]):
                topology = f"cpu/cpu{cpu}/topology"
                write(topology, core_id=core % CORES, core_cpus=own, thread_siblings=own)
                write(topology, physical_package_id=socket, package_cpus=whole, core_siblings=whole)
                for index, (level, cpus) in enumerate([(1, own), (2, own), (3, l3)]):
                    cache = f"cpu/cpu{cpu}/cache/index{index}"
                    write(cache, level=level, type="Unified", size="1024K", shared_cpu_map=cpus)
    return node


def large_node(scratch):
    node = make_node(scratch / "large")
    env = node.live | {"LD_LIBRARY_PATH": None}
    # hwloc reads the real /sys, so the made-up CPUs are mounted over it in a private namespace.
    within = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else []), "sh", "-ec"]
    within += ['mount --bind "$0" /sys/devices/system; exec "$@"', node.root / "system"]
    out(*within, *LAUNCH[2:], env=env)
    (cache,) = node.root.glob("*.hardware")
    assert str(THREADS - 1) in cache.read_text(), "hwloc has not read the made-up CPUs"
    times = medians(500, LAUNCH, TASKSET, env=env, within=within)
    yield ratio("A launch on a node of 384 threads, 8 GPUs and 300 PCI devices", *times, 2)

    def all_ranks(command):
        loop = f"for r in $(seq 0 63); do MPI_LOCALRANKID=$r MPI_LOCALNRANKS=64 {command} & done"
        return [shutil.which("sh"), "-c", f"rm -f {cache}; {loop} 2>/dev/null; wait"]

    commands = all_ranks(f"{GPUBIND} -- {TRUE}"), all_ranks(" ".join(map(str, TASKSET)))
    times = medians(3, *commands, env=env, within=within)
    yield ratio("64 ranks that start there at once with no cache, to `taskset`", *times, None)
