"""Whole jobs, made from a seed: a real launcher, wrappers, a program and a way to use gpubind.

This file only describes a job and writes its command line. host_jobs.py runs it on this machine,
guest_jobs.py runs it in the guest, and outcomes.py judges what it printed.
"""

from __future__ import annotations

import random
from dataclasses import dataclass
from pathlib import Path

RANK = (
    "${JOB_RANK:-${LOCAL_RANK:-${OMPI_COMM_WORLD_LOCAL_RANK:-"
    "${MPI_LOCALRANKID:-${SLURM_LOCALID:-0}}}}}"
)
NEEDED = "PATH=$PATH LD_LIBRARY_PATH=$LD_LIBRARY_PATH SIM_GPUS=$SIM_GPUS SIM_NODES=$SIM_NODES"

# `own-list` is a site's wrapper, which gives each rank one GPU, in reverse order.
SCRIPT_TEXTS = {
    "shell": '#!/bin/sh\n"$@"\nexit $?\n',
    "perl": "#!/usr/bin/perl\nexec @ARGV;\n",
    "own-preload": '#!/bin/sh\nexport LD_PRELOAD=libm.so.6\nexec "$@"\n',
    "own-list": f"#!/bin/sh\npick() {{ shift $(($# - 1 - {RANK} % $#)); gpu=$1; }}\n"
    "IFS=,\npick ${CUDA_VISIBLE_DEVICES:-$JOB_GPUS}\n"
    'export CUDA_VISIBLE_DEVICES=$gpu\nexec "$@"\n',
    "env-i": f"#!/bin/sh\nexec env -i {NEEDED} OMP_WAIT_POLICY=passive JOB_GPUS=$JOB_GPUS "
    f'JOB_RANK={RANK} "$@"\n',
    "launcher": f"#!/bin/sh\nexport JOB_RANK={RANK}\nunset PMI_FD PMI_PORT\n"
    'mpirun.mpich -launcher fork -n 1 "$@" </dev/null\nexit 0\n',
}
IN_ALLOCATION = ["salloc", "-Q", "-N1", "-n2", "--gres=gpu:4"]  # a step may overcommit it

# In the way `site`, the user has not asked for gpubind: a plugin or the site's preload brings it.
WAYS = ["behind", "front", "preload", "site"]


@dataclass(frozen=True)
class Shape:
    """What a job asks of its node. The host and the guest each have their own shapes."""

    launcher: str  # none, hydra, open-mpi-4, srun or torchrun
    size: int  # the number of ranks, or with no launcher, of workers
    cpus: int  # how many CPUs the job has
    gpus: int  # how many GPUs each rank sees
    visible: tuple | None = None  # the visible list, if the user sets one
    flags: tuple = ()  # further options of the launcher
    node: tuple | str = ()  # which node it runs on, or which allocation


@dataclass(frozen=True)
class Files:
    """Where a job finds its programs."""

    installed: Path
    fixtures: Path
    script: Path
    python: str
    scratch: Path  # it holds the wrappers, and the file that `srun --multi-prog` reads


