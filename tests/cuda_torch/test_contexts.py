"""The CUDA build of PyTorch under the real torchrun, with four ranks on four simulated GPUs.

Each test runs scripts/train.py over the stand-in runtime. It checks on which GPU each tensor lands,
and on which GPUs each rank and each loader has made a context. A GPU is named by its position."""

import json
import re
from collections import defaultdict
from pathlib import Path

import pytest
from harness.launchers import WAYS, in_way
from harness.paths import SIMULATED, tool
from harness.runs import need_private_network, run

SCRIPTS = Path(__file__).parent / "scripts"

ZERO, OWN, NEXT = (0, 0, 0, 0), (0, 1, 2, 3), (1, 2, 3, 0)

# For each device that the script picks, these give two GPUs for every rank. The main thread uses
# the first, and a new thread that picks no device uses the second.
WITHOUT_GPUBIND = {"none": (ZERO, ZERO), "zero": (ZERO, ZERO), "rank": (OWN, ZERO)}
IN_NORMAL = {"none": (OWN, OWN), "zero": (ZERO, ZERO), "rank": (OWN, OWN)}


def expected_steps(main_gpus, thread_gpus):
    """For each rank and step, the GPU of its tensor and the GPUs on which it has made contexts."""
    steps = {}
    for rank, (main, thread) in enumerate(zip(main_gpus, thread_gpus)):
        for step in "question", "forked loader":
            steps[rank, step] = (None, set())
        for step in "tensor", "gradient", "forked batch":
            steps[rank, step] = (main, {main})
        steps[rank, "thread"] = (thread, {main, thread})
    steps[3, "spawned loader"] = (None, set())
    steps[3, "spawned batch"] = steps[3, "tensor"]
    # At its first copy between GPUs, torch fills a pool of events on every GPU that it sees.
    steps[1, "peer copy"] = ((main_gpus[1] + 1) % 4, {0, 1, 2, 3})
    return steps


def logged_steps(node):
    """The same from the driver's log. A context counts even if it has ended since."""
    steps, made, made_by_last_step = {}, defaultdict(set), {}
    for line in node.env["SIM_LOG"].read_text().splitlines():
        process, kind, rest = line.split(" ", 2)
        if kind == "context":
            made[process].add(node.gpus.index(rest))
        elif kind == "step":
            facts = json.loads(rest)
            gpu = node.gpus.index(facts["gpu"]) if "gpu" in facts else None
            assert gpu == facts.get("label"), "torch has the tensor on another GPU than the driver"
            made_by_last_step[process] = set(made[process])
            steps[facts["rank"], facts["step"]] = (gpu, made_by_last_step[process])
    assert made == made_by_last_step, "torchrun has made a context, or a process has as it ended"
    return steps


def train(node, pick, way=None, mode="normal", env=None):
    """Runs the job, without gpubind if no way is given, and returns what it says on stderr."""
    need_private_network()
    torchrun = [tool("cuda-torch/bin/torchrun"), "--standalone", "--nproc-per-node=4"]
    script = [SCRIPTS / "train.py", pick]
    if way == "behind":
        torchrun.append("--no-python")
        script.insert(0, tool("cuda-torch/bin/python"))
    command = in_way(way, torchrun, script, {"mode": mode}) if way else [*torchrun, *script]
    stand_in = {
        "PYTHONPATH": SCRIPTS,  # for sitecustomize.py
        "PYTHONDONTWRITEBYTECODE": 1,
        "TEST_CUDART": SIMULATED / "cudart_12/libcudart.so.12",
    }
    said = run(*command, env=node.env | stand_in | (env or {}), timeout=300).stderr
    assert "the stand-in runtime has no" not in said
    return said


def check(node, main_gpus, thread_gpus):
    assert logged_steps(node) == expected_steps(main_gpus, thread_gpus)
    # torch enables the direction that its copies need. The shim adds none, and makes no test copy.
    source = main_gpus[1]
    assert node.events("enable") == [f"{source} {(source + 1) % 4}"]
    assert (node.events("copy"), node.events("urgent-copy")) == (["direct", "direct"], [])


def warned_of_device_0(said):
    """Rank 1 is left out. Whether it is warned depends on how soon it reaches its peer copy."""
    ranks = re.findall(r"^gpubind\[.*:(\d)\]: warning: .* has used only device 0", said, re.M)
    return sorted(int(rank) for rank in ranks if rank != "1")


@pytest.mark.parametrize("pick", WITHOUT_GPUBIND)
def test_without_gpubind_a_thread_that_picks_no_device_uses_gpu_0(four, pick):
    train(four, pick)
    check(four, *WITHOUT_GPUBIND[pick])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("pick", IN_NORMAL)
def test_in_normal_a_rank_uses_its_own_gpu_unless_it_picks_device_0(four, pick, way):
    said = train(four, pick, way)
    check(four, *IN_NORMAL[pick])
    assert warned_of_device_0(said) == ([2, 3] if pick == "zero" else [])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("pick", WITHOUT_GPUBIND)
def test_in_safe_the_gpus_are_as_without_gpubind_and_ranks_on_gpu_0_are_warned(four, pick, way):
    said = train(four, pick, way, "safe")
    check(four, *WITHOUT_GPUBIND[pick])
    assert warned_of_device_0(said) == ([] if pick == "rank" else [2, 3])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("pick", WITHOUT_GPUBIND)
def test_in_observe_the_gpus_are_as_without_gpubind_and_nothing_is_said(four, pick, way):
    said = train(four, pick, way, "observe")
    check(four, *WITHOUT_GPUBIND[pick])
    assert "gpubind[" not in said


def test_a_rank_that_picks_another_ranks_gpu_has_no_context_on_its_own(four):
    train(four, "next", "front")
    check(four, NEXT, ZERO)


def test_on_exclusive_gpus_a_loader_that_only_asks_has_no_context(four):
    """A real driver would refuse the loader a context. The simulated one only reports the mode."""
    train(four, "none", "front", env={"SIM_MODE": 3})
    check(four, OWN, OWN)
