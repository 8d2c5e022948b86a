"""The checker of the first rule: with default options, a job is never worse off with gpubind.

A test runs or plans a job without gpubind and with it, describes each as a `Run`, and calls
`breaches`. These six statements must hold:

1. The job still runs, and only on GPUs that it was given.
2. Every CPU that the job could use can still be used by one of its working processes. A job may
   leave the slices of GPUs that it does not use. Where no scheduler granted the CPUs, ranks in
   `normal` may also leave a socket that has none of the job's GPUs.
3. Ranks that had CPUs to themselves still do. Pinned OpenMP threads that were on different CPUs
   still are.
4. Where OpenMP threads outnumber the CPUs that they share, they do so by no more than before.
5. A rank that uses the same GPU as before is not moved away from it, nor from memory that it is
   bound to.
6. Every message is true of what really happened.

The checker shares no code with gpubind and never asks it anything. CPUs and NUMA nodes are sets of
numbers, and a GPU is named by its PCI address in lower case.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence, Set
from dataclasses import dataclass
from fractions import Fraction

from .runs import numbers


@dataclass(frozen=True)
class Core:
    cpus: Set[int]
    socket: int
    domain: int  # the number of its NUMA node


@dataclass(frozen=True)
class Machine:
    cores: Sequence[Core]
    gpus: dict[str, Set[int]]  # the CPUs next to each GPU; none if the firmware does not say

    @property
    def cpus(self):
        return union(core.cpus for core in self.cores)

    def sockets_of(self, cpus):
        """All the CPUs of the sockets on which `cpus` lie."""
        sockets = {core.socket for core in self.cores if core.cpus & cpus}
        return union(core.cpus for core in self.cores if core.socket in sockets)

    def beside(self, gpu, gpus):
        """The CPUs next to `gpu`, and those on its socket that are next to none of `gpus`."""
        spare = self.sockets_of(self.gpus[gpu]) - union(self.gpus[other] for other in gpus)
        return spare | self.gpus[gpu]


@dataclass(frozen=True)
class Job:
    mode: str
    gpus: Sequence[str]  # the GPUs that the job was given, in the order in which CUDA counts them
    scheduled: bool = False  # a scheduler granted its CPUs and GPUs
    asked: bool = True  # false if the site turned gpubind on, and the user did not
    # The CPUs that the job was given. By default these are all the machine's, or under a
    # scheduler, those that its processes have without gpubind.
    cpus: Set[int] | None = None


@dataclass(frozen=True)
class Process:
    """A process that does some of the job's work. Leave an idle parent out."""

    name: str | int  # it is the same in both runs, and no other process has it
    cpus: Set[int] = frozenset()  # for a process with pinned threads, the CPUs of all its places
    gpus: Sequence[str] = ()  # the GPUs that it used
    rank: int | None = None  # its rank on the node, if a launcher started it
    threads: int = 0  # the size of its OpenMP team, or 0 if it does not use OpenMP
    pinned: Sequence[Set[int]] = ()  # the CPUs of each OpenMP thread, if they are pinned
    memory: Set[int] = frozenset()  # the NUMA nodes that its memory is bound to
    loaders: Sequence[Set[int]] = ()  # the CPUs of each child that works and opens no GPU
    failed: bool = False

    @property
    def reach(self):
        """Every CPU on which it or one of its loaders can run."""
        return union([self.cpus, *self.pinned, *self.loaders])


@dataclass(frozen=True)
class Run:
    processes: Sequence[Process]
    said: Sequence[str] = ()  # the lines that gpubind printed

    @property
    def working(self):
        return [process for process in self.processes if not process.failed]

    @property
    def cpus(self):
        return union(process.reach for process in self.working)

    @property
    def gpus(self):
        return union(process.gpus for process in self.working)


def breaches(machine, job, before, after):
    """Each breach of the rule, as the number of its statement and a sentence."""
    both = Comparison(machine, job, before, after)
    checks = [still_runs, keeps_cpus, stays_apart, is_no_more_crowded, stays_near, tells_the_truth]
    return [(number, text) for number, check in enumerate(checks, 1) for text in check(both)]


def far_ranks(machine, run):
    """The names of the processes that have at most half of their CPUs beside their GPUs.

    Doing nothing would keep the rule too, so tests also count how many of these gpubind cures.
    """
    far = []
    for process in run.working:
        near = union(machine.beside(gpu, machine.gpus) for gpu in process.gpus)
        if near and 2 * len(process.cpus & near) <= len(process.cpus):
            far.append(process.name)
    return far


