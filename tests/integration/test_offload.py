"""Native programs that pick their GPU by their rank, and those that only seem to. The OpenMP and
OpenACC programs run through GCC's real offload plugin, over the simulated driver."""

import shutil
import sys

import pytest
from harness.compiling import compile_c
from harness.launchers import WAYS, find_mpirun, in_way
from harness.paths import CLIENT, GPUBIND, SIMULATED, program, tool
from harness.runs import out, rank, run

# NVIDIA's assembler, if it is installed, no longer knows the architecture that GCC 12 writes for.
OFFLOAD = ["-foffload=nvptx-none", "-foffload-options=nvptx-none=-Wa,--no-verify"]
OFFLOAD += ["-fcf-protection=none", "-fno-stack-protector"]

# A simulated kernel does nothing, so `ran` changes only if the region falls back to the host.
C = """#include <omp.h>
#include <openacc.h>
#include <stdio.h>
#include <stdlib.h>
int main() {{
  int rank = atoi(getenv("MPI_LOCALRANKID")), ran = 0;
  {choice};
  #pragma {region}
  ran = 1;
  puts(ran ? "host" : "gpu");
}}"""
FORTRAN = """use omp_lib
use openacc
character(8) :: text
integer :: rank, ran = 0
call get_environment_variable("MPI_LOCALRANKID", text)
read (text, *) rank
call {choice}
!${region}
ran = 1
!${end}
print "(a)", trim(merge("host", "gpu ", ran == 1))
end"""

OPENMP = {"region": "omp target map(tofrom: ran)", "end": "omp end target"}
OPENACC = {"region": "acc parallel copy(ran)", "end": "acc end parallel"}
PROGRAMS = {
    "openmp": (C, OPENMP, "omp_set_default_device(rank)"),
    "openmp-fortran": (FORTRAN, OPENMP, "omp_set_default_device(rank)"),
    "openmp-no-choice": (C, OPENMP, ""),
    "openmp-modulo": (C, OPENMP, "omp_set_default_device(rank % omp_get_num_devices())"),
    "openacc": (C, OPENACC, "acc_set_device_num(rank, acc_device_nvidia)"),
    "openacc-fortran": (FORTRAN, OPENACC, "acc_set_device_num(rank, acc_device_nvidia)"),
    "openacc-no-choice": (C, OPENACC, ""),
}


def offloading(node, name):
    text, region, choice = PROGRAMS[name]
    source = node.write("main.c" if text is C else "main.f90", text.format(choice=choice, **region))
    compiler = program("gcc" if text is C else "gfortran")
    model = "-fopenmp" if region is OPENMP else "-fopenacc"
    run(compiler, model, *OFFLOAD, "-s", source, "-o", node.root / "main")
    return node.root / "main"


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_each_rank_of_an_offloading_program_computes_on_its_own_gpu(four, name):
    built = offloading(four, name)
    for way in WAYS:
        result = run(*in_way(way, [find_mpirun("hydra"), "-n", 4], [built]), env=four.env)
        assert result.stdout.split() == ["gpu"] * 4
        assert sorted(four.events("kernel")) == sorted(four.events("context")) == four.gpus


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "variable"),
    [("openmp-no-choice", "OMP_DEFAULT_DEVICE"), ("openacc-no-choice", "ACC_DEVICE_NUM")],
)
def test_a_wrapper_may_name_the_device_in_a_variable(four, name, variable):
    wrapper = ["sh", "-c", f"{variable}=$MPI_LOCALRANKID exec {offloading(four, name)}"]
    assert out(GPUBIND, "--", *wrapper, env=four.env | rank(2, 4)) == "gpu"
    assert four.events("kernel") == [four.gpus[2]]


@pytest.mark.slow
def test_a_library_that_the_program_links_may_pick_the_device(four):
    picks = (
        "void omp_set_default_device(int); void start(int rank) { omp_set_default_device(rank); }"
    )
    library = compile_c(four.root / "libsolver.so", picks, "-fopenmp")
    source = C.format(choice="void start(int); start(rank)", **OPENMP)
    built = compile_c(four.root / "main", source, "-fopenmp", *OFFLOAD, library)
    for way in WAYS:
        job = in_way(way, [find_mpirun("hydra"), "-n", 4], [built])
        assert out(*job, env=four.env).split() == ["gpu"] * 4
        assert sorted(four.events("kernel")) == four.gpus