@dataclass(frozen=True)
class Job:
    shape: Shape
    program: str = "native"  # or python, or spawn or fork, which start workers in that way
    choice: str = "mod"  # picker.cpp explains this and `care`
    care: str = "trusts"
    openmp: str | None = None  # free or pinned
    threads: int | None = None  # OMP_NUM_THREADS
    loader: bool = False
    master: str | None = None  # rank 0 runs this other program, and opens no GPU
    wrappers: tuple = ()
    way: str = "behind"

    @classmethod
    def from_seed(cls, seed, draw_shape, wrappers, python_share):
        chance = random.Random(seed)
        shape = draw_shape(chance)
        if shape.launcher == "none" and shape.size > 1:
            program = chance.choice(["spawn", "spawn", "fork"])
        else:
            program = "python" if chance.random() < python_share else "native"

        # Most programs can run on the GPUs that they are given. A few fail even without gpubind.
        has_enough = shape.size <= shape.gpus or chance.random() < 0.1
        choices = ["none", "zero", "mod", "mod", "mod", *["rank"] * 2 * has_enough]
        choices += ["list"] * (shape.gpus > 1)
        cares = ["trusts"] * 4 + ["checks"] + ["counts"] * has_enough

        # A wrapper that sets the list leaves one GPU, and one that clears the environment would
        # take the user's list away.
        unfit = {"own-list", "env-i"} if shape.gpus == 0 else set()
        unfit |= {"env-i"} if shape.visible else set()
        chosen = chance.sample(sorted(set(wrappers) - unfit), chance.choice([0, 0, 0, 1, 1, 2]))
        if shape.gpus and "own-list" not in chosen and chance.random() < 0.1:
            chosen.append("own-list")
        if "own-list" in chosen:
            choices, cares = ["none", "zero", "mod"], ["trusts", "checks"]

        openmp = chance.choice([None, "free", "free", "pinned", "pinned"])
        counts = [None, None, 1, max(1, shape.cpus // shape.size)]
        can_mix = shape.launcher in ("srun", "hydra", "open-mpi-4") and shape.size > 1
        return cls(
            shape,
            program,
            chance.choice(choices) if shape.gpus else "cpu",
            chance.choice(cares),
            openmp,
            chance.choice(counts) if openmp else None,
            program != "native" and chance.random() < 0.7,
            chance.choice([*[None] * 12, "picker_static", "picker"]) if can_mix else None,
            tuple(chosen),
            chance.choice(WAYS),
        )

    @property
    def hides_shim(self):
        return bool({"own-preload", "env-i", "bubblewrap"} & set(self.wrappers))

    @property
    def is_ordinary(self):
        """Whether several ranks run one program, with no wrapper, and pick GPUs by their rank."""
        is_simple = not self.master and not self.wrappers and self.choice in ("rank", "mod")
        return is_simple and self.shape.size > 1

    @property
    def variables(self):
        found = {"OMP_WAIT_POLICY": "passive"}
        if self.shape.visible is not None:
            found["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, self.shape.visible))
        if "own-list" in self.wrappers:
            found["JOB_GPUS"] = ",".join(map(str, range(self.shape.gpus)))
        if self.openmp == "pinned":
            found |= {"OMP_PLACES": "cores", "OMP_PROC_BIND": "close"}
        if self.threads:
            found["OMP_NUM_THREADS"] = self.threads
        return found

    def programs(self, files):
        """How many ranks run each program, and its words."""
        size, arguments = self.shape.size, [self.choice, self.care, self.shape.size]
        if self.program == "native":
            words = [files.fixtures / ("picker_openmp" if self.openmp else "picker"), *arguments]
        else:
            words = [files.python, "-S", files.script, *arguments]
            words += ["openmp"] * bool(self.openmp) + ["loader"] * self.loader
            words += [self.program] * (self.program != "python")
        for name in reversed(self.wrappers):
            container = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", files.installed]
            words = [*(container if name == "bubblewrap" else [files.scratch / name]), *words]
        if self.master:
            return [(1, [files.fixtures / self.master, "cpu", "trusts", size]), (size - 1, words)]
        return [(size, words)]

    def command(self, files, launcher, options=None):
        """The job's words, and the text that they expect in the file `programs`.

        `launcher` has the launcher's words, up to the number of ranks. `options` are gpubind's,
        and without any the job runs without gpubind.
        """
        way = self.way if options else None
        flags = [f"--{name}={value}" for name, value in (options or {}).items()]
        gpubind = [files.installed / "bin/gpubind", *flags, "--"]
        parts = [(n, gpubind * (way == "behind") + words) for n, words in self.programs(files)]
        words, table = [*launcher, *self.shape.flags], ""
        if self.shape.launcher == "none":
            words += parts[0][1]
        elif self.shape.launcher == "torchrun":
            words += [f"--nproc-per-node={self.shape.size}", "--no-python", *parts[0][1]]
        elif self.shape.launcher == "srun" and self.master:
            words += ["-n", self.shape.size, "--multi-prog", files.scratch / "programs"]
            for ranks, (_, program) in zip(["0", "*"], parts):
                table += " ".join(map(str, [ranks, *program])) + "\n"
        else:
            words += [word for n, program in parts for word in [":", "-n", n, *program]][1:]

        variables = self.variables
        if way in ("preload", "site"):
            variables["LD_PRELOAD"] = files.installed / "lib/libgpubind.so"
            for name, value in options.items():
                name = "site_mode" if (way, name) == ("site", "mode") else name
                variables[f"GPUBIND_{name.upper()}"] = value
        settings = [f"{name}={value}" for name, value in variables.items()]
        return [
            str(word) for word in ["env", *settings, *gpubind * (way == "front"), *words]
        ], table
