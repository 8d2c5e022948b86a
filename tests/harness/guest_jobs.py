"""Runs generated jobs in the guest, which has 16 CPUs in four domains, and eight GPUs.

Booting takes long, so the host writes one script for all the jobs, and judges the output later.
"""

import functools
import os
import shlex
import tempfile
from dataclasses import replace
from pathlib import Path

from .first_rule import Core, Machine
from .guest import NODE_OF_GPU, boot
from .jobs import SCRIPT_TEXTS, Files, Job, Shape
from .outcomes import RUNS, Trial
from .paths import program
from .runs import numbers

FIRST_SEED = int(os.environ.get("TEST_GUEST_FIRST_JOB", 0))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("TEST_GUEST_JOBS", 10)))

GPUS = [f"0000:{0x11 + 16 * (gpu // 2) + gpu % 2:02x}:00.0" for gpu in range(8)]
MACHINE = Machine(
    [Core({cpu, cpu + 1}, cpu // 4, cpu // 4) for cpu in range(0, 16, 2)],
    {gpu: set(range(4 * node, 4 * node + 4)) for gpu, node in zip(GPUS, NODE_OF_GPU)},
)
FILES = Files(Path("/"), Path("/bin"), Path("/bin/picker.py"), "python3", Path("/generated"))

LAUNCHERS = {"srun": 50, "hydra": 20, "open-mpi-4": 20, "none": 10}
WORDS = {"srun": ["srun"], "hydra": ["mpirun.mpich"], "open-mpi-4": ["mpirun.openmpi"], "none": []}
WRAPPERS = ["shell", "own-preload", "own-list", "env-i"]

# Each allocation as its numbers of CPUs and GPUs. Slurm pays no heed to which CPUs are next to the
# GPUs that it grants, so those that have a part of the node are lopsided.
ALLOCATIONS = {(16, 8): 60, (16, 4): 15, (8, 4): 10, (12, 2): 5, (16, 0): 10}

# Half of the jobs have eight ranks, which puts two into each domain.
SIZES = [8] * 6 + [4, 4, 6, 3, 2, 1]


def draw_shape(chance):
    (launcher,) = chance.choices(list(LAUNCHERS), LAUNCHERS.values())
    size = chance.choice([1, 1, 1, 1, 2, 2, 4, 8] if launcher == "none" else SIZES)
    if launcher != "srun":
        some = tuple(chance.sample(range(8), chance.choice([1, 2, 4])))
        visible = chance.choice([*[None] * 5, (0, 2, 4, 6), some, some, ()])
        return Shape(launcher, size, 16, 8 if visible is None else len(visible), visible)
    ((cpus, gpus),) = chance.choices(list(ALLOCATIONS), ALLOCATIONS.values())
    # Slurm hands out whole cores, so an odd number of CPUs for each task may not fit.
    each = (f"-c{cpus // size // 2 * 2 or 1}",)
    ways = [each] * 6 + [(), (*each, "--cpu-bind=none"), (*each, "--mem-bind=local")]
    ways += [("--hint=nomultithread",)] * (2 * size <= cpus)
    ways += [(*each, "--gpus-per-task=1")] * (size == gpus)
    flags = chance.choice(ways)
    seen = 1 if "--gpus-per-task=1" in flags else gpus
    return Shape(launcher, size, cpus, seen, flags=flags, node=(cpus, gpus))


def job_from_seed(seed):
    job = Job.from_seed(seed, draw_shape, WRAPPERS, python_share=0.2)
    # Wrappers often keep gpubind from moving a rank, and the guest is there to see ranks move.
    if seed % 2:
        job = replace(job, wrappers=())
    # A site is far more likely to use Slurm's plugin than a preload.
    return replace(job, way="site") if job.shape.node and job.way == "preload" else job


def run_line(seed, name):
    """The shell's words for one run of a job."""
    job, options = job_from_seed(seed), RUNS[name]
    by_plugin = options and job.way == "site" and job.shape.launcher == "srun"
    words, table = job.command(FILES, WORDS[job.shape.launcher], None if by_plugin else options)
    words = ["scenario", f"{seed}-{name}", "timeout", "120", *words]
    if by_plugin:
        words = ["with_plugin", " ".join(f"{k}={v}" for k, v in options.items()), *words]
    write_table = f"printf %s {shlex.quote(table)} >/generated/programs; " if table else ""
    return write_table + shlex.join(words)


def run_names(seed):
    """The runs before `normal`. Only some jobs spend time on `observe`, which moves nothing."""
    return ["plain", "safe", *["observe"] * (seed % 8 == 0)]


def job_lines(seed):
    return [
        *(run_line(seed, name) for name in run_names(seed)),
        f"{run_line(seed, 'normal')} >/tmp/normal; cat /tmp/normal",
        f"if grep -q gpu=failed /tmp/normal; then {run_line(seed, 'cured')}; fi",
    ]


def script():
    """Jobs that have the same allocation run one after the other as steps of it."""
    lines = []
    for node in [(), *ALLOCATIONS]:
        seeds = [seed for seed in SEEDS if job_from_seed(seed).shape.node == node]
        jobs = [line for seed in seeds for line in job_lines(seed)]
        if node and jobs:
            cpus, gpus = node
            gres = f" --gres=gpu:{gpus}" if gpus else ""
            granted = f"scenario granted-{cpus}-{gpus} srun -n1 sh -c 'echo $SLURM_STEP_GPUS'"
            jobs = [f"allocate -n{cpus}{gres}", granted, *jobs, "release"]
        lines += jobs
    return "\n".join(lines) + "\n"


@functools.cache
def boot_with_jobs():
    """The output of each fixed scenario, and of each run of a generated job."""
    for name in ("slurmd", "mpirun.mpich", "mpirun.openmpi"):
        program(name)
    with tempfile.TemporaryDirectory() as folder:
        for name, text in {**SCRIPT_TEXTS, "jobs": script()}.items():
            Path(folder, name).write_text(text)
            Path(folder, name).chmod(0o755)
        return boot("jobs", folder, seconds=900 + 30 * len(SEEDS))


def trial(seed):
    job, output = job_from_seed(seed), boot_with_jobs()
    texts = {name: output[f"{seed}-{name}"] for name in [*run_names(seed), "normal", "cured"]}
    if job.shape.node:
        # Slurm numbers the GPUs by their device minors, which run against PCI order.
        granted = numbers(output["granted-{}-{}".format(*job.shape.node)].strip())
        indexes = sorted(7 - minor for minor in granted)
    else:
        indexes = range(8) if job.shape.visible is None else job.shape.visible
    return Trial(job, MACHINE, [GPUS[index] for index in indexes], texts)
