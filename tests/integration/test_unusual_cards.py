"""Cards that are no GPU, or not the one that they seem, and other makers' accelerators."""

import json

import pytest
from harness.node import Node, address
from harness.paths import GPUBIND, PROBE
from harness.runs import BOTH, A, B, out, placements, plan, rank, run


def cards(node, *flags, env=None):
    rows = plan(*flags, env=node.live | (env or {}))["ranks"]
    return [([gpu["pci"] for gpu in row["gpus"]], row["cpus"]) for row in rows]


def checks(node, command="doctor", env=None):
    result = run(GPUBIND, command, "--json", env=node.live | (env or {}), status=None)
    return {c["name"]: (c["status"], c["detail"]) for c in json.loads(result.stdout)["checks"]}


def bind_driver(node, pci, name):
    (node.root / f"sys/bus/pci/devices/{pci}/driver").symlink_to(f"../../bus/pci/drivers/{name}")


@pytest.mark.parametrize("driver", ["vfio-pci", "nouveau", None])
def test_a_card_with_no_compute_driver_gives_way_to_a_working_radeon(tmp_path, driver):
    node = Node(tmp_path, (A,), pci_id="1002:744c")
    bind_driver(node, node.gpus[0], "amdgpu")
    node.add_device(address(1), "10de:2684", "0x030000", B)
    if driver:
        bind_driver(node, address(1), driver)
    assert [gpus for gpus, _ in cards(node)] == [node.gpus]
    status, detail = checks(node)["card-drivers"]
    assert status == "warn" and address(1) in detail and (driver or "no driver") in detail


def test_a_card_on_vfio_has_no_index_and_no_cores(tmp_path):
    node = Node(tmp_path, (A, A))
    (node.root / f"proc/driver/nvidia/gpus/{node.gpus[0]}/information").unlink()
    bind_driver(node, node.gpus[0], "vfio-pci")
    assert cards(node, env={"CUDA_VISIBLE_DEVICES": 0}) == [([node.gpus[1]], [A, B])]


def test_a_node_whose_only_card_is_on_vfio_has_no_gpu_and_doctor_says_why(tmp_path):
    node = Node(tmp_path, (A,), pci_id="1002:744c")
    bind_driver(node, node.gpus[0], "vfio-pci")
    assert cards(node) == [([], [A, B])]
    assert checks(node)["card-drivers"][0] == "fail"


def test_doctor_and_selftest_name_a_gpu_that_cuda_does_not_count(four):
    env = {"SIM_GPUS": ",".join(four.gpus[:1] + four.gpus[2:])}
    for command, check in (("doctor", "cuda"), ("selftest", "driver")):
        status, detail = checks(four, command, env)[check]
        assert status == "fail" and four.gpus[1] in detail and "indexes" in detail


def test_doctor_passes_on_a_jetson(tmp_path):
    node = Node(tmp_path, ())
    node.write("dev/nvgpu/igpu0/ctrl")
    (tmp_path / "dev/nvidiactl").unlink()
    (tmp_path / "proc/driver/nvidia/version").unlink()
    found = checks(node, env={"SIM_GPUS": "0000:00:00.0"})
    assert {status for status, _ in found.values()} == {"ok", "skip"}


@pytest.mark.parametrize(("order", "first"), [(None, "0000:03:00.0"), (1, "0000:00:02.0")])
def test_level_zero_counts_integrated_graphics_last(tmp_path, order, first):
    node = Node(tmp_path, ())
    node.add_device("0000:00:02.0", "8086:a780", "0x030000", A)
    node.add_device("0000:03:00.0", "8086:56a0", "0x030000", A)
    env = {"ZE_AFFINITY_MASK": 0, "ZE_ENABLE_PCI_ID_DEVICE_ORDER": order}
    assert cards(node, env=env)[0][0] == [first]


def ascend_node(folder, near, ids=None):
    node = Node(folder, ())
    node.gpus = [address(position) for position in range(len(near))]
    for position, cpu in enumerate(near):
        node.add_device(node.gpus[position], "19e5:d802", "0x120000", cpu)
        if ids:
            node.write(f"sys/bus/pci/devices/{node.gpus[position]}/dev_id", f"{ids[position]}\n")
    return node


def ascend_ranks(node, *flags, env=None):
    rows = plan(*flags, env=node.live | (env or {}))["ranks"]
    return [(row["env"].get("ASCEND_RT_VISIBLE_DEVICES"), row["cpus"]) for row in rows]


def test_ascend_cards_get_their_near_cores_in_the_drivers_order(tmp_path):
    assert ascend_ranks(ascend_node(tmp_path / "plain", (B, A))) == [("0", [B]), ("1", [A])]
    board = ascend_node(tmp_path / "board", (B, A), ids=(1, 0))
    board.add_device("0000:75:00.0", "19e5:a250", "0x120000", A)  # a compression engine
    assert ascend_ranks(board) == [("0", [A]), ("1", [B])]


def test_an_ascend_list_ascends_and_counts_within_a_container(tmp_path):
    node = ascend_node(tmp_path, (A, A, B, B), ids=(2, 3, 0, 1))
    assert ascend_ranks(node, "--ranks", 1, "--gpus", "3,1")[0][0] == "1,3"
    for name in ("_manager", 1, 3):
        node.write(f"dev/davinci{name}")
    assert cards(node, env={"ASCEND_RT_VISIBLE_DEVICES": 1})[0][0] == [node.gpus[1]]


def test_ascend_cards_whose_numbers_cannot_be_read_are_not_guessed_at(tmp_path):
    node = ascend_node(tmp_path, (B, A), ids=("", ""))
    document = plan(env=node.live)
    assert [row["gpus"][0]["pci"] for row in document["ranks"]] == [None, None]
    assert "dev_id" in document["warnings"][0]


@pytest.mark.parametrize(("pci_id", "kind"), [("1da3:1020", "0x120000"), ("1d94:6210", "0x0b4000")])
def test_ranks_beside_an_unknown_accelerator_keep_all_their_cpus(tmp_path, pci_id, kind):
    node = Node(tmp_path, ())
    node.add_device(address(0), pci_id, kind, B)
    for _ in ("found", "cached"):
        result = run(GPUBIND, "--", PROBE, env=node.live | rank(0, 2))
        assert placements(result.stdout) == [(None, BOTH)] and address(0) in result.stderr
    asked = out(GPUBIND, "--cpus-per-rank", 1, "--", PROBE, env=node.live | rank(0, 2))
    assert placements(asked) == [(None, f"{A}")]


def test_ranks_with_gpus_are_bound_beside_an_unknown_accelerator(node):
    node.add_device(address(5), "10ee:5000", "0x120000", A)
    assert [cpus for _, cpus in cards(node)] == [[B], [A]]
