"""Reads what a generated job printed in each mode, judges it by the first rule, and counts."""

import collections
from dataclasses import replace

from . import first_rule
from .first_rule import Process, Run, breaches, far_ranks, listed, union
from .runs import numbers

# gpubind's options for each run of a job. Only a job that `normal` has stopped needs the last.
RUNS = {
    "plain": None,
    "observe": {"mode": "observe"},
    "safe": {"mode": "safe"},
    "normal": {"mode": "normal"},
    "cured": {"mode": "normal", "view": "all"},
}


def read_run(text, has_ranks=True):
    """The processes that the pickers' lines describe, and the lines that gpubind printed."""
    lines = text.splitlines()
    found = [read_process(line, has_ranks) for line in lines if line.startswith("picked ")]
    said = [line for line in lines if line.startswith(("gpubind[", "gpubind:"))]
    return Run(sorted(found, key=lambda process: process.name), said)


def read_process(line, has_ranks):
    fields = collections.defaultdict(str, (word.split("=") for word in line.split()[1:]))
    team, places, loaders = (
        [numbers(cpus) for cpus in fields[name].split("|") if cpus]
        for name in ("team", "places", "loaders")
    )
    # OpenMP pins the main thread too, so only the places show which CPUs the process was given.
    # They are out of date if something has moved the threads since.
    given = places if places and all(cpus in places for cpus in team) else team
    failed = fields["gpu"] == "failed"
    return Process(
        name=int(fields["rank"]),
        cpus=union([numbers(fields["cpus"]), *given]),
        gpus=[] if failed else fields["gpu"].lower().split(),
        rank=int(fields["rank"]) if has_ranks else None,
        threads=len(team),
        pinned=team if places else [],
        memory=numbers(fields["memory"]),
        loaders=loaders,
        failed=failed,
    )


def describe(run):
    """A run in a few lines, for the message of a test that has failed."""
    lines = []
    for one in run.processes:
        line = f"  {one.name}: GPU {'failed' if one.failed else ','.join(one.gpus) or 'none'}"
        line += f", CPUs {listed(one.cpus)}, {one.threads} OpenMP threads"
        line += f", pinned to {' '.join(map(listed, one.pinned))}" * bool(one.pinned)
        lines.append(line + f", loader on {listed(union(one.loaders))}" * bool(one.loaders))
    return "\n".join([*lines, *(f"  {line}" for line in run.said)])


class Tally:
    """For each mode, how many jobs came out in each way, and how many ranks were far."""

    def __init__(self):
        self.modes = collections.defaultdict(collections.Counter)

    def __str__(self):
        return "\n".join(
            f"{mode:8}{count:5}  {kind}"
            for mode, counts in self.modes.items()
            for kind, count in sorted(counts.items())
        )


