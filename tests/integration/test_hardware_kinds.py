"""Kinds of core, of memory and of GPU, as hwloc XML and sysfs tell them."""

import pytest
from harness.machines import Layout
from harness.node import Node, bitmap
from harness.paths import GPUBIND, PROBE
from harness.runs import A, B, out, placements, plan, rank, refusal


def column(xml, tmp_path, field, *flags):
    (tmp_path / "node.xml").write_text(xml)
    document = plan("--topology", tmp_path / "node.xml", *flags)
    assert document["warnings"] == []
    return [row[field] for row in document["ranks"]]


def kind(cpus, name, value):
    return f'<cpukind cpuset="{bitmap(cpus)}">\n<info name="{name}" value="{value}"/>\n</cpukind>\n'


@pytest.mark.parametrize("version", ["2.0", "3.0"])
@pytest.mark.parametrize(
    ("name", "fast", "slow", "differ"),
    [
        ("CoreType", "IntelCore", "IntelAtom", True),
        ("FrequencyMaxMHz", 5400, 4300, True),
        ("LinuxCapacity", 1024, 446, True),
        ("FrequencyMaxMHz", 5800, 5500, False),  # favoured cores of one kind
    ],
)
def test_fast_cores_are_told_from_slow_ones(tmp_path, version, name, fast, slow, differ):
    kinds = kind(range(8), name, fast) + kind(range(8, 24), name, slow)
    xml = Layout(cores=24, gpus="0 0").xml(kinds).replace('"2.0"', f'"{version}"')
    cpus = column(xml, tmp_path, "cpus", "--cores", "fast")
    assert cpus == [[0, 1, 2, 3], [4, 5, 6, 7]] if differ else len(cpus[0]) == 12


@pytest.mark.parametrize(
    ("name", "speeds", "fast"),
    [
        ("FrequencyMaxMHz", [5352, 5517, 5677, 5837, 6001, 6161, 6321, 6482, 6642, 6802], 10),
        ("LinuxCapacity", [718, 718, 718, 731, 731, 997, 997, 1017, 1017, 1024], 5),
    ],
    ids=["ranked", "two-kinds-ranked"],
)
def test_small_steps_between_cores_make_no_kinds(tmp_path, name, speeds, fast):
    kinds = "".join(
        kind([cpu for cpu in range(10) if speeds[cpu] == speed], name, speed)
        for speed in sorted(set(speeds))
    )
    xml = Layout(cores=10, gpus="0").xml(kinds)
    assert column(xml, tmp_path, "cpus", "--cores", "fast") == [list(range(10 - fast, 10))]


def test_priority_cores_are_known_by_the_model(tmp_path):
    model = '<info name="CPUModel" value="Intel(R) Xeon(R) 6776P"/>\n<object type="Group"'
    xml = Layout(cores=64, gpus="0 0").xml().replace('<object type="Group"', model)
    assert column(xml, tmp_path, "cpus", "--cores", "fast") == [[0, 1, 16, 17], [32, 33, 48, 49]]


def test_the_kernel_tells_of_a_hybrid_cpu(node):
    node.write("sys/devices/cpu_atom/cpus", f"{A}\n")
    for _ in ("found", "cached"):
        assert plan("--ranks", 1, "--cores", "fast", env=node.live)["ranks"][0]["cpus"] == [B]


def test_memory_may_be_hbm_or_named(tmp_path):
    xml = Layout(sockets=2, hbm=True, gpus="1 0").xml()
    for value, nodes in [
        ("prefer", [[1], [0]]),
        ("HBM", [[3], [2]]),
        ("bind:hbm", [[3], [2]]),
        ("interleave:0, 2", [[0, 2], [0, 2]]),
    ]:
        assert column(xml, tmp_path, "memory_nodes", "--memory", value) == nodes
    for value in ("7", "none:hbm", "fast", "bind:"):
        refusal(GPUBIND, "plan", "--topology", tmp_path / "node.xml", "--memory", value)


@pytest.mark.parametrize(("bandwidth", "is_hbm"), [(400, True), (50, False)], ids=["hbm", "cxl"])
def test_hbm_with_no_name_is_known_by_its_bandwidth(tmp_path, bandwidth, is_hbm):
    values = "".join(
        f'<memattr_value target_obj_type="NUMANode" target_obj_gp_index="{index}" '
        f'value="{value}" initiator_cpuset="0x0000ffff"/>\n'
        for index, value in ((900, 100), (901, bandwidth))
    )
    xml = Layout(hbm=True, gpus="0").xml(
        f'<memattr name="Bandwidth" flags="5">\n{values}</memattr>\n'
    )
    xml = xml.replace("local_memory", 'gp_index="900" local_memory')
    (tmp_path / "node.xml").write_text(xml.replace('subtype="HBM"', 'gp_index="901"'))
    document = plan("--topology", tmp_path / "node.xml", "--memory", "hbm")
    assert document["ranks"][0]["memory_nodes"] == [1 if is_hbm else 0]
    assert bool(document["warnings"]) != is_hbm


def test_a_domain_with_no_memory_falls_back_quietly(tmp_path):
    xml = Layout(domains=2, gpus="0 1").xml().replace('local_memory="4096"', "", 1)
    assert column(xml, tmp_path, "memory_nodes", "--strict") == [[1], [1]]


def test_a_python_rank_gets_the_arc_and_not_the_integrated_gpu(tmp_path):
    node = Node(tmp_path, (B,), pci_id="8086:56a0")
    node.add_device("0000:00:02.0", "8086:a780", "0x030000", None)
    (row,) = plan("--ranks", 1, "--", "python3", "train.py", env=node.live)["ranks"]
    assert (row["gpus"][0]["pci"], row["env"]["ZE_AFFINITY_MASK"]) == (node.gpus[0], "1")
    (row,) = plan("--gpus", "00:02.0", env=node.live)["ranks"]
    assert row["env"]["ZE_AFFINITY_MASK"] == "0"


def test_no_rank_lands_on_a_display_gpu(tmp_path):
    node = Node(tmp_path, (B, A, A))
    node.add_device(node.gpus[1], "10de:1fb0", "0x030000", A)
    ranks = [out(GPUBIND, "--strict", "--", PROBE, env=node.live | rank(r, 2)) for r in range(2)]
    assert placements("\n".join(ranks)) == [("0", f"{B}"), ("2", f"{A}")]
