"""What is read from sysfs and from each vendor's driver, on made-up trees."""

import socket

import pytest
from harness.node import Node
from harness.paths import GPUBIND, PROBE
from harness.runs import A, B, out, placements, plan, rank, refusal, run


def column(document, name):
    return [row["env"].get(name) for row in document["ranks"]]


def test_a_container_with_some_gpus_counts_from_the_first_that_it_has(tmp_path):
    node = Node(tmp_path, (A, A, B))
    node.hide(0, 1)
    (row,) = plan(env=node.live | {"CUDA_VISIBLE_DEVICES": 0})["ranks"]
    assert (row["gpus"][0]["pci"], row["gpus"][0]["uuid"]) == (node.gpus[2], "GPU-2-c0ffee")
    assert (row["cpus"], row["env"]["CUDA_VISIBLE_DEVICES"]) == ([B], "0")


def test_mig_instances_are_devices_and_a_change_shows_at_once(node):
    assert column(plan(env=node.live), "CUDA_VISIBLE_DEVICES") == ["0", "1"]
    node.write(f"proc/driver/nvidia/capabilities/gpu{node.minor(0)}/mig/gi1/access")
    env = node.live | {"SIM_MIG": f"{node.gpus[0]}=MIG-aa11,{node.gpus[0]}=MIG-bb22"}
    assert column(plan("--view", "all", env=env), "CUDA_VISIBLE_DEVICES") == [
        "MIG-aa11",
        "MIG-bb22",
        "GPU-1-c0ffee",
    ]
    chosen = run(GPUBIND, "--", PROBE, env=env | rank(0, 1) | {"CUDA_VISIBLE_DEVICES": "MIG-bb22"})
    assert placements(chosen.stdout) == [("MIG-bb22", f"{B}")]


def test_amd_partitions_are_counted_in_the_order_of_kfd(tmp_path):
    node = Node(tmp_path, pci_id="1002:74a1")
    node.write("sys/class/kfd/kfd/topology/nodes/0/properties", "simd_count 0\n")
    for number, (bus, partition) in enumerate([(0x1B, 0), (0x1A, 0), (0x1A, 1)], 1):
        node.write(f"dev/dri/renderD{127 + number}")
        node.write(
            f"sys/class/kfd/kfd/topology/nodes/{number}/properties",
            f"simd_count 8\nlocation_id {bus << 8 | partition}\ndomain 0\n"
            f"drm_render_minor {127 + number}\n",
        )
    assert column(plan(env=node.live), "ROCR_VISIBLE_DEVICES") == ["1", "2", "0"]
    (node.root / "dev/dri/renderD128").unlink()
    assert column(plan(env=node.live), "ROCR_VISIBLE_DEVICES") == ["0", "1"]


@pytest.mark.parametrize(
    ("pci_id", "variable", "device"),
    [
        ("8086:0bda", "ZE_AFFINITY_MASK", "dev/dri/renderD129"),
        ("1ed5:0327", "MUSA_VISIBLE_DEVICES", "dev/dri/renderD129"),
        ("cabc:0370", "MLU_VISIBLE_DEVICES", "dev/cambricon_dev1"),
    ],
)
def test_other_vendors_with_and_without_a_hidden_gpu(tmp_path, pci_id, variable, device):
    node = Node(tmp_path, pci_id=pci_id)
    assert column(plan(env=node.live), variable) == ["0", "1"]
    for position, pci in enumerate(node.gpus):
        node.write(f"sys/bus/pci/devices/{pci}/drm/renderD{128 + position}/dev")
    node.write(device)
    (row,) = plan(env=node.live)["ranks"]
    assert (row["gpus"][0]["pci"], row["cpus"]) == (node.gpus[1], [A])
    assert variable not in row["env"]


def test_a_port_that_goes_down_is_skipped_at_once(node):
    for number, cpu in enumerate((B, A)):
        node.add_device(f"0000:4{number}:00.0", "15b3:1021", "0x020700", cpu)
        state = node.write(
            f"sys/bus/pci/devices/0000:4{number}:00.0/infiniband/mlx5_{number}/ports/1/state",
            "4: ACTIVE\n",
        )
    assert column(plan("--nic", env=node.live), "NCCL_IB_HCA") == ["=mlx5_0:1,mlx5_1:1"] * 2
    state.write_text("1: DOWN\n")
    assert [row["nic"] for row in plan(env=node.live)["ranks"]] == ["mlx5_0", "mlx5_0"]
    show = [
        GPUBIND,
        "--nic",
        "--",
        "printenv",
        "UCX_NET_DEVICES",
        "NCCL_IB_HCA",
        "FI_VERBS_DEVICE_NAME",
    ]
    assert out(*show, env=node.live | rank(0, 2) | {"NCCL_IB_HCA": "mine"}).split() == [
        "mlx5_0:1",
        "mine",
        "mlx5_0",
    ]


def test_the_users_hwloc_variables_do_not_reach_the_cache(node):
    misled = plan("--ranks", 1, env=node.live | {"HWLOC_SYNTHETIC": "package:1 pu:1"})
    assert misled == plan("--ranks", 1, "--cache", "off", env=node.live)


def test_a_gpu_file_that_names_an_absent_gpu_is_refused(node):
    gpu_file = node.write("gpus", f"{socket.gethostname()}-gpu5\n")
    assert "PBS_GPUFILE" in refusal(GPUBIND, "--", "echo", env=node.env | {"PBS_GPUFILE": gpu_file})
