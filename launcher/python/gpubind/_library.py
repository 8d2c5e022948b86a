"""Calls gpubind's C library through ctypes, so that one build serves every version of Python."""

from __future__ import annotations

import ctypes
import itertools
import os
from pathlib import Path
from typing import NamedTuple

NAME = "libgpubind-api.so.0"
TOO_LATE = -1
INTERRUPTED = -3


def _find() -> str:
    """Returns the path of the C library that was installed with this package.

    The library lies a few folders above the package, usually in `lib`. If it is not there, this
    returns the bare file name, and the dynamic loader searches for it.
    """
    folders = itertools.islice(Path(__file__).resolve().parents, 1, 5)
    paths = (folder / lib / NAME for folder in folders for lib in (".", "lib", "lib64"))
    return next((str(path) for path in paths if path.exists()), NAME)


_c = ctypes.CDLL(_find())
_c.gpubind_bind.restype = _c.gpubind_plan.restype = _c.gpubind_unbind.restype = ctypes.c_void_p
_c.gpubind_message.restype = _c.gpubind_json.restype = _c.gpubind_version.restype = ctypes.c_char_p
# We need only `device` from struct gpubind_rank. It is the second of the two ints at the start.
_c.gpubind_rank_at.restype = ctypes.POINTER(ctypes.c_int)
_c.gpubind_free.restype = None


class Answer(NamedTuple):
    status: int
    message: str
    json: str
    devices: list[int]


def ask(function: str, words: list[str]) -> Answer:
    options = (ctypes.c_char_p * (len(words) + 1))(*map(os.fsencode, words))
    arguments = [] if function == "unbind" else [options]
    result = ctypes.c_void_p(getattr(_c, "gpubind_" + function)(*arguments))
    ranks = itertools.takewhile(bool, (_c.gpubind_rank_at(result, i) for i in itertools.count()))
    try:
        return Answer(
            _c.gpubind_status_of(result),
            _c.gpubind_message(result).decode(errors="replace"),
            _c.gpubind_json(result).decode(),
            [rank[1] for rank in ranks],
        )
    finally:
        _c.gpubind_free(result)


def environment() -> dict[str, str]:
    """Returns libc's environment. Unlike os.environ, it includes what the C library has set."""
    entries = ctypes.POINTER(ctypes.c_void_p).in_dll(ctypes.CDLL(None), "environ")
    found: dict[str, str] = {}
    for at in itertools.count():
        entry: object = entries[at] if entries else None
        if not isinstance(entry, int):
            break
        name, _, value = os.fsdecode(ctypes.string_at(entry)).partition("=")
        found.setdefault(name, value)
    return found


def version() -> str:
    return os.fsdecode(_c.gpubind_version())
