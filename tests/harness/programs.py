"""A Python program that uses the simulated driver."""

import sys

# Opens the devices that its arguments name, and then runs the text that follows it.
OPEN = """
import ctypes, os, subprocess, sys, threading, time
cuda = ctypes.CDLL("libcuda.so.1")
cuda.cuInit(0)
for device in sys.argv[1:]:
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), int(device)) == 0
"""


def opens(*devices, then=""):
    return [sys.executable, "-c", OPEN + then, *devices]


# The start of a Python program. open_gpu(N) opens device N and prints the process's CPUs.
OPEN_GPU = """import ctypes, os, sys
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
def open_gpu(device):
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device) == 0
    print(*sorted(os.sched_getaffinity(0)), sep=",", flush=True)
"""
