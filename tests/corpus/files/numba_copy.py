"""Never chooses a device."""

import os

import numpy
from numba import cuda

os.write(1, f"{cuda.to_device(numpy.arange(4)).copy_to_host()}\n".encode())
