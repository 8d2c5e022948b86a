"""Lazy peer access, over the simulated driver."""

import itertools
import random

import pytest
from harness.node import Node
from harness.paths import CLIENT, FIXTURES, GPUBIND, SCRIPTS, SHIM, tool
from harness.runs import A, B, out, run

SYNCHRONOUS = [
    "cuMemcpy",
    "cuMemcpyDtoD_v2",
    "cuMemcpyPeer",
    "cuMemcpy2D_v2",
    "cuMemcpy2DUnaligned_v2",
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
    "cuMemcpy3DBatchAsync",
    "cuMemcpy3DBatchAsync_v2",
    "cuMemcpyWithAttributesAsync",
    "cuMemcpy3DWithAttributesAsync",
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


def results(node, steps, peer="auto", gpus=3, road="lookup", env=None):
    """What the steps return once `gpus` contexts are open. A `peer` of None leaves the shim out."""
    flags = ["--peer", peer] if peer else ["--no-shim"]
    opening = ["init", *(f"retain:{gpu}" for gpu in range(gpus))]
    return out(
        GPUBIND, *flags, "--", CLIENT, road, *opening, *steps, env=node.env | (env or {})
    ).split()[len(opening) :]


@pytest.mark.parametrize("copy", COPIES)
def test_a_pair_is_enabled_once_a_mebibyte_has_crossed_it_in_that_direction(node, copy):
    steps = ["bytes:400000", *[f"copy:2:1:{copy}"] * 4]
    assert results(node, steps, None)[1:] == ["ok"] * 4
    assert node.events("copy") == ["staged"] * 4
    for road in ("dlsym", "lookup", "linked"):
        assert results(node, steps, road=road)[1:] == ["ok"] * 4
        assert node.events("copy") == ["staged"] * 2 + ["direct"] * 2
        assert node.events("ask") == ["2 1"]


def test_small_copies_enable_nothing_and_cost_no_test_copy(node):
    steps = ["bytes:4", *["copy:0:1", "copy:1:0"] * 50, "bytes:600000", "copy:0:2", "copy:2:0"]
    assert set(results(node, steps)) == {"0", "ok"}
    assert (node.events("ask"), node.events("urgent-copy")) == ([], [])


@pytest.mark.parametrize("peer", ["auto", "lazy"])
def test_a_pair_that_the_program_enables_is_left_to_it(node, peer):
    """torch enables the direction that it needs before its first copy."""
    assert results(node, ["enable:0:1", "copy:0:1", "copy:1:0"], peer) == ["0", "ok", "ok"]
    assert (node.events("ask"), node.events("urgent-copy")) == (["0 1"], [])


VIRTUAL = {
    "x86": {"proc/cpuinfo": "processor\t: 0\nflags\t\t: fpu hypervisor sse2\n"},
    "arm": {"proc/cpuinfo": "Features\t: fp\n", "sys/class/dmi/id/sys_vendor": "QEMU\n"},
    "unknown": {"proc/cpuinfo": ""},
}


@pytest.mark.parametrize("machine", VIRTUAL)
def test_over_pcie_in_a_virtual_machine_nothing_is_tried_unless_the_user_asks(node, machine):
    for name, text in VIRTUAL[machine].items():
        node.write(name, text)
    assert warnings(node, ["copy:0:1"] * 2, {"SIM_DIRECT": "hang"}) == []
    assert results(node, ["copy:0:1"], "defer") == ["ok"]
    assert (node.events("copy"), node.events("ask")) == (["staged"] * 3, [])
    results(node, ["copy:0:1"], "lazy")
    results(node, ["copy:0:1"], env={"SIM_NVLINK": 1})
    assert node.events("copy") == ["direct"] * 2


def test_an_arm_server_is_not_taken_for_a_virtual_machine(node):
    node.write("proc/cpuinfo", "Features\t: fp\n")
    node.write("sys/class/dmi/id/sys_vendor", "Supermicro\n")
    results(node, ["copy:0:1"])
    assert node.events("copy") == ["direct"]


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
    "renew",
    [
        "reset:1 retain:1",
        "release:1 retain:1",
        "create:1 copy:0:1 destroy:1 create:1",
        "create:1 copy:0:1 detach:1 create:1",
        "green:1 copy:0:1 end-green green:1",
        "green:1 release:1 end-green retain:1",
    ],
)
def test_a_context_that_has_ended_is_forgotten(node, renew):
    assert results(node, ["copy:0:1", *renew.split(), "copy:0:1", "disable:0:1"])[-2:] == [
        "ok",
        "705",
    ]
    assert set(node.events("copy")) == {"direct"}


def test_a_release_that_is_not_the_last_keeps_the_pair(node):
    assert results(node, ["enable:0:1", "retain:1", "release:1", "enable:0:1"])[-1] == "704"


def test_a_detach_that_is_not_the_last_keeps_the_pair(node):
    steps = ["create:1", "attach:1", "copy:0:1", "detach:1", "enable:0:1", "enable:0:1"]
    assert results(node, steps)[-2:] == ["0", "704"]


@pytest.mark.slow
def test_pycuda_can_make_enable_and_detach_contexts_twice(node):
    run(GPUBIND, "--", tool("programs/bin/python"), SCRIPTS / "pycuda_detach.py", env=node.env)
    assert node.events("enable") == ["1 0"] * 2


