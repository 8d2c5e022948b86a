"""The shim and the library are safe across `fork` in a program that has threads."""

import pytest
from harness.paths import FIXTURES, GPUBIND, INSTALLED
from harness.runs import PRELOAD, out, worker

STRESS = FIXTURES / "fork_stress"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("scene", ["lookups", "late-rank", "contexts"])
def test_no_child_hangs_on_a_lock_of_the_shim(node, scene, seed):
    assert out(STRESS, scene, seed, env=node.env | PRELOAD | {"SIM_LOG": None}) == "0"


@pytest.mark.parametrize("seed", range(3))
def test_nor_does_the_child_of_a_rank(node, seed):
    env = node.env | worker(1, 2) | {"SIM_LOG": None}
    assert out(GPUBIND, "--", STRESS, "contexts", seed, env=env) == "0"


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("scene", ["plan", "bind", "malloc"])
def test_no_child_hangs_on_a_lock_of_the_library(node, scene, seed):
    assert out(STRESS, scene, seed, INSTALLED / "lib/libgpubind-api.so", env=node.env) == "0"


def test_nor_does_one_that_writes_a_log(node):
    env = node.env | PRELOAD | {"SIM_LOG": None, "GPUBIND_LOG": node.root / "log"}
    assert out(STRESS, "contexts", 0, env=env) == "0"
    assert '"exit"' in (node.root / "log").read_text()