SHOWS_LIST = """#include <stdio.h>
#include <stdlib.h>
{declarations}
int main(int count, char** words) {{
  if (count > 99) {{ {calls} }}
  puts(getenv("CUDA_VISIBLE_DEVICES") ?: "all");
}}"""


def importing(node, imports, *flags, calls=()):
    """A stripped program that imports these functions and shows its visible list."""
    library = compile_c(node.root / "libapi.so", "".join(f"void {n}() {{}}" for n in imports))
    names = [*imports, *calls]
    source = SHOWS_LIST.format(
        declarations="".join(f"void {name}();" for name in names),
        calls="".join(f"{name}();" for name in names),
    )
    return compile_c(node.root / "main", source, library, *flags, "-s")


def list_of_rank_1(node, *command):
    """It is the same behind gpubind, and beneath a script that gpubind could not see through."""
    env = node.env | rank(1, 4)
    direct = out(GPUBIND, "--", *command, env=env)
    assert out(GPUBIND, "--", "sh", "-c", '"$@"', "sh", *command, env=env) == direct
    return direct


@pytest.mark.parametrize(
    ("name", "visible"),
    [
        ("omp_set_default_device", "all"),
        ("omp_set_default_device_8_", "all"),
        ("OMP_SET_DEFAULT_DEVICE", "all"),
        ("acc_set_device_num_h_", "all"),
        ("omp_get_default_device", "1"),
        ("acc_set_device_type", "1"),
        ("MPI_Comm_split_type", "1"),
    ],
)
def test_an_import_shows_that_a_program_picks_its_gpu_by_its_rank(four, name, visible):
    assert list_of_rank_1(four, importing(four, [name])) == visible


@pytest.mark.slow
@pytest.mark.parametrize("version", [12, 13])
@pytest.mark.parametrize(
    ("imports", "visible"),
    [
        (["MPI_Comm_split_type"], "all"),
        (["MPI_Comm_split_type", "PMPI_Comm_split_type"], "all"),
        (["mpi_comm_split_type_f08_"], "all"),
        (["MPI_Comm_rank"], "1"),
    ],
)
def test_so_does_finding_the_local_rank_beside_nvidias_static_runtime(
    four, version, imports, visible
):
    runtime = tool(f"cuda-{version}/targets/x86_64-linux/lib/libcudart_static.a")
    built = importing(four, imports, runtime, "-Wl,--gc-sections", calls=["cudaSetDevice"])
    assert list_of_rank_1(four, built) == visible


def test_with_a_shared_runtime_the_shim_folds_the_number_instead(four):
    link = [f"-L{SIMULATED}", "-lcudart"]
    built = importing(four, ["MPI_Comm_split_type"], *link, calls=["cudaSetDevice"])
    assert list_of_rank_1(four, built) == "1"


def test_a_damaged_executable_is_left_to_the_kernel(four):
    whole = importing(four, ["omp_set_default_device"]).read_bytes()
    damaged = four.root / "damaged"
    for text in (whole[:20], whole[:100], whole[:900], whole[:24] + b"\xff" * 4000):
        damaged.write_bytes(text)
        damaged.chmod(0o755)
        run(GPUBIND, "--dry-run", "--", damaged, env=four.env | rank(1, 4))


def test_namd_sees_every_gpu(four):
    namd = shutil.copy(CLIENT, four.root / "namd3")
    assert out(GPUBIND, "--", namd, "dlsym", "init", "count", env=four.env | rank(1, 4)) == "0 4"


def test_a_native_programs_arguments_count_only_if_it_is_known_to_run_them(four):
    legacy = importing(four, [])
    assert list_of_rank_1(four, legacy, "-api", "python", "in") == "1"
    assert list_of_rank_1(four, legacy, sys.executable, "train.py") == "1"
    script = ["--no-shim", "--", "sh", "-c", f"{legacy} -api python in"]
    assert out(GPUBIND, *script, env=four.env | rank(1, 4)) == "1"
    profiler = shutil.copy(legacy, four.root / "ncu")
    command = ["--no-shim", "--", profiler, "-o", "out", "python", "train.py"]
    assert out(GPUBIND, *command, env=four.env | rank(1, 4)) == "all"