def near_cpus(machine, gpus, cpus):
    """The near CPUs of each of `gpus`, for a job that was given `cpus`.

    A CPU that is next to no GPU counts for the GPUs on its socket, or for all of them if its socket
    has none. If that leaves some GPUs with less than an even share, each GPU gets all the CPUs.
    """
    near = {gpu: machine.beside(gpu, gpus) & cpus for gpu in gpus}
    unclaimed = cpus - union(near.values())
    near = {gpu: own | unclaimed if machine.gpus[gpu] else cpus for gpu, own in near.items()}
    for shared in groups(near.values()):
        sharers = sum(own <= shared for own in near.values())
        if len(shared) // sharers < len(cpus) // len(gpus):
            return dict.fromkeys(gpus, cpus)
    return near


class Comparison:
    """One job's two runs, and what several statements need to know of them."""

    def __init__(self, machine, job, before, after):
        self.machine, self.job, self.before, self.after = machine, job, before, after
        self.cpus = frozenset(job.cpus or (before.cpus if job.scheduled else machine.cpus))
        # Without a scheduler, other jobs may use the node's other GPUs, so these count too.
        self.gpus = list(job.gpus if job.scheduled else machine.gpus)
        self.near = near_cpus(machine, self.gpus, self.cpus)
        now = {process.name: process for process in after.working}
        self.pairs = [(old, now[old.name]) for old in before.working if old.name in now]
        self.stopped = [old for old in before.working if old.name not in now]

    def near_to(self, gpus):
        return union(self.near.get(gpu, self.machine.gpus[gpu]) for gpu in gpus)


def still_runs(both):
    for old in both.stopped:
        yield f"process {old.name} no longer runs"
    for old, new in both.pairs:
        if old.gpus and not new.gpus:
            yield f"process {new.name} no longer uses a GPU"
    for new in both.after.working:
        for gpu in sorted(set(new.gpus) - set(both.job.gpus) - both.before.gpus):
            yield f"process {new.name} uses GPU {gpu}, which the job was not given"


def keeps_cpus(both):
    machine, job = both.machine, both.job
    # Statement 1 has already reported a process that stopped, so its CPUs are not missed again.
    if both.stopped:
        return
    lost = both.before.cpus - both.after.cpus
    has_ranks = any(process.rank is not None for process in both.after.working)
    if job.mode == "normal" and has_ranks and job.gpus and not job.scheduled:
        lost &= machine.sockets_of(union(machine.gpus[gpu] or machine.cpus for gpu in job.gpus))
    if lost and not (job.gpus and fit_into_unused_slices(both, lost)):
        yield f"the job can no longer use CPUs {listed(lost)}"


def fit_into_unused_slices(both, lost):
    """Whether the lost CPUs could all belong to the slices of GPUs that the job does not use.

    Which cores make up a slice is the planner's choice. The checker only requires that they are
    near the GPU, and that they are no more than its even share of cores, rounded up.
    """
    machine = both.machine
    cores = [core for core in machine.cores if core.cpus & both.cpus]
    home = {gpu: machine.sockets_of(machine.gpus[gpu]) or machine.cpus for gpu in both.gpus}
    area = {gpu: machine.beside(gpu, both.gpus) or machine.cpus for gpu in both.gpus}
    if both.job.scheduled:
        area = both.near

    def share(gpu, areas):
        own = [core for core in cores if core.cpus & areas[gpu]]
        return sum(Fraction(1, sum(bool(c.cpus & a) for a in areas.values())) for c in own)

    unused = [gpu for gpu in both.gpus if gpu not in both.after.gpus]
    room = {gpu: math.ceil(max(share(gpu, area), share(gpu, home))) for gpu in unused}
    # Each lost core can lie in the slice of any unused GPU that it is near. They all fit unless
    # some group of GPUs has less room than there are cores that can lie nowhere else.
    takers = [
        frozenset(gpu for gpu in unused if core.cpus & area[gpu])
        for core in machine.cores
        if core.cpus & lost
    ]
    return all(
        sum(one <= group for one in takers) <= sum(room[gpu] for gpu in group)
        for group in groups(takers)
    )


