"""Plans for saved machines: a few of our own making, and those whose hwloc XML other projects
have published. Python's reading of each file is the oracle for what is next to what."""

import random
import xml.etree.ElementTree as ElementTree

import pytest
import tomllib
from harness.machines import Layout
from harness.paths import BUILD, EXPECTED_PLACEMENTS, GPUBIND, TOPOLOGIES
from harness.runs import numbers, out, plan

EXPECTED = tomllib.loads((EXPECTED_PLACEMENTS / "saved_machines.toml").read_text())
OWN = {
    "own-two-sockets": Layout(sockets=2, cores=11, threads=2, gpus="1 1 0 0", gpus_on_a_switch=2),
    "own-eight-domains": Layout(sockets=2, domains=4, cores=8, l3=4, gpus="3 3 1 1 7 7 5 5"),
    "own-amd": Layout(domains=4, threads=2, gpu="0380 1002:740c", gpus="3 2 1 0"),
    "own-no-gpu": Layout(sockets=2, cores=18),
}
GPU_COUNTS = {name: len(layout.gpus.split()) for name, layout in OWN.items()} | {
    "arm64-ulna-hwloc1": 2,
    "chimera": 1,
    "coral-ea-hwloc1": 4,
    "coral-lassen-hwloc1": 4,
    "coral-lassen": 4,
    "cts1-pascal": 2,
    "cts1-quartz-smt1": 0,
    "eas-tioga": 8,
    "epyc-corona-p2": 8,
    "epyc-corona": 4,
    "g4dnmetal": 8,
    "ipa20": 4,
    "nvidiaDGX2-v3": 16,
    "tuo.CPX": 24,
}
WITH_GPUS = [name for name, count in GPU_COUNTS.items() if count > 0]


def path_of(name):
    if name in OWN:
        path = BUILD / f"{name}.xml"
        path.write_text(OWN[name].xml())
        return path
    path = TOPOLOGIES / f"{name}.xml"
    return path if path.exists() else pytest.skip("TEST_TOPOLOGIES has no saved machines")


def ranks_of(name, *flags, env=None):
    return plan("--topology", path_of(name), *flags, env=env)["ranks"]


def read_file(name, reach="Any"):
    """The CPUs of each core, and those next to each PCI device, straight from the XML. With
    `reach` at "Package", a device is next to its whole socket."""
    cores, near = [], {}

    def visit(element, cpus, socket):
        if element.get("cpuset"):
            words = element.get("cpuset").split(",")
            mask = int("".join(word[2:].zfill(8) for word in words), 16)
            cpus = {cpu for cpu in range(mask.bit_length()) if mask >> cpu & 1}
        if element.get("type") == reach:
            socket = cpus
        if element.get("type") == "Core":
            cores.append(cpus)
        if element.get("type") == "PCIDev":
            near[element.get("pci_busid")] = socket or cpus
        for child in element.findall("object"):
            visit(child, cpus, socket)

    visit(ElementTree.parse(path_of(name)).getroot(), set(), None)
    return cores, near


def check_near_and_disjoint(name, ranks, reach):
    cores, near = read_file(name, reach)
    for row in ranks:
        assert row["cpus"]
        if row["gpus"]:
            assert set(row["cpus"]) <= set().union(*(near[gpu["pci"]] for gpu in row["gpus"]))
    if len(ranks) <= len(cores):
        assert all(sum(not core.isdisjoint(row["cpus"]) for row in ranks) <= 1 for core in cores)


@pytest.mark.parametrize(("scope", "reach"), [("auto", "Package"), ("slice", "Any")])
@pytest.mark.parametrize("name", WITH_GPUS)
def test_rank_r_has_gpu_r_and_no_core_within_reach_is_idle(name, scope, reach):
    ranks = ranks_of(name, "--cpu-scope", scope)
    assert [[gpu["index"] for gpu in row["gpus"]] for row in ranks] == [
        [r] for r in range(GPU_COUNTS[name])
    ]
    assert [row["gpus"][0]["pci"] for row in ranks] == sorted(
        row["gpus"][0]["pci"] for row in ranks
    )
    check_near_and_disjoint(name, ranks, reach)
    # On chimera another vendor's GPU shares the socket.
    cores, near = read_file(name, "Any" if name == "chimera" else reach)
    expected = set().union(*(near[row["gpus"][0]["pci"]] for row in ranks)) & set().union(*cores)
    assert {cpu for row in ranks for cpu in row["cpus"]} == expected


@pytest.mark.parametrize("name", GPU_COUNTS)
def test_one_three_and_two_ranks_for_each_gpu(name):
    count = GPU_COUNTS[name]
    for size in (1, 3, max(2, 2 * count)):
        ranks = ranks_of(name, "--ranks", size)
        assert len(ranks) == size
        if size > 1:
            check_near_and_disjoint(name, ranks, "Package")
        else:  # a node's only rank sees every GPU, and so keeps every CPU
            assert set(ranks[0]["cpus"]) == set().union(*read_file(name, "Package")[0])
        used = [gpu["index"] for row in ranks for gpu in row["gpus"]]
        assert set(used) == set(range(count)) and len(used) == (max(count, size) if count else 0)


