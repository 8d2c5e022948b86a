"""`--gpus` and a lease hold in EGL and Vulkan, which do not read the visible list."""

import pytest
from harness.graphics import GraphicsNode, bus, client
from harness.leases import FREE, holding
from harness.paths import GPUBIND
from harness.runs import refusal, worker

both_apis = pytest.mark.parametrize("api", ["egl", "vulkan"])


@pytest.fixture
def node(tmp_path):
    """The drivers list GPUs 2, 3, 0 and 1, in that order."""
    return GraphicsNode(tmp_path / "node")


@both_apis
@pytest.mark.parametrize("road", ["linked", "dlsym", "lookup"])
@pytest.mark.parametrize("mode", ["normal", "safe"])
def test_a_program_that_reads_every_uuid_and_then_opens_device_0(node, api, road, mode):
    command = [*client(api, road), *(f"uuid-of:{n}" for n in range(4)), "device:0"]
    printed = node.without_and_with_shim(command, {}, ["--mode", mode, "--gpus", "1"])
    assert [text.split()[-1] for text in printed] == [node.listed[0], node.gpus[1]]


@both_apis
def test_a_leased_job_does_not_render_on_another_jobs_gpu(node, api):
    with holding(GPUBIND, "--gpus", "free:3", env=node.env) as other:
        (own,) = {"0", "1", "2", "3"} - set(other.gpus.split(","))
        command = [*client(api), "uuid-of:0", *(f"device:{n}" for n in range(4))]
        node.bound(command, {}, FREE[1:])
    assert node.events("render") == [node.gpus[int(own)]] * 4


@both_apis
def test_a_process_with_several_gpus_counts_among_them(node, api):
    command = [*client(api), "device:0", "device:1", "device:2"]
    assert node.without_and_with_shim(command, {}, ["--gpus", "1,0"])[1].split() == [
        node.gpus[position] for position in (1, 0, 0)
    ]


@both_apis
def test_a_rank_may_choose_any_gpu_of_its_job(node, api):
    command = [*client(api), f"uuid:{bus(node.gpus[2])}"]
    assert node.unchanged(command, worker(0, 2), ["--gpus", "1,2"]) == node.gpus[2]


@both_apis
def test_a_program_that_names_another_gpu_is_told_which_it_gets(node, api):
    result = node.bound([*client(api), f"uuid:{bus(node.gpus[0])}"], {}, ["--gpus", "1"])
    assert result.stdout.strip() == node.gpus[1] and "name that device in --gpus" in result.stderr


@both_apis
def test_rewriting_the_visible_list_does_not_lead_out_of_the_request(node, api):
    command = ["env", "CUDA_VISIBLE_DEVICES=3", *client(api), "device:0"]
    assert node.bound(command, {}, ["--gpus", "1"]).stdout.strip() == node.gpus[1]


def test_the_default_display_is_on_a_requested_gpu(node):
    command = [*client("egl"), "uuid-of:0", "default"]
    assert node.bound(command, {}, ["--gpus", "0,1"]).stdout.split()[-1] == node.gpus[0]


@pytest.mark.parametrize(
    ("api", "listed"),
    [("egl", (2, 3)), ("vulkan", (2, 3)), ("egl", (2, "1+broken")), ("vulkan", (2, "1+different"))],
)
def test_a_request_that_cannot_hold_stops_the_program(node, api, listed):
    node.lists(*listed)
    command = ["--gpus", "1", "--", *client(api), "device:0"]
    assert "--render off" in refusal(GPUBIND, *command, env=node.env)
    assert node.gpus[2] not in node.events("render")
    assert (
        node.bound(command[3:], {}, ["--gpus", "1", "--render", "off"]).stdout.strip()
        == (node.gpus[2])
    )


def test_a_window_stays_on_the_gpu_that_the_program_has_picked_for_it(node):
    command = [*client("vulkan"), "swapchain:0"]
    assert node.unchanged(command, {"DISPLAY": ":99"}, ["--gpus", "1"]) == node.listed[0]