def test_threads_that_make_enable_and_end_contexts_get_no_error(node):
    assert results(node, ["churn"], env={"SIM_LOG": None, "SIM_USERS": None}) == ["0"]


def test_an_address_that_has_moved_to_another_gpu_gets_its_new_pair(node):
    results(node, [f"copy:0:{peer}:cuMemcpyAsync" for peer in (1, 2)] * 2)
    assert node.events("copy") == ["direct"] * 4


def warnings(node, steps, env):
    opening = ["init", "retain:0", "retain:1", "retain:2"]
    result = run(GPUBIND, "--", CLIENT, "lookup", *opening, *steps, env=node.env | env)
    assert result.stdout.split()[len(opening) :] == ["ok" if "copy" in s else "0" for s in steps]
    return result.stderr.splitlines()


@pytest.mark.parametrize(
    ("trouble", "words"),
    [("corrupt", "wrong bytes"), ("corrupt-downward", "wrong bytes"), ("hang", "did not finish")],
)
def test_a_pair_that_fails_its_test_copy_stays_staged_with_one_warning(node, trouble, words):
    more = [] if trouble == "hang" else ["copy:1:2", "reset:1", "retain:1"]
    steps = ["copy:0:1", "copy:1:0:cuMemcpyAsync", *more, "copy:0:1"]
    (warning,) = warnings(node, steps, {"SIM_DIRECT": trouble})
    assert words in warning and "IOMMU" in warning and "ACS" in warning
    assert set(node.events("copy")) == {"staged"}


@pytest.mark.parametrize("peer", ["lazy", "defer"])
@pytest.mark.parametrize(
    "steps",
    [
        "enable:0:1 disable:0:1",
        "enable:0:1 enable:1:0 copy:0:1 disable:0:1 disable:1:0",
        "enable:0:1 copy:0:1 disable:0:1",
        "copy:0:1 disable:1:0",
    ],
)
def test_a_pair_that_the_program_has_disabled_stays_staged(node, steps, peer):
    results(node, [*steps.split(), "copy:0:1", "copy:1:0", "copy:0:2"], peer)
    assert node.events("copy")[-3:] == ["staged", "staged", "direct"]


def test_a_program_that_enables_a_pair_which_has_failed_is_told_of_its_bytes(node):
    staged, own = warnings(node, ["copy:0:1", "enable:0:1"], {"SIM_DIRECT": "corrupt"})
    assert "through the host" in staged
    assert "its own bytes may be wrong" in own and "through the host" not in own


def test_each_direction_is_proved_once_with_no_call_that_waits_for_a_device(node):
    steps = ["copy:0:1", "copy:1:0", "reset:1", "retain:1", "copy:0:1"]

    def waiting_calls(peer):
        results(node, steps, peer, env={"SIM_TRACE": 1})
        return [name for name in node.events("call") if "Synchronize" in name or "Free" in name]

    assert waiting_calls(None) == waiting_calls("lazy") != []
    assert node.events("urgent-copy") == ["direct"] * 4


def test_a_proof_does_not_break_a_capture_on_another_stream(node):
    def unsafe_calls(peer):
        results(node, ["capture:1", "copy:0:1:cuMemcpyPeerAsync"], peer, env={"SIM_TRACE": 1})
        return node.events("unsafe")

    assert unsafe_calls(None) == unsafe_calls("lazy") != []
    assert node.events("copy") == ["staged", "direct"]


def test_a_pair_that_cannot_be_proved_now_stays_staged_until_it_can(node):
    assert warnings(node, ["copy:0:1"] * 5, {"SIM_BUSY": 2}) == []
    assert node.events("copy") == ["staged"] * 3 + ["direct"] * 2
    assert warnings(node, ["copy:0:1"] * 2, {"SIM_FAULT": "cuMemHostAlloc=2"}) == []
    assert node.events("copy") == ["staged"] * 2


@pytest.mark.parametrize(
    ("mode", "nvlink", "path"),
    [
        ("DMA", 0, "staged"),
        ("DMA-FQ", 0, "staged"),
        (None, 0, "staged"),
        ("identity", 0, "direct"),
        ("DMA", 1, "direct"),
    ],
)
def test_pcie_behind_a_translating_iommu_is_not_even_tried(node, mode, nvlink, path):
    group = f"sys/bus/pci/devices/{node.gpus[1]}/iommu_group"
    node.write(f"{group}/type" if mode else f"{group}/reserved_regions", f"{mode}\n")
    assert warnings(node, ["copy:0:1"], {"SIM_NVLINK": nvlink}) == []
    assert (node.events("copy"), bool(node.events("ask"))) == ([path], path == "direct")
    assert results(node, ["enable:0:1", "copy:0:1"], "defer") == ["0", "ok"]
    assert node.events("copy") == ["direct"]


def test_threads_that_race_get_the_right_bytes(node):
    assert results(node, ["race"], gpus=16) == ["ok"]


@pytest.mark.parametrize("order", [1, -1], ids=["shim-first", "shim-last"])
def test_a_tracer_beside_the_shim_still_sees_the_programs_calls(node, order):
    preload = ":".join(map(str, [SHIM, FIXTURES / "libtracer.so"][::order]))
    steps = ["init", "retain:0", "retain:1", "enable:0:1", "enable:0:1", "copy:0:1"]
    result = run(CLIENT, "linked", *steps, env=node.env | {"LD_PRELOAD": preload})
    assert result.stdout.split()[3:] == ["0", "704", "ok"] and "traced" in result.stderr
