"""One rank of a job that uses torch's CUDA in the usual ways.

    train.py none|zero|rank|next

The argument says which device the script picks: none, device 0, that of its rank, or that of the
next rank. After each step, a process adds a line to the simulated driver's log, so that the test
can tell which contexts the process had made by then."""

import ctypes
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import torch
from torch.utils.data import DataLoader

RANK = int(os.environ["RANK"])
DATA = torch.arange(8.0)


def gpu_of(tensor):
    """The address of the GPU that holds the tensor, as the driver has it and not as torch does."""
    driver = ctypes.CDLL("libcuda.so.1")
    device_ordinal = 9  # CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    device, address = ctypes.c_int(), ctypes.create_string_buffer(32)
    pointer = ctypes.c_void_p(tensor.data_ptr())
    assert driver.cuPointerGetAttribute(ctypes.byref(device), device_ordinal, pointer) == 0
    assert driver.cuDeviceGetPCIBusId(address, len(address), device) == 0
    return address.value.decode().lower()


def note(step, tensor=None):
    facts = {"rank": RANK, "step": step}
    if tensor is not None:
        facts |= {"gpu": gpu_of(tensor), "label": tensor.device.index}
    with open(os.environ["SIM_LOG"], "a") as log:
        log.write(f"{os.getpid()} step {json.dumps(facts)}\n")


def start_forked_loader(_):
    note("forked loader")


def start_spawned_loader(_):
    """Many libraries ask this when they are imported. torch forbids it in a forked loader."""
    assert torch.cuda.get_device_capability() == (9, 0)
    note("spawned loader")


def load(method, start):
    options = {"multiprocessing_context": method, "worker_init_fn": start}
    (batch,) = DataLoader(DATA, batch_size=len(DATA), num_workers=1, pin_memory=True, **options)
    batch = batch.cuda(non_blocking=True)
    assert batch.cpu().equal(DATA)
    return batch


def main(pick):
    assert torch.cuda.get_device_capability() == (9, 0)
    note("question")
    count = torch.cuda.device_count()
    if pick != "none":
        rank = int(os.environ["LOCAL_RANK"])
        torch.cuda.set_device({"zero": 0, "rank": rank, "next": (rank + 1) % count}[pick])
    tensor = DATA.cuda()
    note("tensor", tensor)

    # torch computes gradients in a thread of its own, and pins a loader's batches in another.
    weights = DATA.cuda().requires_grad_()
    (weights * 2).backward(tensor)
    note("gradient", weights.grad)
    note("forked batch", load("fork", start_forked_loader))
    if RANK == 3:  # A spawned loader imports torch again, which is slow.
        note("spawned batch", load("spawn", start_spawned_loader))
    with ThreadPoolExecutor() as threads:
        note("thread", threads.submit(DATA.cuda).result())

    if RANK == 1:  # The other ranks keep to their GPUs until they exit.
        large = torch.arange(2.0**20)  # The shim takes no interest in a pair that copies little.
        for _ in range(2):
            copy = large.cuda().to((tensor.device.index + 1) % count)
            assert copy.cpu().equal(large)
        note("peer copy", copy)


if __name__ == "__main__":
    main(sys.argv[1])
