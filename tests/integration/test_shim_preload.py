"""With nothing but LD_PRELOAD: ranks are bound, and every other process is left alone."""

import re
import shutil
import sys

import pytest
from harness.paths import FIXTURES, GPUBIND, PROBE, SHIM, SIMULATED, SOURCE, need_root, program
from harness.runs import BOTH, PRELOAD, A, B, out, placements, rank, report, run, started, worker


@pytest.mark.parametrize("variables", [rank(0, 2), worker(1, 2)], ids=["mpi", "torchrun"])
def test_a_rank_gets_what_the_launcher_would_give(node, variables):
    launched = report(GPUBIND, "--", PROBE, env=node.env | variables)
    assert report(PROBE, env=node.env | variables | PRELOAD) | {"pid": 0} == launched | {"pid": 0}
    assert launched["cpus"] != BOTH


def test_openmp_counts_the_ranks_cores_and_runs_on_them(node):
    env = node.env | rank(0, 2) | {"OMP_PROC_BIND": "true"}
    assert [report(PROBE, env=env)[key] for key in ("omp_threads", "omp_cpus")] == ["2", BOTH]
    assert [report(PROBE, env=env | PRELOAD)[key] for key in ("omp_threads", "omp_cpus")] == [
        "1",
        f"{B}",
    ]


def test_a_script_that_is_a_rank_keeps_its_pid_and_arguments(node):
    script = node.write("a job.sh", '#!/bin/sh -e\necho "$$|$0|$#|$2|$GPUBIND_PLACED_CPUS"\n')
    script.chmod(0o755)
    with started(script, "", "b c", env=node.env | rank(0, 2) | PRELOAD) as process:
        assert process.stdout.read() == f"{process.pid}|{script}|2|b c|{B}\n"


def test_a_descendant_keeps_the_affinity_that_it_was_given(node):
    assert report("taskset", "-c", A, PROBE, env=node.env | rank(0, 2) | PRELOAD)["cpus"] == f"{A}"


def test_a_launcher_under_the_preload_applies_its_own_flags(node):
    assert placements(
        out(GPUBIND, "--gpus", 1, "--", PROBE, env=node.env | rank(0, 1) | PRELOAD)
    ) == [("1", f"{A}")]


def test_on_failure_a_rank_is_warned_once_and_runs_unbound(node, tmp_path):
    for trouble in ({"GPUBIND_GPUS": 9} | PRELOAD, {"LD_PRELOAD": shutil.copy(SHIM, tmp_path)}):
        result = run(PROBE, env=node.env | rank(0, 2) | trouble)
        assert placements(result.stdout) == [(None, BOTH)]
        assert result.stderr.count("runs unbound") == 1
        assert (
            run(
                PROBE, env=node.env | rank(0, 2) | trouble | {"GPUBIND_STRICT": 1}, status=125
            ).stdout
            == ""
        )


@pytest.mark.parametrize(
    "variables",
    [{}, {"SLURM_LOCALID": 0}, {"GPUBIND_STATE": "junk"}],
    ids=["plain", "batch", "junk"],
)
def test_a_shell_that_is_no_rank_is_untouched(node, variables):
    script = (
        "env | grep -v LD_PRELOAD; ls /proc/self/fd; "
        "grep -E '^(Cpus|Mems|Sig[BIC])' /proc/self/status"
    )
    with_shim = run("bash", "-c", script, env=node.env | variables | PRELOAD)
    assert (with_shim.stdout, with_shim.stderr) == (
        run("bash", "-c", script, env=node.env | variables).stdout,
        "",
    )


def test_a_program_that_opens_the_shim_itself_is_not_restarted(node):
    script = (
        f"import ctypes, os; print('once', flush=True); ctypes.CDLL('{SHIM}'); "
        "print(len(os.sched_getaffinity(0)))"
    )
    assert out(sys.executable, "-c", script, env=node.env | rank(0, 2)) == "once\n2"


@pytest.mark.parametrize("order", [1, -1], ids=["shim-first", "shim-last"])
def test_the_loader_answers_as_without_the_shim(node, order):
    command = [FIXTURES / "loader_check", FIXTURES / "libplugin.so"]
    wrapper = FIXTURES / "libwrapper.so"
    expected = out(*command, env=node.env | {"LD_PRELOAD": wrapper})
    assert "finds itself: 1" in expected and "forks: 20" in expected
    assert (
        out(*command, env=node.env | {"LD_PRELOAD": ":".join(map(str, [SHIM, wrapper][::order]))})
        == expected
    )


def test_a_static_program_is_bound_by_the_launcher(node):
    show = [program("busybox"), "grep", "Cpus_allowed_list", "/proc/self/status"]
    assert out(GPUBIND, "--", *show, env=node.env | rank(0, 2)).split()[1] == f"{B}"


def test_a_setuid_program_takes_no_orders(node, public_path):
    need_root()
    built = public_path / "setuid"
    source = (
        "#include <stdlib.h>\n#include <sys/auxv.h>\n"
        'int main() { return 2 * getauxval(AT_SECURE) + !!getenv("GPUBIND_STATE"); }'
    )
    # Linked in, as /etc/ld.so.preload would have it: the loader drops LD_PRELOAD here.
    run(
        program("gcc"),
        "-xc",
        "-",
        "-xnone",
        "-Wl,--no-as-needed",
        SHIM,
        f"-Wl,-rpath,{SHIM.parent}",
        "-o",
        built,
        stdin_text=source,
    )
    run(built, env=node.env | rank(0, 2), status=1)
    built.chmod(0o4755)
    as_other = ["setpriv", "--reuid=65534"]
    assert run(*as_other, built, env=node.env | rank(0, 2), status=2).stderr == ""


def test_it_needs_only_libc_and_exports_only_its_hooks():
    needed = re.findall(r"NEEDED.*\[(.*)\]", out("readelf", "-d", SHIM))
    assert needed == ["libc.so.6"]
    exported = {line.split()[-1] for line in out("nm", "-D", "--defined-only", SHIM).splitlines()}
    assert exported == set((SOURCE / "tests/fixtures/exports.txt").read_text().split())


def test_the_simulated_driver_has_every_hooked_call():
    hooked = set(re.findall(r"\bcu[A-Z]\w+", out("nm", "-D", "--defined-only", SHIM)))
    simulated = re.findall(r" T (\w+)", out("nm", "-D", SIMULATED / "libcuda.so.1"))
    assert len(hooked) > 90 and hooked <= set(simulated)
