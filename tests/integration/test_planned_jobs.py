"""The first rule, checked on the plans of seeded jobs for nodes of real size.

Nothing runs here but the planner. Each job starts from the masks that its launcher gives by
default, and tests/unit/plan_tasks.cpp plans each of its tasks.
"""

import json
import os
import random
from dataclasses import dataclass

import pytest
from harness import first_rule
from harness.first_rule import Core, Process, Run, union
from harness.machines import Layout
from harness.paths import BUILD
from harness.runs import out

NODES = {
    "dgx-a100": Layout(2, 4, 16, threads=2, gpus="3 3 1 1 7 7 5 5"),
    "dgx-h100": Layout(2, 1, 56, threads=2, gpus="0 0 0 0 1 1 1 1"),
    "one-socket": Layout(1, 4, 16, threads=2, gpus="3 2 1 0"),
    "small-domains": Layout(2, 4, 6, gpus="3 1 7 5"),
    "one-gpu-on-a-socket": Layout(2, 1, 18, threads=2, gpus="1 1 1 0"),
    "empty-socket": Layout(2, 1, 18, gpus="1 1"),
    "no-gpu": Layout(2, 2, 12, threads=2),
}
JOBS_ON_A_NODE = int(os.environ.get("TEST_PLANNED_JOBS", 60))


