"""Libraries that interpose or probe CUDA, or that would undo a binding."""

import sys

import pytest
from harness.compiling import compile_c
from harness.node import Node
from harness.paths import CLIENT, GPUBIND, SHIM, SIMULATED, tool
from harness.runs import PRELOAD, A, B, out, plan, rank, run, worker

LINK = [f"-L{SIMULATED}", "-lcuda"]


@pytest.mark.parametrize("variables", [{}, rank(1, 2), worker(1, 2)], ids=["lone", "own", "all"])
@pytest.mark.slow
def test_real_ucx_patches_the_real_driver_and_keeps_its_registration_cache(node, variables):
    command = [tool("ucx/bin/ucx_info"), "-p", "-u", "t"]
    libraries = f"{tool('cuda-13/cuda-compat')}:{tool('cuda-13/targets/x86_64-linux/lib')}"
    env = node.env | variables | {"LD_LIBRARY_PATH": libraries, "UCX_TLS": "self"}
    env |= {"UCX_LOG_LEVEL": "diag", "UCX_MEM_LOG_LEVEL": "info"}

    def hooks_and_complaints(*prefix):
        result = run(*prefix, *command, env=env)
        lines = (result.stdout + result.stderr).splitlines()
        return [line.split(None, 3)[-1] for line in lines if "hook" in line or "DIAG" in line]

    plain = hooks_and_complaints()
    assert any("on driver API" in line for line in plain)
    assert hooks_and_complaints(GPUBIND, "--") == plain


PROBES = """#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
int cuInit(int), cuCtxGetCurrent(void**), cuGetProcAddress_v2(const char*, void**, int, long, int*);
static const char* owner(void* function) {
  Dl_info found; dladdr(function, &found); return strrchr(found.dli_fname, '/') + 1;
}
void probe(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *linked = 0, *found = 0, *looked_up;
  cuCtxGetCurrent(&linked);
  ((int (*)(void**))dlsym(driver, "cuCtxGetCurrent"))(&found);
  cuGetProcAddress_v2("cuMemAlloc", &looked_up, 12000, 0, 0);
  printf("%d %d %s %s %s", !!linked, !!found, owner(dlsym(driver, "cuMemFree_v2")),
         owner(dlsym(RTLD_DEFAULT, "cuMemAlloc_v2")), owner(looked_up));
}"""
OPENS = """#include <dlfcn.h>
int cuInit(int);
int main(int count, char** words) {
  cuInit(0); ((void (*)(void))dlsym(dlopen(words[1], RTLD_LAZY), "probe"))();
}"""


@pytest.mark.parametrize("binding", ["-Wl,-z,lazy", "-Wl,-z,now,-z,relro"])
@pytest.mark.parametrize(
    "name", ["libuct_cuda", "libopen-pal", "mca_accelerator_cuda", "libfabric", "libcupti"]
)
def test_a_library_that_probes_gets_the_drivers_functions_and_no_context(node, name, binding):
    def probe_from(library):
        built = compile_c(node.root / f"{library}.so", PROBES, binding, *LINK)
        return out(GPUBIND, "--", opens, built, env=node.env | worker(1, 2)).split()

    opens = compile_c(node.root / "opens", OPENS, *LINK)
    assert probe_from(name) == ["0", "0", *["libcuda.so.1"] * 3]
    assert node.events("context") == []
    assert probe_from("libmpi_solver") == ["1", "1", *[SHIM.name] * 3]


# As tools for GPU quotas do, it wraps dlsym and hands out functions of its own.
QUOTA = """#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
static void* real(void* handle, const char* name) {
  void* (*next)(void*, const char*) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
  return next(handle, name);
}
int cuDevicePrimaryCtxRetain(void** context, int device) {
  int (*call)(void**, int) = real(dlopen("libcuda.so.1", RTLD_NOW), "cuDevicePrimaryCtxRetain");
  fputs("called\\n", stderr);
  return call(context, device);
}
void* dlsym(void* handle, const char* name) {
  if (!strncmp(name, "cu", 2)) fprintf(stderr, "%s\\n", name);
  return strcmp(name, "cuDevicePrimaryCtxRetain") ? real(handle, name) : cuDevicePrimaryCtxRetain;
}"""


