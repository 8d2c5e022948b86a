"""Real programs: MuJoCo over the stand-in driver, and MuJoCo and vulkaninfo over Mesa."""

from pathlib import Path

import pytest
from harness.graphics import GraphicsNode, client
from harness.paths import SOURCE, program, tool
from harness.runs import need_private_network, worker

pytestmark = pytest.mark.slow

RANK_1 = worker(1, 4)
MESA_EGL = Path("/usr/share/glvnd/egl_vendor.d/50_mesa.json")


@pytest.fixture
def node(tmp_path):
    client("egl")
    return GraphicsNode(tmp_path / "node")


@pytest.fixture
def mujoco(node):
    node.env["MUJOCO_GL"] = "egl"
    return [tool("programs/bin/python"), SOURCE / "tests/graphics/mujoco_frame.py"]


@pytest.fixture
def mesa(node):
    """Variables that choose Mesa's software drivers."""
    lavapipe = next(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"), None)
    if not MESA_EGL.exists() or not lavapipe or Path("/dev/dri").exists():
        pytest.skip("this needs Mesa's software drivers, with no GPU beside them")
    return {
        "__EGL_VENDOR_LIBRARY_FILENAMES": MESA_EGL,
        "VK_ICD_FILENAMES": lavapipe,
        "VK_LOADER_DISABLE_SELECT": None,
        "NODEVICE_SELECT": None,
        "MESA_SHADER_CACHE_DIR": node.root,
        "XDG_RUNTIME_DIR": node.root,
    }


def test_mujoco_opens_the_ranks_gpu(node, mujoco):
    assert node.without_and_with_shim([*mujoco, "vendor"], RANK_1) == [node.listed[0], node.gpus[1]]


def test_mujoco_told_to_take_device_local_rank_opens_the_ranks_gpu(node, mujoco):
    env = RANK_1 | {"MUJOCO_EGL_DEVICE_ID": 1}
    assert node.bound([*mujoco, "vendor"], env, ["--view", "own"]).stdout.strip() == node.gpus[1]


def test_the_workers_of_torchrun_open_a_gpu_each(node, mujoco):
    need_private_network()
    torchrun = [tool("programs/bin/torchrun"), "--nproc-per-node", 4]
    node.bound([*torchrun, mujoco[1], "vendor"], {})
    assert sorted(node.events("render")) == node.gpus


def test_mujoco_draws_the_same_frame_over_mesa(node, mujoco, mesa):
    assert node.unchanged(mujoco, RANK_1 | mesa).endswith(" red")


def test_vulkaninfo_says_the_same_over_mesa(node, mesa):
    assert "llvmpipe" in node.unchanged([program("vulkaninfo")], RANK_1 | mesa)


def test_mesa_beside_the_gpus_driver_changes_nothing(node, mesa):
    both = {
        name: f"{node.env[name]}:{mesa[name]}"
        for name in ("__EGL_VENDOR_LIBRARY_FILENAMES", "VK_ICD_FILENAMES")
    }
    for api in ("egl", "vulkan"):
        # The Vulkan loader sorts here, by kind and then by address.
        before, after = node.without_and_with_shim(
            [*client(api), "device:0", "device:4"], RANK_1 | mesa | both
        )
        software = before.split(" ", 1)[1]
        assert software.startswith(("Mesa", "llvmpipe"))
        assert before != after == f"{node.gpus[1]} {software}"


@pytest.mark.parametrize("api", ["egl", "vulkan"])
def test_falling_to_software_for_want_of_a_driver_costs_a_warning(node, mesa, api):
    if Path("/proc/driver/nvidia").exists():
        pytest.skip("this machine has a graphics driver")
    unchosen = {"__EGL_VENDOR_LIBRARY_FILENAMES": None, "VK_ICD_FILENAMES": None}
    result = node.bound([*client(api), "device:0"], RANK_1 | mesa | unchosen)
    assert result.stdout.startswith(("Mesa", "llvmpipe"))
    assert result.stderr.count("no driver lists it") == 1
