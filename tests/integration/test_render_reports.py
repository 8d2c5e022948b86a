"""What `selftest` and `status` say of rendering."""

import contextlib
import json

import pytest
from harness.graphics import GraphicsNode, client
from harness.paths import GPUBIND
from harness.runs import out, started, worker


@pytest.fixture
def node(tmp_path):
    client("egl")
    return GraphicsNode(tmp_path / "node")


def rendering_check(env):
    env = env | {"PATH": "/usr/bin:/bin"}
    checks = json.loads(out(GPUBIND, "selftest", "--json", env=env, status=None))["checks"]
    (check,) = (check for check in checks if check["name"] == "rendering")
    return check["status"], check["detail"]


def test_selftest_renders_a_frame_on_a_gpu_that_is_not_device_0(node):
    status, detail = rendering_check(node.env)
    assert status == "ok" and detail.endswith("device 3")
    assert node.events("render") == [node.listed[3]] * 2


def test_selftest_fails_when_the_frame_is_drawn_elsewhere(node):
    status, detail = rendering_check(node.env | {"DRI_PRIME": "1"})
    assert status == "fail" and f"is {node.listed[0]}, but should be {node.listed[3]}" in detail


@pytest.mark.parametrize(
    ("entries", "why"), [(["software"], "lists none"), ([0, "1+broken"], "even without gpubind")]
)
def test_selftest_says_why_a_node_cannot_render(node, entries, why):
    node.lists(*entries)
    status, detail = rendering_check(node.env)
    assert status == "skipped" and why in detail


@pytest.mark.parametrize("api", ["egl", "vulkan"])
@pytest.mark.parametrize(("mode", "strays"), [("off", [0, 1, 3]), ("auto", [])])
def test_status_finds_the_ranks_that_render_on_anothers_gpu(node, api, mode, strays):
    with contextlib.ExitStack() as stack:
        ranks = []
        for number in range(4):
            env = node.env | worker(number, 4) | {"STAY": 1}
            command = [GPUBIND, "--render", mode, "--", *client(api), "device:0"]
            ranks.append(stack.enter_context(started(*command, env=env)))
            assert ranks[-1].stdout.readline().startswith("0000:")
        pids = [process.pid for process in ranks]
        report = json.loads(out(GPUBIND, "status", "--json", *pids, env=node.env, status=None))
    assert strays == sorted(
        pids.index(process["pid"])
        for process in report["processes"]
        if any(finding["kind"] == "stray-rendering" for finding in process["findings"])
    )
