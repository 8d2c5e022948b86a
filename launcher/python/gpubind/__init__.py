"""Puts this process on its GPU, with the cores and memory next to it.

    import gpubind
    gpubind.bind(gpus=2)        # in a notebook, before anything uses CUDA

Each keyword is an option of the `gpubind` command, with `_` for `-`.
"""

from __future__ import annotations

import json
import os
import sys
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Union

from . import _library

__all__ = [
    "Error",
    "Gpu",
    "NeedsShimWarning",
    "Placement",
    "Plan",
    "TooLateError",
    "bind",
    "plan",
    "unbind",
]
__version__: str = _library.version()

Value = Union[bool, int, str, "os.PathLike[str]", "Iterable[int | str]", None]


class Error(RuntimeError):
    """The request cannot be met. Nothing was changed."""


class TooLateError(Error):
    """CUDA or HIP has started, so the GPU can no longer be chosen. Nothing was changed."""


class NeedsShimWarning(RuntimeWarning):
    """The process is bound, but a part of the plan works only under the `gpubind` command."""


@dataclass(frozen=True)
class Gpu:
    pci: str | None
    index: int | None
    """Its number on the node, in PCI order."""
    uuid: str | None
    vendor: str | None


@dataclass(frozen=True)
class Placement:
    local_rank: int | None
    device: int | None
    """The number that CUDA gives to the first of `gpus`, as `torch.cuda.set_device` takes it."""
    gpus: list[Gpu]
    cpus: list[int]
    memory_nodes: list[int]
    nic: str | None
    env: dict[str, str]


@dataclass(frozen=True)
class Plan:
    view: str
    memory: str
    ranks: list[Placement]
    warnings: list[str]


def plan(**options: Value) -> Plan:
    """Where each rank of this node would go, as `gpubind plan` shows it. Changes nothing."""
    return _plan_in(_ask("plan", options))


def bind(**options: Value) -> Placement:
    """Binds this process and all its threads. Call it before anything uses CUDA.

    A rank of torchrun, MPI or Slurm knows its place. Under `mp.spawn`, pass `local_rank` and
    `local_size`. A second call takes the place of the first.
    """
    answer = _change("bind", options)
    found = _plan_in(answer)
    for line in answer.message.splitlines():
        kind = RuntimeWarning if line in found.warnings else NeedsShimWarning
        warnings.warn(f"gpubind: {line}", kind, stacklevel=2)
    return found.ranks[0]


def unbind() -> None:
    """Takes `bind` back, and gives its leased GPUs up.

    In a rank, or in a process that a rank has started, it gives the process all the CPUs and GPUs
    of the job, as for tokenizing or compiling.
    """
    _change("unbind", {})


def _change(function: str, options: dict[str, Value]) -> _library.Answer:
    before = _library.environment()
    try:
        return _ask(function, options)
    finally:
        _follow_environment(before, _library.environment())


def _follow_environment(before: dict[str, str], after: dict[str, str]) -> None:
    # os.environ is a copy that Python made when it started.
    for name in before.keys() - after.keys():
        os.environ.pop(name, None)
    os.environ.update(after.items() - before.items())
    # torch has counted the CPUs when it was imported.
    threads = after.get("OMP_NUM_THREADS")
    if threads != before.get("OMP_NUM_THREADS") and "torch" in sys.modules:
        count = int(threads) if threads and threads.isdigit() else len(os.sched_getaffinity(0))
        sys.modules["torch"].set_num_threads(count)


def _words(name: str, value: Value) -> list[str]:
    if isinstance(value, bool):
        return [f"{name}={'on' if value else 'off'}"]
    if isinstance(value, os.PathLike):
        return [f"{name}={os.fspath(value)}"]
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [] if value is None else [f"{name}={value}"]
    if name == "env":  # its values may hold commas, so it is given once for each
        return [f"{name}={item}" for item in value]
    return [f"{name}={','.join(map(str, value))}"]


def _ask(function: str, options: dict[str, Value]) -> _library.Answer:
    words = [word for name, value in options.items() for word in _words(name, value)]
    if any("\0" in word for word in words):
        raise Error("an option holds a NUL character; remove it")
    answer = _library.ask(function, words)
    # The signal's handler has run by now. If it has raised nothing, the wait goes on.
    while answer.status == _library.INTERRUPTED:
        answer = _library.ask(function, words)
    if answer.status < 0:
        raise (TooLateError if answer.status == _library.TOO_LATE else Error)(answer.message)
    return answer


def _plan_in(answer: _library.Answer) -> Plan:
    def placement(rank: dict[str, Any], device: int) -> Placement:
        gpus = [Gpu(gpu["pci"], gpu["index"], gpu["uuid"], gpu["vendor"]) for gpu in rank["gpus"]]
        rest = (rank[key] for key in ("cpus", "memory_nodes", "nic", "env"))
        return Placement(rank["local_rank"], None if device < 0 else device, gpus, *rest)

    found = json.loads(answer.json)
    ranks = list(map(placement, found["ranks"], answer.devices))
    return Plan(found["view"], found["memory"], ranks, found["warnings"])
