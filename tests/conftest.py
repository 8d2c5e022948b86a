"""Fixtures for every test, and the closing count."""

import os
import re
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from harness import runs
from harness.launchers import Schedulers, find_mpirun
from harness.leases import listed
from harness.node import Node
from harness.outcomes import Tally
from harness.recipes import expected_skips


@pytest.fixture(autouse=True)
def two_cpus(tmp_path, monkeypatch):
    """Keeps a test to CPUs A and B, and to a cache of its own."""
    if runs.A == runs.B:
        pytest.skip("the tests need two CPUs")
    monkeypatch.setitem(runs.BASE, "GPUBIND_CACHE", str(tmp_path))
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {runs.A, runs.B})
    yield
    os.sched_setaffinity(0, before)


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path / "node")


@pytest.fixture
def four(tmp_path):
    return Node(tmp_path, (runs.B, runs.B, runs.A, runs.A))


@pytest.fixture
def hydra():
    """The start of a command that runs two ranks under MPICH's mpirun."""
    return [find_mpirun("hydra"), "-n", 2]


@pytest.fixture
def no_lease_is_left(node):
    """Checks after the test that every lease has ended, on whichever made-up node it was taken."""
    yield
    runs.wait_until(lambda: listed(node) == ([], []))


@pytest.fixture(scope="module")
def tally():
    """Counts how a module's generated jobs came out, and prints the counts at its end."""
    counts = Tally()
    yield counts
    print(f"\n{counts}")


@pytest.fixture(scope="module")
def schedulers(tmp_path_factory):
    running = Schedulers(tmp_path_factory)
    with running.stack:
        yield running


@pytest.fixture
def public_path():
    """A directory that other users can reach."""
    path = Path(tempfile.mkdtemp(prefix="gpubind-test-"))
    path.chmod(0o755)
    yield path
    shutil.rmtree(path)


def pytest_itemcollected(item):
    """Many tests run under each job launcher. Those that Debian does not have are left to --all."""
    if re.search("torchrun|open-mpi-5|flux", item.nodeid) and "test_unit" not in item.nodeid:
        item.add_marker(pytest.mark.slow)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    """Under TEST_STRICT_SKIPS, a skip fails unless the manual gives its reason."""
    report = (yield).get_result()
    if report.skipped and os.environ.get("TEST_STRICT_SKIPS"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if not reason.startswith(expected_skips()):
            report.outcome, report.longrepr = "failed", f"an unexpected skip: {reason}"


def pytest_configure():
    """A shell's background job ignores Ctrl-C, and so would every program that a test starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)


def pytest_unconfigure(config):
    stats = config.pluginmanager.get_plugin("terminalreporter").stats
    passed, failed, errors, skipped = (
        len(stats.get(kind, [])) for kind in ("passed", "failed", "error", "skipped")
    )
    print(
        f"{passed} passed, {failed + errors} failed" + (f", {skipped} skipped" if skipped else "")
    )