def machine_of(layout):
    cores = [
        Core(frozenset(layout.cpus([core])), domain // layout.domains, domain)
        for domain in range(layout.sockets * layout.domains)
        for core in layout.cores_of(domain)
    ]
    gpus = {
        f"0000:{0x11 + 8 * card:02x}:00.0": frozenset(layout.cpus(layout.cores_of(int(domain))))
        for card, domain in enumerate(layout.gpus.split())
    }
    return first_rule.Machine(cores, gpus)


def slurm_masks(chance, cores, size):
    """Each task gets as many cores as the others. Slurm goes round the sockets, or fills them."""
    each = len(cores) // size
    sockets = [[core for core in cores if core.socket == s] for s in {c.socket for c in cores}]
    order = chance.choice(["block", "cyclic", "fcyclic"])
    one_thread = chance.random() < 0.3
    masks = []
    for task in range(size):
        taken = []
        while len(taken) < each:
            sockets = [socket for socket in sockets if socket]
            turn = {"block": 0, "cyclic": task, "fcyclic": len(taken)}[order]
            taken.append(sockets[turn % len(sockets)].pop(0))
        masks.append(union({min(core.cpus)} if one_thread else core.cpus for core in taken))
    return masks


def open_mpi_masks(cores, size):
    """One or two ranks get a core each. More go round the NUMA domains."""
    domains = sorted({core.domain for core in cores})
    if size <= 2:
        return [core.cpus for core in cores[:size]]
    return [
        union(core.cpus for core in cores if core.domain == domains[rank % len(domains)])
        for rank in range(size)
    ]


@dataclass
class PlannedJob:
    launcher: str
    scheduled: bool
    python: bool
    gpus: list
    cpus: frozenset
    masks: list
    variables: dict
    pins_threads: bool

    @classmethod
    def from_seed(cls, machine, seed):
        chance = random.Random(seed)
        launcher = chance.choice(["srun", "srun", "openmpi", "torchrun", "hydra", "none"])
        scheduled = launcher == "srun" or chance.random() < 0.3
        indexes = list(range(len(machine.gpus)))
        if indexes and chance.random() < 0.5:
            indexes = sorted(chance.sample(indexes, chance.randint(1, len(indexes))))
        count = len(indexes) or 4
        size = chance.choice([count, count, 2 * count, 3 * count, chance.randint(1, count + 1)])
        size = 1 if launcher == "none" else size
        cores = list(machine.cores)
        if scheduled and chance.random() < 0.5:  # other jobs have some cores, often on one socket
            kept = chance.randint(max(2 * size, 4), len(cores))
            first = chance.randint(0, len(cores) - kept)
            cores = cores[first : first + kept]
        cpus = union(core.cpus for core in cores)
        variables = {"CUDA_VISIBLE_DEVICES": ",".join(map(str, indexes))}
        masks = [cpus] * size
        if launcher == "srun":
            masks = slurm_masks(chance, cores, size)
            cpus = union(masks)
            digits = len(machine.cpus) // 4
            variables["SLURM_CPU_BIND_LIST"] = ",".join(
                f"0x{sum(1 << cpu for cpu in mask):0{digits}X}" for mask in masks
            )
        elif launcher == "openmpi":
            masks = open_mpi_masks(cores, size)
            variables["OMPI_COMM_WORLD_SIZE"] = str(size)
        threads = chance.choice([None, None, 1, 4, len(cpus) // size])
        if threads or (launcher == "torchrun" and size > 1):
            variables["OMP_NUM_THREADS"] = str(threads or 1)
        gpus = [list(machine.gpus)[index] for index in indexes]
        python = launcher == "torchrun" or chance.random() < 0.5
        return cls(launcher, scheduled, python, gpus, cpus, masks, variables, chance.random() < 0.5)

    def question(self, mode):
        fields = vars(self) | {"mode": mode}
        return json.dumps(fields, default=sorted)

    def process(self, task, cpus, gpus, variables):
        """OpenMP starts a thread for each CPU, unless it is told a number, and pins each."""
        threads = int((self.variables | variables).get("OMP_NUM_THREADS", len(cpus)))
        places = sorted(cpus)
        pins = self.pins_threads and threads <= len(places)
        pinned = [{cpu} for cpu in places[:threads]] if pins else []
        rank = None if self.launcher == "none" else task
        return Process(task, frozenset(cpus), gpus, rank, threads, pinned)

    def own_choice(self, task):
        """A program that sees every GPU takes the one that its rank names. Alone, it takes all."""
        if len(self.masks) == 1 or not self.gpus:
            return self.gpus
        return [self.gpus[task % len(self.gpus)]]

    def without_gpubind(self):
        return Run(
            [
                self.process(task, mask, self.own_choice(task), {})
                for task, mask in enumerate(self.masks)
            ]
        )

    def with_gpubind(self, mode, rows):
        chooses = mode == "safe" or self.python
        return Run(
            [
                self.process(
                    task,
                    row["cpus"],
                    self.own_choice(task) if chooses or not self.gpus else row["gpus"].split(","),
                    row["variables"],
                )
                for task, row in enumerate(rows)
            ]
        )


@pytest.mark.parametrize("mode", ["safe", "normal"])
@pytest.mark.parametrize("name", NODES)
def test_no_plan_leaves_a_job_worse_off_and_many_ranks_come_nearer(tmp_path, name, mode):
    machine = machine_of(NODES[name])
    topology = tmp_path / "node.xml"
    topology.write_text(NODES[name].xml())
    jobs = [PlannedJob.from_seed(machine, f"{name} {seed}") for seed in range(JOBS_ON_A_NODE)]
    questions = "".join(job.question(mode) + "\n" for job in jobs)
    answers = out(BUILD / "tests/plan_tasks", topology, stdin_text=questions).splitlines()
    assert len(answers) == len(jobs)
    far_before = far_after = 0
    found = []
    for seed, (job, answer) in enumerate(zip(jobs, answers)):
        before, after = job.without_gpubind(), job.with_gpubind(mode, json.loads(answer))
        # A scheduler that leaves a job all CPUs but only some GPUs has other jobs on those CPUs.
        shares_node = job.masks[0] == machine.cpus and len(job.gpus) < len(machine.gpus)
        granted = job.scheduled and not (shares_node and mode == "normal")
        given = first_rule.Job(mode, job.gpus, granted, cpus=job.cpus)
        found += [(seed, *one) for one in first_rule.breaches(machine, given, before, after)]
        far_before += len(first_rule.far_ranks(machine, before))
        far_after += len(first_rule.far_ranks(machine, after))
        if mode == "safe" and not job.gpus:
            assert after == before
    print(f"{name}, {mode}: {far_before} ranks were far, and {far_after} still are")
    assert found == []
    # Doing nothing would keep the rule too. On the other nodes, safe has too few near CPUs to give.
    if name in ("dgx-a100", "dgx-h100", "one-socket", "small-domains"):
        assert far_after < 0.75 * far_before
