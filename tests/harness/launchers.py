"""The real job launchers, each as the words that start two ranks on one node."""

import contextlib

import pytest

from . import flux, slurm
from .paths import GPUBIND, SHIM, program, tool
from .runs import A, B, need_private_network

NAMES = ["open-mpi-4", "open-mpi-5", "hydra", "srun", "flux", "torchrun"]


def find_mpirun(kind):
    need_private_network()
    if kind == "hydra":
        return program("mpirun.mpich")
    return tool("open-mpi-5/bin/mpirun") if kind == "open-mpi-5" else program("mpirun.openmpi")


class Schedulers:
    """Starts each scheduler when a test first needs it. Both take CPUs 0 and 1 for a node."""

    def __init__(self, directories):
        self.directories = directories
        self.stack = contextlib.ExitStack()
        self.running = {}

    def variables(self, name):
        if (A, B) != (0, 1):
            pytest.skip("the schedulers' nodes are made of CPUs 0 and 1")
        if name not in self.running:
            start = slurm.cluster if name == "slurm" else flux.instance
            self.running[name] = self.stack.enter_context(start(self.directories.mktemp(name)))
        return self.running[name]

    def two_ranks(self, name):
        """The command, and the variables that it needs."""
        if name == "srun":
            return ["srun", "-N1", "-n2", "--gres=gpu:4"], self.variables("slurm")
        if name == "flux":
            return ["flux", "run", "-N1", "-n2", "-g2"], self.variables("flux")
        if name == "torchrun":
            need_private_network()
            torchrun = tool("python/bin/torchrun")
            return [torchrun, "--standalone", "--nproc-per-node=2", "--no-python"], {}
        return [find_mpirun(name), "-n", 2], {}


WAYS = ["behind", "front", "preload"]


def in_way(way, launcher, command, options=None, outer=()):
    """One job in one of the three ways to use gpubind. `outer` is a wrapper of the launcher."""
    options = options or {}
    flags = [f"--{name}={value}" for name, value in options.items()]
    if way == "behind":
        return [*outer, *launcher, GPUBIND, *flags, "--", *command]
    if way == "front":
        return [GPUBIND, *flags, "--", *outer, *launcher, *command]
    variables = [f"GPUBIND_{name.upper().replace('-', '_')}={v}" for name, v in options.items()]
    return ["env", f"LD_PRELOAD={SHIM}", *variables, *outer, *launcher, *command]
