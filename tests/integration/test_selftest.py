"""`gpubind selftest`, on a simulated driver that is healthy or has a fault."""

import json
import shutil

import pytest
from harness.node import Node
from harness.paths import BUILD, GPUBIND, INSTALLED, SHIM
from harness.runs import PRELOAD, A, B, out, rank, run

FRAMEWORKS = {"torch", "jax", "cupy", "numba"}
# The simulated driver serves none of the frameworks, and has no EGL.
UNSERVED = FRAMEWORKS | {"rendering"}
FOR_TWO_GPUS = {"default-device", "steering", "lazy-peers", "deferred-peers"}


def selftest(env, *flags, status=0, launcher=GPUBIND):
    """The checks by name. Debian's Python has none of the frameworks."""
    env = {"PATH": "/usr/bin:/bin"} | env
    report = json.loads(out(launcher, "selftest", "--json", *flags, env=env, status=status))
    assert report["ok"] == (status == 0)
    return {check["name"]: check for check in report["checks"]}


def having(status, checks):
    return {name for name, check in checks.items() if check["status"] == status}


def test_a_healthy_node_passes_every_check(node):
    checks = selftest(node.env)
    assert having("skipped", checks) == UNSERVED
    assert having("ok", checks) >= FOR_TWO_GPUS | {"launch", "kernel", "folding", "following"}
    assert checks["following"]["detail"].endswith(f" to {A}")
    assert checks["torch"]["detail"].endswith("has no torch")


def test_with_one_gpu_the_checks_for_two_say_why_they_are_skipped(tmp_path):
    checks = selftest(Node(tmp_path, near=(B,)).env)
    assert having("skipped", checks) == UNSERVED | FOR_TWO_GPUS
    assert all("needs 2 GPUs" in checks[name]["detail"] for name in FOR_TWO_GPUS)


def test_with_no_gpu_nothing_is_called_ok(tmp_path):
    checks = selftest(Node(tmp_path, near=()).env | {"LD_LIBRARY_PATH": None})
    assert having("skipped", checks) >= FOR_TWO_GPUS | {"driver", "launch", "kernel"}


def test_the_users_job_and_options_change_no_result(node):
    job = rank(1, 2) | PRELOAD | {"GPUBIND_PEER": "off", "GPUBIND_VIEW": "own-first"}
    assert having("ok", selftest(node.env | job)) == having("ok", selftest(node.env))


def test_the_text_has_a_line_for_each_check_and_a_count(node):
    first, *lines, last = out(GPUBIND, "selftest", env=node.env | {"PATH": "/usr/bin"}).splitlines()
    assert first.startswith(out(GPUBIND, "--version")) and "glibc" in first
    assert [line.split()[1] for line in lines] == list(selftest(node.env))
    assert last == f"{len(lines) - 5} ok, 0 failed, 5 skipped"


@pytest.mark.parametrize(
    ("fault", "failing", "words"),
    [
        ("cuInit=803", {"driver"}, "803"),
        ("cuInit=crash", {"driver"}, "crash"),
        ("cuLaunchKernel=corrupt", {"kernel"}, "wrong"),
        ("cuLaunchKernel=700", {"kernel"}, "700"),
        ("cuLaunchKernel=hang", {"kernel"}, "no answer in 3 s"),
        ("cuMemcpyPeer=corrupt", {"lazy-peers", "deferred-peers"}, "wrong"),
    ],
)
def test_a_fault_fails_its_own_checks(node, fault, failing, words):
    limit = ["--timeout", 3] if "hang" in fault else []
    checks = selftest(node.env | {"SIM_FAULT": fault}, *limit, status=1)
    assert having("fail", checks) == failing
    assert all(words in checks[name]["detail"] for name in failing)


def test_gpus_with_no_link_skip_the_peer_checks(node):
    checks = selftest(node.env | {"SIM_NO_LINK": 0})
    assert having("skipped", checks) == UNSERVED | {"lazy-peers", "deferred-peers"}


def test_pcie_behind_a_translating_iommu_skips_the_peer_checks(node):
    node.write(f"sys/bus/pci/devices/{node.gpus[0]}/iommu_group/type", "DMA-FQ\n")
    assert having("skipped", selftest(node.env)) == UNSERVED | {"lazy-peers", "deferred-peers"}


def test_direct_copies_that_corrupt_data_fail_the_peer_checks(node):
    checks = selftest(node.env | {"SIM_DIRECT": "corrupt"}, status=1)
    assert having("fail", checks) == {"lazy-peers", "deferred-peers"}


def test_a_shim_that_does_nothing_fails_each_check_of_the_shim(node, tmp_path):
    tree = shutil.copytree(INSTALLED, tmp_path / "installed", symlinks=True)
    shutil.copy(BUILD / "tests/libempty.so", tree / SHIM.relative_to(INSTALLED))
    checks = selftest(node.env, status=1, launcher=tree / "bin/gpubind")
    assert having("fail", checks) >= FOR_TWO_GPUS | {"preload", "folding", "runtime-folding"}
    assert "following" in having("fail", checks)
    assert having("ok", checks) >= {"driver", "launch", "kernel"}


@pytest.mark.parametrize(
    ("with_shim", "words"),
    [
        ("", "same results"),
        ("results=2", "results is 2"),
        ("gpu=0000:00:00.0", "GPU of its arrays"),
        ("echo broken >&2; exit 1", "not with it: broken"),
    ],
)
def test_a_framework_must_give_the_same_results_on_the_planned_gpu(
    node, tmp_path, with_shim, words
):
    """The frameworks need a real GPU, so a script stands in for their Python."""
    python = tmp_path / "python3"
    python.write_text(
        "#!/bin/sh\nresults=1 gpu=$GPUBIND_PLACED_GPUS\n"
        f"case $LD_PRELOAD in *libgpubind*) {with_shim} ;; esac\n"
        'printf "%s\\n" "results: $results" "gpu: $gpu" "planned: $GPUBIND_PLACED_GPUS"\n'
    )
    python.chmod(0o755)
    checks = selftest(node.env | {"PATH": tmp_path}, status=int(bool(with_shim)))
    assert all(words in checks[name]["detail"] for name in FRAMEWORKS)


def test_a_launcher_that_was_copied_alone_says_what_is_missing(tmp_path):
    result = run(shutil.copy(GPUBIND, tmp_path), "selftest", status=125)
    assert "install the whole of gpubind" in result.stderr
