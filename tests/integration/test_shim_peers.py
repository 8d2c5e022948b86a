"""Lazy peer access, over the simulated driver."""

import itertools
import random

import pytest
from harness.node import Node
from harness.paths import CLIENT, FIXTURES, GPUBIND, SHIM
from harness.runs import A, B, out, run

SYNCHRONOUS = [
    "cuMemcpy",
    "cuMemcpyDtoD_v2",
    "cuMemcpyPeer",
    "cuMemcpy2D_v2",
    "cuMemcpy3D_v2",
    "cuMemcpy3DPeer",
]
ASYNCHRONOUS = [
    "cuMemcpyAsync",
    "cuMemcpyDtoDAsync_v2",
    "cuMemcpyPeerAsync",
    "cuMemcpy2DAsync_v2",
    "cuMemcpy3DAsync_v2",
    "cuMemcpy3DPeerAsync",
    "cuMemcpyBatchAsync",
    "cuMemcpyBatchAsync_v2",
    "cuMemcpy3DBatchAsync_v2",
]
COPIES = (
    SYNCHRONOUS
    + ASYNCHRONOUS
    + [c + "_ptds" for c in SYNCHRONOUS]
    + [c + "_ptsz" for c in ASYNCHRONOUS]
)


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path, (A, B) * 8)


def results(node, steps, peer="lazy", gpus=3, road="lookup", env=None):
    """What the steps return once `gpus` contexts are open. A `peer` of None leaves the shim out."""
    flags = ["--peer", peer] if peer else ["--no-shim"]
    opening = ["init", *(f"retain:{gpu}" for gpu in range(gpus))]
    return out(
        GPUBIND, *flags, "--", CLIENT, road, *opening, *steps, env=node.env | (env or {})
    ).split()[len(opening) :]


@pytest.mark.parametrize("copy", COPIES)
def test_the_first_copy_enables_just_its_pair(node, copy):
    steps = [f"copy:2:1:{copy}"] * 2
    assert results(node, steps, None) == ["ok"] * 2
    assert node.events("copy") == ["staged"] * 2
    for road in ("dlsym", "lookup", "linked"):
        assert results(node, steps, road=road) == ["ok"] * 2
        assert (node.events("copy"), sorted(node.events("ask"))) == (["direct"] * 2, ["1 2", "2 1"])


def test_off_and_no_link_leave_the_staged_path(node):
    assert (
        results(node, ["copy:0:1"], "off") + results(node, ["copy:0:1"], env={"SIM_NO_LINK": 1})
        == ["ok"] * 2
    )
    assert (node.events("copy"), node.events("ask")) == (["staged"] * 2, [])


def test_nothing_is_enabled_while_a_stream_is_captured(node):
    copy = "copy:0:1:cuMemcpyPeerAsync_ptsz"
    results(node, ["capture:1", copy, "capture:0", copy])
    assert node.events("copy") == ["staged", "direct"]


def test_with_defer_a_program_pays_only_for_the_pairs_that_it_uses(node):
    steps = [f"enable:{a}:{b}" for a, b in itertools.permutations(range(8), 2)] + ["copy:0:1"]
    for peer, enables in [(None, 56), ("lazy", 56), ("defer", 2)]:
        assert results(node, steps, peer, 8) == ["0"] * 56 + ["ok"]
        assert (len(node.events("enable")), node.events("copy")) == (enables, ["direct"])


def test_lazy_pairs_give_way_to_the_programs_own(node):
    steps = [f"copy:0:{peer}" for peer in range(1, 10)] + [
        f"enable:0:{peer}" for peer in range(15, 6, -1)
    ]
    assert results(node, steps, gpus=16) == ["ok"] * 9 + ["0"] * 8 + ["711"]
    assert node.events("copy") == ["direct"] * 8 + ["staged"]


@pytest.mark.parametrize("seed", range(5))
def test_on_16_gpus_the_program_cannot_tell_lazy_from_off(node, seed):
    choose = random.Random(seed)
    steps = []
    for _ in range(1500):
        a, b = choose.sample(range(16), 2)
        kinds = [
            f"copy:{a}:{b}:{choose.choice(COPIES)}",
            f"enable:{a}:{b}",
            f"disable:{a}:{b}",
            f"reset:{a} retain:{a}",
        ]
        steps += choose.choices(kinds, [40, 25, 33, 2])[0].split()
    expected = results(node, steps, None, 16)
    unaided = node.events("copy").count("direct")
    assert set(expected) == {"ok", "0", "704", "705", "711"}
    assert results(node, steps, "lazy", 16) == expected
    assert node.events("copy").count("direct") > unaided


@pytest.mark.parametrize(
    "renew", ["reset:1 retain:1", "release:1 retain:1", "create:1 copy:0:1 destroy:1 create:1"]
)
def test_a_context_that_has_ended_is_forgotten(node, renew):
    assert results(node, ["copy:0:1", *renew.split(), "copy:0:1", "disable:0:1"])[-2:] == [
        "ok",
        "705",
    ]
    assert set(node.events("copy")) == {"direct"}


def test_a_release_that_is_not_the_last_keeps_the_pair(node):
    assert results(node, ["enable:0:1", "retain:1", "release:1", "enable:0:1"])[-1] == "704"


def test_threads_that_race_get_the_right_bytes(node):
    assert results(node, ["race"], gpus=16) == ["ok"]


@pytest.mark.parametrize("order", [1, -1], ids=["shim-first", "shim-last"])
def test_a_tracer_beside_the_shim_still_sees_the_programs_calls(node, order):
    preload = ":".join(map(str, [SHIM, FIXTURES / "libtracer.so"][::order]))
    steps = ["init", "retain:0", "retain:1", "enable:0:1", "enable:0:1", "copy:0:1"]
    result = run(CLIENT, "linked", *steps, env=node.env | {"LD_PRELOAD": preload})
    assert result.stdout.split()[3:] == ["0", "704", "ok"] and "traced" in result.stderr
