"""Runs a small job in one framework, as in `python3 frameworks.py torch`.

`gpubind selftest` runs it with and without the shim, and compares the `key: value` lines that it
prints. The jobs do the things that a shim could most easily break. Each one forks workers to load
its data after CUDA has started, and most record a CUDA graph. None of them chooses a device, so
gpubind decides which GPU they get. They compute on whole numbers, so their results are exact.

Each `run_` function returns five things: the framework's module, an array on the GPU, the address
of that array, the results, and a few words on what the job has tested.
"""

import ctypes
import importlib.util
import multiprocessing
import os
import sys


def batch(number):
    return [float((number * 31 + i) % 17) for i in range(1024)]


def forked_batches():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return pool.map(batch, range(4))


def run_torch():
    import torch

    if not torch.cuda.is_available() or torch.version.cuda is None:
        sys.exit(f"torch {torch.__version__} has no CUDA here")
    data = torch.zeros(32, 32, device="cuda")
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    # cuBLAS cannot initialise itself while a graph is being captured, so multiply once beforehand.
    with torch.cuda.stream(stream):
        data @ data
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        product = (data @ data).clone()
    loader = torch.utils.data.DataLoader(
        [torch.tensor(batch(number)) for number in range(4)],
        num_workers=2,
        pin_memory=True,
        multiprocessing_context="fork",
    )
    results = []
    for values in loader:
        data.copy_(values.view(32, 32), non_blocking=True)
        graph.replay()
        results.append(product.sum().item())
    return torch, data, data.data_ptr(), results, "cuBLAS, a CUDA graph, a forked loader"


def run_jax():
    # By default JAX takes most of the GPU's memory, and the other frameworks run at the same time.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax
    import jax.numpy as jnp

    if jax.default_backend() != "gpu":
        sys.exit(f"jax {jax.__version__} has no CUDA here")

    # JAX's compiler records several kernels in a row as a CUDA graph, which is why this has a loop.
    @jax.jit
    def step(data):
        for _ in range(6):
            data = (data @ data) % 17
        return data.sum()

    arrays = [jnp.array(values).reshape(32, 32) for values in forked_batches()]
    results = [float(step(data)) for data in arrays]
    pointer = arrays[0].unsafe_buffer_pointer()
    return jax, arrays, pointer, results, "a compiled function, a forked loader"


def run_cupy():
    import cupy
    import numpy

    data = cupy.zeros(1024, dtype="float32")
    squares = cupy.square(data)
    cupy.cuda.Device().synchronize()
    results = []
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        cupy.square(data, out=squares)
        graph = stream.end_capture()
        for values in forked_batches():
            data.set(numpy.array(values, dtype="float32"))
            graph.launch(stream)
            results.append(float(squares.get().sum()))
    return cupy, data, data.data.ptr, results, "a kernel, a CUDA graph, a forked loader"


def run_numba():
    import numba
    import numpy
    from numba import cuda

    if not cuda.is_available():
        sys.exit(f"numba {numba.__version__} has no CUDA here")

    @cuda.jit
    def square(data):
        data[cuda.grid(1)] *= data[cuda.grid(1)]

    data = cuda.device_array(1024)
    results = []
    for values in forked_batches():
        data.copy_to_device(numpy.array(values))
        square[8, 128](data)
        results.append(float(data.copy_to_host().sum()))
    pointer = data.__cuda_array_interface__["data"][0]
    return numba, data, pointer, results, "a compiled kernel, a forked loader"


def gpu_holding(pointer):
    """Returns the PCI address of the GPU whose memory the pointer is in.

    We ask the driver, because a framework would only repeat the device number that it was given.
    """
    driver = ctypes.CDLL("libcuda.so.1")
    device_ordinal_attribute = 9
    device = ctypes.c_int(-1)
    address = ctypes.create_string_buffer(32)
    driver.cuPointerGetAttribute(
        ctypes.byref(device), device_ordinal_attribute, ctypes.c_uint64(pointer)
    )
    driver.cuDeviceGetPCIBusId(address, len(address), device)
    return address.value.decode().lower() or "unknown"


def main(name):
    if importlib.util.find_spec(name) is None:
        sys.exit(f"{sys.executable} has no {name}")
    # We hold on to the array, since the framework would otherwise free the memory at `pointer`.
    module, _array, pointer, results, covers = globals()["run_" + name]()
    print("version:", module.__version__)
    print("gpu:", gpu_holding(pointer))
    print("planned:", os.environ["GPUBIND_PLACED_GPUS"].split(",")[0])
    print("results:", results)
    print("covers:", covers)


if __name__ == "__main__":
    main(sys.argv[1])
