import os

from mpi4py import MPI
from workers import gpu

gpu.open_gpu(MPI.COMM_WORLD.rank)
os.write(1, f"{MPI.COMM_WORLD.allreduce(MPI.COMM_WORLD.rank + 1)}\n".encode())
