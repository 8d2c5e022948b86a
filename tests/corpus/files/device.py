"""Opens the device of its local rank, as a training script does: it first checks the count."""

import ctypes
import os

from workers import gpu

names = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID")
rank = next((int(os.environ[name]) for name in names if name in os.environ), 0)
cuda = ctypes.CDLL("libcuda.so.1")
count = ctypes.c_int()
assert cuda.cuInit(0) == 0 and cuda.cuDeviceGetCount(ctypes.byref(count)) == 0
gpu.open_gpu(rank)
os.write(1, f"device {rank} of {count.value}\n".encode())
