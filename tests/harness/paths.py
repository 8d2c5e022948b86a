"""The programs under test, and the optional tools that `tests/setup` installs."""

import os
import shutil
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TEST_BUILD", SOURCE / "build")).resolve()
TOOLS = BUILD / "tools"
INSTALLED = BUILD / "installed"  # as `meson install` lays it out; tests/run makes it
GPUBIND = INSTALLED / "bin/gpubind"
SHIM = INSTALLED / "lib/libgpubind.so"
FIXTURES = BUILD / "tests/fixtures"
SIMULATED = FIXTURES / "driver"
PROBE = FIXTURES / "probe"
CLIENT = FIXTURES / "client"
RUNTIME_USER = FIXTURES / "runtime_user"
PHYSICS = FIXTURES / "libtaichi_like.so"
RESTRICT = FIXTURES / "restrict"
SCRIPTS = SOURCE / "tests/fixtures/scripts"
EXPECTED_PLACEMENTS = SOURCE / "tests/expected_placements"
TOPOLOGIES = Path(os.environ.get("TEST_TOPOLOGIES", SOURCE.parent / "shared/topologies"))


def program(name):
    """The program's path; the test is skipped without it."""
    path = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin:/sbin")
    return path or pytest.skip(f"{name} is not installed")


def tool(relative):
    """A file from conda-forge or from Debian's kernel package; the test is skipped without it."""
    path = TOOLS / relative
    return path if path.exists() else pytest.skip(f"{relative} is not installed")


def need_root():
    if os.geteuid() != 0:
        pytest.skip("only root can set this up")
