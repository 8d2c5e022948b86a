"""Made-up nodes: hwloc XML, the files of a driver, and the simulated driver's settings."""

from .paths import SIMULATED
from .runs import A, B

# The visible list and the CPUs of two well-placed ranks on the default Node.
CROSSED = [("0", f"{B}"), ("1", f"{A}")]


def bitmap(indexes):
    """As hwloc writes a set."""
    value = sum(1 << index for index in indexes)
    words = [value >> shift & 0xFFFFFFFF for shift in range(0, value.bit_length(), 32)]
    text = ",".join(f"0x{word:08x}" if word else "" for word in reversed(words))
    return text if value & 0xFFFFFFFF else text + "0x0"


def address(position):
    return f"0000:{0x1A + position:02x}:00.0"


def element(kind, index, cpus, nodes, inside="", more=""):
    sets = {"cpuset": bitmap(cpus), "nodeset": bitmap(nodes)}
    attributes = " ".join(
        f'{name}="{mask}" complete_{name}="{mask}"' for name, mask in sets.items()
    )
    return f'<object type="{kind}" os_index="{index}" {attributes} {more}>\n{inside}</object>\n'


def topology_xml(sockets, gpu_sockets, numa=True, pci_id="10de:2330"):
    """`sockets` lists the cores of each socket, and a core lists its CPUs."""

    def gpus(socket):
        return "".join(
            f'<object type="PCIDev" pci_busid="{address(position)}" '
            f'pci_type="0302 [{pci_id}] [0000:0000] a1"/>\n'
            for position, home in enumerate(gpu_sockets)
            if home == socket
        )

    everything = [cpu for cores in sockets for core in cores for cpu in core]
    body = "" if numa else element("NUMANode", 0, everything, [0])
    for socket, cores in enumerate(sockets):
        cpus = [cpu for core in cores for cpu in core]
        nodes = [socket if numa else 0]
        inside = element("NUMANode", socket, cpus, nodes) if numa else ""
        for core in cores:
            threads = "".join(element("PU", cpu, [cpu], nodes) for cpu in core)
            inside += element("Core", core[0], core, nodes, threads)
        body += element("Package", socket, cpus, nodes, inside + gpus(socket))
    machine = element(
        "Machine", 0, everything, range(len(sockets) if numa else 1), body + gpus(None)
    )
    return (
        f'<?xml version="1.0" encoding="UTF-8"?>\n<topology version="2.0">\n{machine}</topology>\n'
    )


def large_xml(sockets, cores, gpus):
    """`cores` on each socket with two threads each, and the GPUs spread evenly."""
    total = sockets * cores
    layout = [
        [[cpu, cpu + total] for cpu in range(s * cores, (s + 1) * cores)] for s in range(sockets)
    ]
    return topology_xml(layout, [gpu * sockets // gpus for gpu in range(gpus)])


class Node:
    """Two sockets with one real CPU each. `near` has the CPU next to each GPU, or None.

    By default the GPUs are crossed, so that a binding which ignores them is wrong. Device minors
    run against PCI order.
    """

    def __init__(self, directory, near=(B, A), numa=False, pci_id="10de:2330"):
        self.root = directory
        self.gpus = [address(position) for position in range(len(near))]
        sockets = [None if cpu is None else [A, B].index(cpu) for cpu in near]
        self.topology = self.write("node.xml", topology_xml([[[A]], [[B]]], sockets, numa, pci_id))
        for position, cpu in enumerate(near):
            self.add_device(self.gpus[position], pci_id, "0x030200", cpu)
        if pci_id.startswith("10de"):
            self.add_nvidia_driver()
        self.write("proc/cpuinfo", "processor\t: 0\nflags\t\t: fpu sse2\n")  # no virtual machine
        (directory / "users").mkdir()
        self.env = {
            "GPUBIND_TOPOLOGY": self.topology,
            "GPUBIND_SYSROOT": directory,
            "GPUBIND_CACHE": directory,
            "LD_LIBRARY_PATH": SIMULATED,
            "SIM_GPUS": ",".join(self.gpus),
            "SIM_LOG": self.write("events"),
            "SIM_USERS": directory / "users",
        }
        # The real cores, and the made-up devices as sysfs shows them.
        self.live = self.env | {"GPUBIND_TOPOLOGY": None}

    def write(self, relative, text=""):
        path = self.root / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def script(self, text, name="run.sh"):
        """Writes an executable shell script, and returns its path."""
        path = self.write(name, f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)
        return path

    def add_device(self, pci, pci_id, class_id, cpu):
        vendor, model = pci_id.split(":")
        files = {"vendor": f"0x{vendor}", "device": f"0x{model}", "class": class_id}
        for name, text in (files | {"local_cpulist": "" if cpu is None else cpu}).items():
            self.write(f"sys/bus/pci/devices/{pci}/{name}", f"{text}\n")

    def add_nvidia_driver(self):
        self.write(
            "proc/driver/nvidia/version",
            "NVRM version: NVIDIA UNIX x86_64 Kernel Module  580.65.06\n",
        )
        self.write("dev/nvidiactl")
        self.write("dev/nvidia-uvm")
        for position, pci in enumerate(self.gpus):
            self.write(f"dev/nvidia{self.minor(position)}")
            self.write(
                f"proc/driver/nvidia/gpus/{pci}/information",
                f"GPU UUID: \t GPU-{position}-c0ffee\nDevice Minor: \t {self.minor(position)}\n",
            )

    def minor(self, position):
        return len(self.gpus) - 1 - position

    def hide(self, *positions):
        """As a container does that is not given these GPUs."""
        for position in positions:
            (self.root / f"dev/nvidia{self.minor(position)}").unlink()

    def events(self, kind):
        """The rest of each line of a kind that the simulated driver logged since the last call."""
        lines = [line.split(" ", 2) for line in self.env["SIM_LOG"].read_text().splitlines()]
        self.write("events", "".join(" ".join(line) + "\n" for line in lines if line[1] != kind))
        return [line[2] for line in lines if line[1] == kind]
