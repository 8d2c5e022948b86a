"""A real Flux on this machine: two nodes, each of two CPUs and four made-up GPUs."""

import contextlib
import os
import shutil

import pytest

from .paths import TOOLS
from .runs import BASE, out, started


def find_flux():
    found = shutil.which("flux", path=f"{TOOLS}/flux/bin:{os.environ['PATH']}")
    return found or pytest.skip("flux-core is neither on the PATH nor in build/tools/flux")


@contextlib.contextmanager
def instance(root):
    """Yields the variables that reach it."""
    flux = find_flux()
    env = {"PATH": f"{os.path.dirname(flux)}:{BASE['PATH']}"}
    resources = ["-r0-1", "-c0-1", "-g0-3", "-H", "localhost,localhost"]
    (root / "R").write_text(out(flux, "R", "encode", *resources))
    (root / "flux.toml").write_text(f'[resource]\npath = "{root}/R"\nnoverify = true\n')
    start = [flux, "start", "--test-size=2", f"--config-path={root}/flux.toml"]
    with started(*start, "sh", "-c", "echo $FLUX_URI; exec cat", env=env) as broker:
        uri = broker.stdout.readline().strip()
        assert uri, broker.stderr.read()
        yield env | {"FLUX_URI": uri}
        broker.communicate(timeout=60)
