"""Whole machines in a few words, written out as hwloc XML."""

from dataclasses import dataclass

from .node import element


@dataclass
class Layout:
    """CPUs count through the cores in order, and then again for each further thread."""

    sockets: int = 1
    domains: int = 1  # on each socket
    cores: int = 16  # in each domain
    l3: int = 0  # cores that share one; 0 for all of a domain's
    threads: int = 1
    hbm: bool = False  # each domain has a second NUMA node
    gpu: str = "0302 10de:20b0"  # PCI class and id
    gpus: str = ""  # the domain of each card, in PCI order
    gpus_on_a_switch: int = 1
    ports: str = ""  # each as NAME@CARD, for the card whose PCIe switch it shares

    def xml(self, tail=""):
        """`tail` goes after the tree, where hwloc keeps kinds of core and distances."""
        count = self.sockets * self.domains
        body = ""
        for socket in range(self.sockets):
            own = range(socket * self.domains, (socket + 1) * self.domains)
            body += self.holder("Package", socket, own, "".join(map(self.domain, own)))
        machine = self.holder("Machine", 0, range(count), body)
        return f'<?xml version="1.0"?>\n<topology version="2.0">\n{machine}{tail}</topology>\n'

    def core_count(self):
        return self.sockets * self.domains * self.cores

    def cpus(self, cores):
        return [
            core + thread * self.core_count() for core in cores for thread in range(self.threads)
        ]

    def cores_of(self, domain):
        return range(domain * self.cores, (domain + 1) * self.cores)

    def nodes_of(self, domain):
        return [domain, domain + self.sockets * self.domains][: 1 + self.hbm]

    def holder(self, kind, index, domains, inside):
        cpus = self.cpus([core for domain in domains for core in self.cores_of(domain)])
        nodes = [node for domain in domains for node in self.nodes_of(domain)]
        return element(kind, index, cpus, nodes, inside)

    def domain(self, domain):
        cores, nodes = self.cores_of(domain), self.nodes_of(domain)
        inside = "".join(
            element("NUMANode", node, self.cpus(cores), [node], more=more)
            for node, more in zip(nodes, ['local_memory="4096"', 'subtype="HBM"'])
        )
        size = self.l3 or self.cores
        for first in cores[::size]:
            cached = range(first, first + size)
            text = "".join(self.core(core, nodes) for core in cached)
            inside += element("L3Cache", first, self.cpus(cached), nodes, text, 'depth="3"')
        homes = [int(word) for word in self.gpus.split()]
        for first in range(0, len(homes), self.gpus_on_a_switch):
            inside += self.switch(first) if homes[first] == domain else ""
        return self.holder("Group", domain, [domain], inside)

    def core(self, core, nodes):
        threads = "".join(element("PU", cpu, [cpu], nodes) for cpu in self.cpus([core]))
        return element("Core", core, self.cpus([core]), nodes, threads)

    def switch(self, first):
        bus = 0x10 + 8 * first
        cards = range(first, first + self.gpus_on_a_switch)
        inside = "".join(device(bus + 1, card - first, self.gpu) for card in cards)
        for number, (name, card) in enumerate(port.split("@") for port in self.ports.split()):
            if int(card) in cards:
                inside += port_device(bus + 2, number, name)
        buses = f'bridge_pci="0000:[{bus + 1:02x}-{bus + 2:02x}]"'
        return (
            f'<object type="Bridge" bridge_type="0-1" depth="0" '
            f'bridge_pci="0000:[{bus:02x}-{bus + 2:02x}]">\n'
            f'<object type="Bridge" bridge_type="1-1" depth="1" {buses} '
            f'pci_busid="0000:{bus:02x}:01.0" pci_type="0604 [1000:c010] [0000:0000] 00">\n'
            f"{inside}</object>\n</object>\n"
        )


def device(bus, slot, identity, inside=""):
    class_id, pci_id = identity.split()
    return (
        f'<object type="PCIDev" pci_busid="0000:{bus:02x}:{slot:02x}.0" '
        f'pci_type="{class_id} [{pci_id}] [0000:0000] 00">\n{inside}</object>\n'
    )


def port_device(bus, slot, name):
    identity, kind = ("0200 17db:0501", 2) if name.startswith("hs") else ("0207 15b3:101b", 3)
    return device(
        bus, slot, identity, f'<object type="OSDev" name="{name}" osdev_type="{kind}"/>\n'
    )