class Trial:
    """One job, and what it printed in each of its runs."""

    def __init__(self, job, machine, gpus, texts):
        self.job, self.machine, self.gpus, self.texts = job, machine, gpus, texts
        has_ranks = job.shape.launcher != "none"
        self.runs = {name: read_run(text, has_ranks) for name, text in texts.items()}
        self.before = self.runs["plain"]

    def judge(self, tally):
        """Counts the job, and returns a description of each run that went wrong."""
        assert len(self.before.processes) == self.job.shape.size, self.texts["plain"]
        faults = []
        for mode in ("observe", "safe", "normal"):
            if mode in self.runs and (found := self.judge_mode(mode, tally.modes[mode])):
                other = [line for line in self.texts[mode].splitlines() if line[:7] != "picked "]
                after = describe(replace(self.runs[mode], said=other))
                faults += [f"in {mode}:", *found, "before:", describe(self.before), "after:", after]
        return "\n".join(faults)

    def judge_mode(self, mode, counts):
        after, faults, kinds = self.runs[mode], [], set()
        if mode == "observe" and after != self.before:
            faults.append("  observe has changed the job, or has printed something")
            kinds.add("breach: something has changed")
        if mode == "safe" and gpus_of(after) != gpus_of(self.before):
            faults.append("  safe has changed a GPU")
            kinds.add("breach: a GPU has changed")
        found = self.breaches(mode, after)
        if mode == "normal" and self.numbers_gpus_itself():
            kinds.add("exception: a native program numbers the GPUs, and --view all cures it")
            after = self.runs["cured"]
            # What gpubind said to the job that it stopped must still be true.
            found = [one for one in found if one[0] == 6] + self.breaches(mode, after)
        if mode == "normal" and self.runs_without_gpubind:
            faults += self.faults_in_gpus(after)
        for number, sentence in found:
            excuse = self.excuse(mode, after, number, sentence)
            kinds.add(f"exception: {excuse}" if excuse else f"breach of statement {number}")
            faults += [] if excuse else [f"  statement {number}: {sentence}"]

        counts["jobs"] += 1
        counts["jobs that broke the rule"] += bool(faults)
        counts["jobs that kept the rule with no exception"] += not kinds
        counts["jobs that fail without gpubind too"] += not self.runs_without_gpubind
        counts.update(f"jobs with this {kind}" for kind in kinds)
        if self.runs_without_gpubind:
            self.count_far_ranks(counts, "ranks of all jobs", after)
        if self.runs_without_gpubind and self.job.is_ordinary:
            self.count_far_ranks(counts, "ranks of ordinary jobs", after)
        return faults

    def count_far_ranks(self, counts, title, after):
        counts[f"{title}, all on a GPU"] += sum(bool(one.gpus) for one in self.before.processes)
        counts[f"{title}, far after"] += len(far_ranks(self.machine, after))
        counts[f"{title}, far before"] += len(far_ranks(self.machine, self.before))

    @property
    def runs_without_gpubind(self):
        return len(self.before.working) == self.job.shape.size

    def breaches(self, mode, after):
        scheduled, asked = self.job.shape.launcher == "srun", self.job.way != "site"
        job = first_rule.Job(mode, self.gpus, scheduled, asked)
        found = breaches(self.machine, job, self.before, after)
        # A job that fails anyway does no work, so it does not matter which CPUs it has.
        return [one for one in found if self.runs_without_gpubind or one[0] in (1, 6)]

    def numbers_gpus_itself(self):
        """Whether `normal` has stopped a native program that checks or counts the GPUs.

        The shim would have turned a number that is too large into the rank's own GPU, so a program
        that trusts its number stops only where the shim cannot do that.
        """
        job = self.job
        unaided = job.hides_shim or "launcher" in job.wrappers
        picks = job.choice in ("rank", "list") and (job.care == "checks" or unaided)
        stopped = {one.name for one in self.runs["normal"].processes if one.failed}
        stops = any(one.name in stopped for one in self.before.working)
        return job.program == "native" and (picks or job.care == "counts") and stops

    def excuse(self, mode, after, number, sentence):
        """The exception in docs/promise.md that covers a breach, if there is one."""
        job = self.job
        order = [
            [self.gpus[one.name % len(self.gpus)]] if one.gpus else [] for one in after.processes
        ]
        picks_others = job.choice in ("none", "zero", "list") and gpus_of(after) != order
        was_bound = len({one.cpus for one in self.before.processes}) > 1
        if number == 5 and picks_others and was_bound and "own-list" not in job.wrappers:
            return "the launcher bound the ranks, and the program picks GPUs in its own order"
        if number == 5 and job.hides_shim and (picks_others or "own-list" in job.wrappers):
            return "the shim is hidden, and the program picks another GPU"
        if number == 5 and picks_others and job.openmp == "pinned":
            return "OpenMP has pinned the threads, and the program picks another GPU"
        has_workers = job.shape.launcher == "none" and job.shape.size > 1
        if number == 4 and has_workers and self.outnumber_their_cpus(after, threads=True):
            return "the threads of several workers together outnumber the CPUs next to their GPU"
        if mode == "normal" and number in (4, 5) and self.outnumber_their_cpus(after):
            return "more ranks are next to a GPU than there are cores"
        is_multi_prog = job.master and job.shape.launcher == "srun"
        if number in (3, 4) and is_multi_prog and job.way == "behind":
            return "gpubind stands only in the file of srun --multi-prog"
        # Every inner rank is rank 0 to gpubind, so a message does not show which one printed it.
        misnumbered = number == 6 and "not true" in sentence and ":0]: " in sentence
        if mode == "normal" and "launcher" in job.wrappers and (number == 5 or misnumbered):
            return "the ranks of an inner launcher stay on the cores of the outer rank"
        return None

    def outnumber_their_cpus(self, run, threads=False):
        """Whether the processes on some domain's GPUs, or their threads, outnumber its CPUs."""
        demand = collections.Counter()
        for one in run.working:
            for gpu in one.gpus:
                demand[frozenset(self.machine.gpus[gpu])] += one.threads if threads else 1
        return any(count > len(cpus) for cpus, count in demand.items())

    def faults_in_gpus(self, after):
        """`normal` must pile no ranks up, and must warn a rank that loses the GPU it named."""
        job = self.job
        if most_on_one_gpu(after) > most_on_one_gpu(self.before):
            yield "  more ranks share a GPU than before"
        # Device 0 means the rank's own GPU. Any other number names one GPU of the job.
        changed = any(
            old != new and old != list(self.gpus[:1])
            for old, new in zip(gpus_of(self.before), gpus_of(after))
        )
        can_warn = not (job.hides_shim or "launcher" in job.wrappers or job.way == "site")
        warned = any("warning" in line for line in after.said)
        if job.choice in ("rank", "list") and changed and can_warn and not warned:
            yield "  a rank has got another GPU than the one that it named, with no warning"


def most_on_one_gpu(run):
    return max(collections.Counter(sum(gpus_of(run), [])).values(), default=0)


def gpus_of(run):
    return [process.gpus for process in run.processes]