@pytest.mark.parametrize("name", WITH_GPUS)
def test_shuffled_and_partial_visible_lists(name):
    whole = ranks_of(name, "--cpu-scope", "slice")
    variable = {"nvidia": "CUDA_VISIBLE_DEVICES", "amd": "ROCR_VISIBLE_DEVICES"}[
        whole[0]["gpus"][0]["vendor"]
    ]
    shuffle = random.Random(name)
    for length in (len(whole), (len(whole) + 1) // 2):
        chosen = shuffle.sample(whole, length)
        ranks = ranks_of(
            name,
            "--cpu-scope",
            "slice",
            env={variable: ",".join(row["env"].get(variable, "0") for row in chosen)},
        )
        assert [row["gpus"] for row in ranks] == [row["gpus"] for row in chosen]
        check_near_and_disjoint(name, ranks, "Any")
        if len(read_file(name)[0]) >= len(whole):  # the DGX-2's file was cut down to four cores
            assert [row["cpus"] for row in ranks] == [row["cpus"] for row in chosen]


@pytest.mark.parametrize("name", EXPECTED)
def test_the_expected_placement(name):
    nodes, cpus = EXPECTED[name]["memory"], EXPECTED[name]["cpus"]
    ranks = ranks_of(name, "--smt", 1)
    assert [row["memory_nodes"] for row in ranks] == [[int(node)] for node in nodes.split()]
    assert [set(row["cpus"]) for row in ranks] == [numbers(part) for part in cpus.split()]


def test_a_gpus_own_memory_is_never_chosen():
    assert [row["memory_nodes"] for row in ranks_of("coral-lassen-hwloc1")] == [[0], [0], [8], [8]]
    assert [set(row["cpus"]) for row in ranks_of("coral-lassen")] == [
        numbers(part) for part in ("8-47", "48-87", "96-135", "136-175")
    ]


def test_nics_are_the_nearest_that_are_up():
    assert [row["nic"] for row in ranks_of("eas-tioga")] == [f"hsi{r // 2}" for r in range(8)]
    assert ranks_of("eas-tioga", "--nic")[7]["env"]["FI_CXI_DEVICE_NAME"] == "cxi3"
    ipa = plan("--topology", path_of("ipa20"), "--nic")
    assert [row["memory_nodes"] for row in ipa["ranks"]] == [[2, 3], [0, 1], [6, 7], [4, 5]]
    assert ipa["ranks"][0]["nic"] == "mlx5_0"
    assert any("mlx5_2 is nearer but down" in warning for warning in ipa["warnings"])


def gpus_of(name, *flags):
    return [[gpu["index"] for gpu in row["gpus"]] for row in ranks_of(name, *flags)]


def test_no_card_is_split_among_ranks_that_do_not_divide_the_gpus():
    assert gpus_of("eas-tioga", "--ranks", 3) == [[0, 1], [2, 3], [4, 5, 6, 7]]
    assert gpus_of("eas-tioga", "--ranks", 3, "--cpu-scope", "slice")[1] == [2, 3, 4]


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("ipa20", ["NVLink, 150 GB/s: GPUs 0-3"]),
        ("eas-tioga", ["one card: GPUs 0-1; 2-3; 4-5; 6-7", "xGMI, 100 GB/s: GPUs 0-7"]),
        ("tuo.CPX", ["one card: GPUs 0-5; 6-11; 12-17; 18-23", "xGMI, 100 GB/s: GPUs 0-23"]),
        (
            "nvidiaDGX2-v3",
            ["NVSwitch, 150 GB/s: GPUs 0-15", "PCIe switch: GPUs 0-3; 4-7; 8-11; 12-15"],
        ),
    ],
)
def test_the_links_are_shown(name, lines, tmp_path):
    command = [GPUBIND, "plan", "--topology", path_of(name)]
    expected = [f"Links: {line}" for line in lines]
    assert [line for line in out(*command).splitlines() if line.startswith("Links")] == expected
    out(*command, "--svg", tmp_path / "plan.svg")
    assert set(expected) <= {text.text for text in ElementTree.parse(tmp_path / "plan.svg").iter()}


def test_the_user_chooses_on_a_mixed_node():
    for vendor in ("amd", "nvidia"):
        assert {
            gpu["vendor"] for row in ranks_of("chimera", "--vendor", vendor) for gpu in row["gpus"]
        } == {vendor}


@pytest.mark.parametrize("name", GPU_COUNTS)
def test_the_picture_fits_80_columns(name):
    assert max(map(len, out(GPUBIND, "plan", "--topology", path_of(name)).splitlines())) == 80
