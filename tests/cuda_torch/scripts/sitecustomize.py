"""Puts the stand-in runtime in the place of NVIDIA's, in every Python process of a job.

The libraries of torch have an RPATH, which wins over LD_LIBRARY_PATH. But the loader does not
search for a library that is loaded already, so Python loads ours as it starts."""

import ctypes
import os

try:
    ctypes.CDLL(os.environ["TEST_CUDART"])
except (KeyError, OSError) as error:
    # Python would carry on after any other exception, and torch would load NVIDIA's runtime.
    raise SystemExit(f"cannot load the stand-in runtime: {error}") from error
