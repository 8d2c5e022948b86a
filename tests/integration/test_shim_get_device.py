"""A question such as cudaGetDevice gets the rank's GPU for an answer, and makes no context."""

import sys

import pytest
from harness.compiling import compile_c
from harness.paths import GPUBIND, RUNTIME_USER, SIMULATED
from harness.runs import out, worker

EXCLUSIVE = {"SIM_MODE": 3}
every_compute_mode = pytest.mark.parametrize("mode", [{}, EXCLUSIVE], ids=["shared", "exclusive"])


def answers(node, steps, env, road="lookup"):
    """What the steps give in the second of two workers."""
    command = [GPUBIND, "--", RUNTIME_USER, road, *steps.split()]
    return out(*command, env=node.env | worker(1, 2) | env).split()


@every_compute_mode
def test_get_device_names_the_ranks_gpu_and_only_work_opens_it(node, mode):
    assert answers(node, "get-device get-device", mode) == ["1", "1"]
    assert node.events("context") == []
    for steps in ("get-device malloc", "malloc", "get-device init allocate"):
        assert answers(node, f"{steps} get-device where", mode)[-3:] == ["0", "1", node.gpus[1]]
        assert node.events("context") == [node.gpus[1]]


@every_compute_mode
def test_a_rank_that_asks_and_then_picks_device_0_never_opens_its_own(node, mode):
    assert answers(node, "get-device set-device:0 malloc get-device", mode) == ["1", "0", "0", "0"]
    assert node.events("context") == [node.gpus[0]]


def test_a_choice_that_fails_leaves_the_rank_on_its_gpu(node):
    got = answers(node, "get-device set-device:9 get-device malloc where", {})
    assert got == ["1", "101", "1", "0", node.gpus[1]]


def test_the_same_holds_for_a_runtime_that_python_loads(node):
    script = """import ctypes
device = ctypes.c_int()
ctypes.CDLL("libcudart.so.13").cudaGetDevice(ctypes.byref(device))
print(device.value)"""
    assert out(GPUBIND, "--", sys.executable, "-c", script, env=node.env | worker(1, 2)) == "1"
    assert node.events("context") == []


@pytest.mark.parametrize("road", ["dlsym", "lookup", "linked"])
def test_on_an_exclusive_gpu_no_question_makes_a_context(node, road):
    got = answers(node, "init where save:9 get-device where save:9", EXCLUSIVE, road)
    assert got == ["0", "nowhere", "0", "1", "nowhere", "0"]
    assert node.events("context") == []


def test_a_rank_that_cannot_open_the_gpu_that_it_was_told_fails_and_takes_no_other(node):
    busy = {"SIM_FAULT": "cuDevicePrimaryCtxRetain=46"}
    assert answers(node, "get-device save:9", busy) == ["1", "46"]


# A library with the runtime linked in, as NCCL is. It takes device 0 if the thread has no context.
STATIC_RUNTIME = """int cuInit(int), cuGetProcAddress_v2(const char*, void**, int, long, int*);
int cuCtxGetDevice(int*);
int device_of_work(void) {
  void* tables; int device = 0;
  cuGetProcAddress_v2("cuGetExportTable", &tables, 12000, 0, 0);
  cuInit(0); cuCtxGetDevice(&device);
  return device;
}"""
SKIPS_SET_DEVICE = """#include <stdio.h>
int cudaGetDevice(int*), device_of_work(void);
int main(int asks, char** words) {
  int device;
  if (asks > 1) cudaGetDevice(&device);
  printf("%d", device_of_work());
}"""


def test_a_static_runtime_gets_the_exclusive_gpu_that_the_shared_one_has_named(node):
    """torch leaves cudaSetDevice out if cudaGetDevice names the device that it wants."""
    library = compile_c(node.root / "libnccl.so", STATIC_RUNTIME, f"-L{SIMULATED}", "-lcuda")
    link = [library, f"-L{SIMULATED}", f"-Wl,-rpath-link,{SIMULATED}", "-lcudart"]
    command = [GPUBIND, "--", compile_c(node.root / "program", SKIPS_SET_DEVICE, *link)]
    env = node.env | worker(1, 2) | EXCLUSIVE
    assert (out(*command, env=env), node.events("context")) == ("0", [])
    assert (out(*command, "asks", env=env), node.events("context")) == ("1", [node.gpus[1]])
