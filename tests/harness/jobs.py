"""Whole jobs, made from a seed: a real launcher, wrappers, a program and a way to use gpubind."""

import random
import shutil
import sys
from dataclasses import dataclass

from .launchers import WAYS, find_mpirun, in_way
from .node import Node
from .paths import FIXTURES, INSTALLED, SCRIPTS, program
from .runs import A, B, numbers, run

RANK = (
    "${JOB_RANK:-${LOCAL_RANK:-${OMPI_COMM_WORLD_LOCAL_RANK:-${MPI_LOCALRANKID:-$SLURM_LOCALID}}}}"
)
NEEDED = "PATH=$PATH LD_LIBRARY_PATH=$LD_LIBRARY_PATH SIM_GPUS=$SIM_GPUS"

SCRIPT_TEXTS = {
    "shell": '#!/bin/sh\n"$@"\nexit $?',
    "perl": "#!/usr/bin/perl\nexec @ARGV;",
    "own-preload": '#!/bin/sh\nexport LD_PRELOAD=libm.so.6\nexec "$@"',
    "own-list": "#!/bin/bash\nall=(${CUDA_VISIBLE_DEVICES//,/ })\n"
    "[ $all ] || all=($(seq 0 $((JOB_GPUS - 1))))\n"
    f'export CUDA_VISIBLE_DEVICES=${{all[-1 - {RANK} % ${{#all[@]}}]}}\nexec "$@"',
    "env-i": f'#!/bin/sh\nexec env -i {NEEDED} JOB_GPUS=$JOB_GPUS JOB_RANK={RANK} "$@"',
    "launcher": f"#!/bin/sh\nexport JOB_RANK={RANK}\nunset PMI_FD PMI_PORT\n"
    'mpirun.mpich -launcher fork -n 1 "$@" </dev/null\nexit 0',
}
IN_ALLOCATION = ["salloc", "-Q", "-N1", "-n2", "--gres=gpu:4"]  # a step may overcommit it
WRAPPERS = [*SCRIPT_TEXTS, "bubblewrap"]
LAUNCHERS = {"hydra": 50, "open-mpi-4": 24, "srun": 24, "torchrun": 2}


@dataclass(frozen=True)
class Outcome:
    gpu: str | None  # None: the rank has failed
    cpus: frozenset = frozenset()


@dataclass
class Job:
    launcher: str
    wrappers: list
    python: bool
    choice: str
    care: str
    near: tuple
    size: int
    way: str

    @classmethod
    def from_seed(cls, seed):
        chance = random.Random(seed)
        (launcher,) = chance.choices(list(LAUNCHERS), LAUNCHERS.values())
        near = (
            (B, B, A, A) if launcher == "srun" else chance.choice([(B, A), (B, B, A, A), (A, B, A)])
        )
        return cls(
            launcher,
            chance.sample(WRAPPERS, chance.randint(0, 2)),
            chance.random() < 0.5,
            chance.choice(["none", "zero", "rank", "mod", "list"]),
            chance.choice(["trusts", "trusts", "counts", "checks"]),
            near,
            chance.choice([chance.randint(1, len(near) - 1), len(near), len(near) + 1]),
            chance.choice(WAYS),
        )

    @property
    def hides_shim(self):
        return bool({"own-preload", "env-i", "bubblewrap"} & set(self.wrappers))


class Runner:
    def __init__(self, job, schedulers, directory):
        self.job = job
        self.node = Node(directory, job.near)
        self.start, self.env = self.launcher(schedulers)
        self.env = self.env | self.node.env | {"JOB_GPUS": len(job.near), "SIM_LOG": None}

    def launcher(self, schedulers):
        name, size = self.job.launcher, self.job.size
        if name == "srun":
            return [*IN_ALLOCATION, "srun", "-O", f"-n{size}"], schedulers.variables("slurm")
        if name == "torchrun":
            torchrun, env = schedulers.two_ranks(name)
            return [torchrun[0], "--standalone", f"--nproc-per-node={size}", "--no-python"], env
        return [
            find_mpirun(name),
            *(["--oversubscribe"] if name != "hydra" else []),
            "-n",
            size,
        ], {}

    def wrapper(self, name):
        if name == "bubblewrap":
            return [program("bwrap"), "--dev-bind", "/", "/", "--tmpfs", INSTALLED]
        script = self.node.write(f"{name}.sh", SCRIPT_TEXTS[name] + "\n")
        script.chmod(0o755)
        return [script]

    def run(self, options=None):
        """Each rank's outcome, and what gpubind said. With no options, the job runs without it."""
        job, folder = self.job, self.node.root / "results"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        picker = (
            [sys.executable, "-S", SCRIPTS / "picker.py"] if job.python else [FIXTURES / "picker"]
        )
        command = [word for name in job.wrappers for word in self.wrapper(name)]
        command += [*picker, folder, job.choice, job.care, job.size]
        line = (
            [*self.start, *command]
            if options is None
            else in_way(job.way, self.start, command, options)
        )
        said = run(*line, env=self.env).stderr
        found = [(folder / f"{rank}").read_text().lower().split() for rank in range(job.size)]
        outcomes = [
            Outcome(w[1], frozenset(numbers(w[2]))) if w[0] == "ok" else Outcome(None)
            for w in found
        ]
        return outcomes, said