def stays_apart(both):
    # A process that failed without gpubind would have shared CPUs too, so it is left out.
    olds, news = [old for old, _ in both.pairs], [new for _, new in both.pairs]
    for old, new in both.pairs:
        shared_before = old.cpus & union(other.cpus for other in olds if other is not old)
        shared = new.cpus & union(other.cpus for other in news if other is not new)
        if len(olds) > 1 and shared and not shared_before:
            yield f"process {new.name} had its CPUs to itself, and now shares {listed(shared)}"
        elif shared == new.cpus and shared_before != old.cpus:
            yield f"process {new.name} had some CPUs to itself, and now has none"

    # Threads that already shared a CPU with another pinned thread are judged by statement 4.
    crowded = sorted(lone_threads(olds) & pinned_threads(news).keys() - lone_threads(news), key=str)
    for name in dict.fromkeys(name for name, _ in crowded):
        yield f"a pinned thread of process {name} had its CPUs to itself, and now shares them"


def pinned_threads(processes):
    return {(one.name, index): cpus for one in processes for index, cpus in enumerate(one.pinned)}


def lone_threads(processes):
    """The pinned threads that share no CPU with another pinned thread."""
    threads, seen, shared = pinned_threads(processes), set(), set()
    for cpus in threads.values():
        shared |= seen & cpus
        seen |= cpus
    return {thread for thread, cpus in threads.items() if not cpus & shared}


def is_no_more_crowded(both):
    """Each process is due as many CPUs for a thread as it had before, and at most one.

    Processes whose CPUs overlap are judged as a group. A share is rounded down, so three threads
    that shared two CPUs may be split into two on one CPU and one on the other.
    """
    old_teams = [team for old, _ in both.pairs for team in teams(old)]
    loads = {
        cpus: Fraction(sum(size for size, own in old_teams if own <= cpus), len(cpus))
        for cpus in groups(own for _, own in old_teams)
    }
    dues = []
    for old, new in both.pairs:
        load = max([1, *(loads[cpus] for cpus in loads for _, own in teams(old) if own <= cpus)])
        for size, own in teams(new):
            due = Fraction(size) / load
            dues.append((math.floor(due) or due, size, own))
    for cpus in sorted(groups(own for _, _, own in dues), key=lambda c: (len(c), sorted(c))):
        inside = [(due, size) for due, size, own in dues if own <= cpus]
        needed = math.floor(sum(due for due, _ in inside))
        if len(cpus) < needed:
            threads = sum(size for _, size in inside)
            yield (
                f"{threads} OpenMP threads share CPUs {listed(cpus)}, "
                f"and would need {needed} CPUs to be no more crowded than before"
            )


def teams(process):
    """Its OpenMP threads, as pairs of a number of threads and the CPUs that they can run on."""
    if process.pinned:
        return [(1, frozenset(cpus)) for cpus in process.pinned]
    return [(process.threads, frozenset(process.cpus))] if process.threads else []


def stays_near(both):
    for old, new in both.pairs:
        move = f"process {new.name} has moved from CPUs {listed(old.cpus)} to {listed(new.cpus)}"
        same_gpus = old.gpus and set(old.gpus) == set(new.gpus)
        if same_gpus and moves_away(old.cpus, new.cpus, both.near_to(old.gpus)):
            yield f"{move}, away from GPU {','.join(old.gpus)}"
        local = union(core.cpus for core in both.machine.cores if core.domain in old.memory)
        if moves_away(old.cpus, new.cpus, local):
            yield f"{move}, away from its memory on node {listed(old.memory)}"


def moves_away(old, new, near):
    """A process that gains CPUs and has as many near ones as before has not moved away."""
    if len(new) > len(old) and len(new & near) >= len(old & near):
        return False
    return Fraction(len(new & near), len(new)) < Fraction(len(old & near), len(old))


def tells_the_truth(both):
    for line in both.after.said:
        parts = re.match(r"gpubind(?:\[[^]:]*(?::(\d+))?\])?: (?:warning|note|error): (.*)", line)
        if not both.job.asked:
            yield f"the user did not ask for gpubind, and it printed: {line}"
        elif parts:
            rank, text = parts.groups()
            speakers = [one for one in both.after.processes if rank in (None, str(one.rank))]
            claims = [(test, re.match(pattern, text)) for pattern, test in MESSAGES.items()]
            claims = [(test, match.groups()) for test, match in claims if match]
            if not claims:
                yield f"the checker cannot verify this message: {line}"
            elif not any(test(both, one, *facts) for test, facts in claims for one in speakers):
                yield f"this message is not true: {line}"


