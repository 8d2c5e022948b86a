"""Runs generated jobs on this machine, on made-up nodes that have two real CPUs."""

import shlex
import sys

from .first_rule import Core, Machine
from .jobs import IN_ALLOCATION, SCRIPT_TEXTS, Files, Job, Shape
from .launchers import find_mpirun
from .node import Node, topology_xml
from .outcomes import RUNS, Trial
from .paths import FIXTURES, INSTALLED, SCRIPTS, program
from .runs import BOTH, A, B, numbers, run

LAUNCHERS = {"hydra": 36, "open-mpi-4": 24, "srun": 24, "none": 14, "torchrun": 2}

# A node is given by the CPUs next to each GPU. Those with BOTH have one domain of two cores.
NODES = [(B, A), (B, B, A, A), (A, B, A), (BOTH,), (BOTH, BOTH), (BOTH, BOTH), ()]


def draw_shape(chance):
    (launcher,) = chance.choices(list(LAUNCHERS), LAUNCHERS.values())
    # Slurm's configuration describes the first of its two nodes.
    node = chance.choice([(B, B, A, A)] * 6 + [()] if launcher == "srun" else NODES)
    visible = None
    if node and launcher != "srun" and chance.random() < 0.3:
        visible = tuple(chance.sample(range(len(node)), chance.randint(0, len(node))))
    gpus = len(node if visible is None else visible)
    size = chance.choice([1, 2, 2, max(gpus, 1), max(gpus, 2), gpus + 1])
    return Shape(launcher, size, 2, gpus, visible, node=node)


def job_from_seed(seed):
    return Job.from_seed(seed, draw_shape, [*SCRIPT_TEXTS, "bubblewrap"], python_share=0.4)


class Runner:
    def __init__(self, job, schedulers, directory):
        self.job, near = job, job.shape.node
        if "bubblewrap" in job.wrappers:
            program("bwrap")
        if BOTH in near:
            self.node = node_with_one_domain(directory, len(near))
        else:
            self.node = Node(directory, near)
        cores = [Core({A}, 0, 0), Core({B}, int(BOTH not in near), 0)]
        self.machine = Machine(cores, {g: numbers(f"{c}") for g, c in zip(self.node.gpus, near)})
        for name, text in SCRIPT_TEXTS.items():
            self.node.write(name, text).chmod(0o755)
        self.files = Files(INSTALLED, FIXTURES, SCRIPTS / "picker.py", sys.executable, directory)
        self.start, env = self.launcher(schedulers)
        self.env = env | self.node.env | {"SIM_LOG": None}

    def launcher(self, schedulers):
        name = self.job.shape.launcher
        if name == "srun":
            allocation = IN_ALLOCATION if self.job.shape.gpus else IN_ALLOCATION[:-1]
            return [*allocation, "srun", "-O"], schedulers.variables("slurm")
        if name == "torchrun":
            torchrun, env = schedulers.two_ranks(name)
            return [torchrun[0], "--standalone"], env
        if name == "none":
            return [], {}
        return [find_mpirun(name), *["--oversubscribe"] * (name != "hydra")], {}

    def run(self, name):
        words, table = self.job.command(self.files, self.start, RUNS[name])
        self.node.write("programs", table)
        print(f"{name}: {shlex.join(words)}\n{table}", end="")
        result = run(*words, env=self.env, status=None)
        return result.stdout + result.stderr

    def trial(self):
        texts = {name: self.run(name) for name in RUNS if name != "cured"}
        if "gpu=failed" in texts["normal"]:
            texts["cured"] = self.run("cured")
        visible, gpus = self.job.shape.visible, self.node.gpus
        given = gpus if visible is None else [gpus[index] for index in visible]
        return Trial(self.job, self.machine, given, texts)


def node_with_one_domain(directory, gpus):
    node = Node(directory, [A] * gpus)
    node.write("node.xml", topology_xml([[[A], [B]]], [0] * gpus, numa=False))
    for address in node.gpus:
        node.write(f"sys/bus/pci/devices/{address}/local_cpulist", f"{BOTH}\n")
    return node