@pytest.mark.parametrize("order", [1, -1], ids=["shim-first", "shim-last"])
def test_a_tool_that_wraps_dlsym_sees_its_lookups_and_calls(node, order):
    quota = compile_c(node.root / "libquota.so", QUOTA, "-Wl,-Bsymbolic")
    command = [CLIENT, "dlsym", "init", "retain:0", "where", "cpus"]
    env = node.env | {"CUDA_VISIBLE_DEVICES": 0}
    alone = run(*command, env=env | {"LD_PRELOAD": quota})
    both = run(*command, env=env | {"LD_PRELOAD": ":".join(map(str, [SHIM, quota][::order]))})
    assert both.stderr == alone.stderr and "called" in alone.stderr
    assert both.stdout.split()[2:] == [node.gpus[0], f"{B}"]


@pytest.mark.parametrize("optimised", ["-O0", "-O2"])
def test_a_tool_that_takes_the_shims_dlsym_for_the_real_one_does_not_loop(node, optimised):
    source = """#define _GNU_SOURCE
    #include <dlfcn.h>
    void* dlsym(void* handle, const char* name) {
      void* (*real)(void*, const char*) = dlvsym(RTLD_DEFAULT, "dlsym", "GLIBC_2.34");
      return real(handle, name);
    }"""
    env = node.env | {"LD_PRELOAD": f"{SHIM}:{compile_c(node.root / 'tool.so', source, optimised)}"}
    assert out(sys.executable, "-c", "import ctypes; print(1)", env=env) == "1"
    env["CUDA_VISIBLE_DEVICES"] = 0
    assert out(CLIENT, "lookup", "init", "retain:0", "cpus", env=env) == f"0 0 {B}"


@pytest.mark.parametrize("mode", ["normal", "safe"])
@pytest.mark.parametrize(
    ("pci_id", "name"),
    [
        ("10de:2330", "TLLM_NUMA_AWARE_WORKER_AFFINITY"),
        ("1002:74a1", "HSA_OVERRIDE_CPU_AFFINITY_DEBUG"),
    ],
)
def test_libraries_that_would_undo_the_binding_are_told_not_to(tmp_path, pci_id, name, mode):
    def value(variables):
        command = [GPUBIND, "--", "sh", "-c", f"echo ${{{name}-unset}}"]
        return out(*command, env=env | variables)

    env = Node(tmp_path, pci_id=pci_id).env | {"GPUBIND_MODE": mode}
    assert [value(rank(0, 2)), value(rank(0, 2) | {name: 1})] == ["0", "1"]
    assert [value({}), value(rank(0, 2) | {"GPUBIND_MODE": "observe"})] == ["unset"] * 2
    assert name not in plan("--ranks", 1, env=env | {"SLURM_JOB_ID": 1})["ranks"][0]["env"]


ONE_GPU = "CUDA_VISIBLE_DEVICES=0"
FOLLOWS = """import ctypes, subprocess
def policy():
    return open("/proc/self/numa_maps").readline().split()[1].split(":")[0]
cuda, before = ctypes.CDLL("libcuda.so.1"), policy()
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)
child = subprocess.check_output(["head", "-1", "/proc/self/numa_maps"], text=True)
print(before, policy(), child.split()[1].split(":")[0])"""


@pytest.mark.parametrize(
    ("prefix", "words", "policies"),
    [
        ([], ["--multiprocessing-fork"], "default prefer prefer"),
        (["env", ONE_GPU], [], "default prefer prefer"),
        (["env", ONE_GPU, "GPUBIND_MEMORY=none"], [], "default default default"),
        (["env", ONE_GPU, "numactl", "--interleave=all"], [], "interleave interleave interleave"),
    ],
    ids=["worker", "program", "none", "own-policy"],
)
def test_a_process_that_follows_its_gpu_gets_a_ranks_memory_policy(node, prefix, words, policies):
    assert out(*prefix, sys.executable, "-c", FOLLOWS, *words, env=node.env | PRELOAD) == policies


def test_memory_host_binds_to_every_node_that_has_cpus(tmp_path):
    document = plan("--memory", "Host", env=Node(tmp_path, (B, A), numa=True).env)
    assert [document["memory"], *(row["memory_nodes"] for row in document["ranks"])] == [
        "bind",
        [0, 1],
        [0, 1],
    ]