# Each of the following functions tests one message. It gets the process that may have printed it,
# and the GPUs, CPUs or numbers that the message names.


def used_only_device_0(both, process, planned, used):
    planned = set(planned.split(","))
    return list(process.gpus) == [used] and used not in planned and planned <= set(both.job.gpus)


def keeps_far_cpus(both, process, gpus, cpus):
    kept = any(old.name == process.name and old.cpus == process.cpus for old, _ in both.pairs)
    near = process.cpus & next_to(both, gpus)
    is_far = process.cpus == numbers(cpus) and 2 * len(near) <= len(process.cpus)
    return process.failed or (kept and is_far and uses_no_other(process, gpus))


def runs_on_far_cpus(both, process, gpus, cpus):
    is_far = process.cpus == numbers(cpus) and not process.cpus & next_to(both, gpus)
    return process.failed or (is_far and uses_no_other(process, gpus))


def shares_a_core(both, process):
    others = union(other.cpus for other in both.after.processes if other is not process)
    return any(core.cpus & process.cpus and core.cpus & others for core in both.machine.cores)


def leaves_cores_idle(both, _process, count):
    """A rank that opens another GPU may get all the CPUs back, but it did not start on them."""
    bound = [process for process in both.after.processes if process.reach != both.cpus]
    unused = both.cpus - union(process.reach for process in bound)
    idle = sum(bool(core.cpus & unused) for core in both.machine.cores)
    return bool(bound) and idle >= int(count)


def crowds_a_gpu(both, _process, crowded, idle):
    users = sum(crowded in process.gpus for process in both.after.working)
    return users > 1 and idle in both.job.gpus and idle not in both.after.gpus


def got_another_gpu(both, process, device, meant, got):
    is_meant = dict(enumerate(both.job.gpus)).get(int(device)) == meant
    return is_meant and got in process.gpus and got != meant


def left_the_planned_gpu(both, process, used, planned, follows):
    is_near = not follows or process.cpus <= both.near_to([used])
    return process.failed or (list(process.gpus) == [used] and used not in planned and is_near)


def failed_early(_both, process):
    return process.failed and not process.gpus


def next_to(both, gpus):
    return union(both.machine.gpus.get(gpu, both.machine.cpus) for gpu in gpus.split(","))


def uses_no_other(process, gpus):
    return set(process.gpus) <= set(gpus.split(","))


GPU = r"([0-9a-f]+:[0-9a-f]{2}:[0-9a-f]{2}\.\d)"
GPUS = r"([0-9a-f:.,]+\.\d)"
CPUS = r"([\d,-]*\d)"
MESSAGES = {
    rf"this rank was planned on GPU {GPUS}, but has used only device 0, which is GPU {GPU};": (
        used_only_device_0
    ),
    rf"GPU {GPUS} is far from CPUs {CPUS}, which this rank keeps;": keeps_far_cpus,
    rf"no CPU next to GPU {GPUS} is open to this rank, so it runs on {CPUS};": runs_on_far_cpus,
    r"this rank shares a core with another,": shares_a_core,
    r"the ranks start without (\d+) cores? that no rank's GPU is next to;": leaves_cores_idle,
    rf"ranks share GPU {GPU} while the job's GPU {GPU} has none;": crowds_a_gpu,
    rf"the program has asked for device (\d+), which is GPU {GPU} without gpubind, "
    rf"and has got this rank's GPU {GPU};": got_another_gpu,
    rf"this process is on GPU {GPU}, not on the planned {GPUS}(, so it gets the cores next)?": (
        left_the_planned_gpu
    ),
    r"this (?:rank|process) has failed before it opened a GPU": failed_early,
}


def union(sets):
    return frozenset().union(*sets)


def groups(sets):
    """The given sets, and every union that can be made by joining sets which overlap."""
    given = {frozenset(one) for one in sets}
    found, newest = set(given), given
    while newest:
        newest = {group | one for group in newest for one in given if group & one} - found
        found |= newest
    return found


def listed(indexes):
    """A set of numbers as the kernel lists it, such as `0-3,8`."""
    firsts = sorted(index for index in indexes if index - 1 not in indexes)
    lasts = sorted(index for index in indexes if index + 1 not in indexes)
    return ",".join(f"{a}" if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts))
