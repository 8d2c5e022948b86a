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
