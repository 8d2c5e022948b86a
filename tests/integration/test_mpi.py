"""Under the real Open MPI 4 and 5, and MPICH."""

import socket

import pytest
from harness.launchers import find_mpirun
from harness.node import CROSSED, Node
from harness.paths import GPUBIND, PROBE, SHIM, tool
from harness.runs import BASE, BOTH, A, B, need_private_network, out, placements, reports, run


@pytest.fixture(params=["open-mpi-4", "open-mpi-5"])
def open_mpi(request):
    return find_mpirun(request.param)


@pytest.fixture
def hydra():
    return find_mpirun("hydra")


@pytest.fixture(params=["open-mpi-4", "open-mpi-5", "hydra"])
def mpirun(request):
    return find_mpirun(request.param)


def test_gpubind_behind_mpirun(node, mpirun):
    result = run(mpirun, "-n", 2, GPUBIND, "--", PROBE, env=node.env)
    assert (placements(result.stdout), result.stderr) == (CROSSED, "")
    assert {(one["policy"], one["omp_threads"]) for one in reports(result.stdout)} == {
        ("prefer", "1")
    }


def test_gpubind_in_front_of_mpirun(node, mpirun):
    assert (
        placements(out(GPUBIND, "--gpus", "1,0", "--", mpirun, "-n", 2, PROBE, env=node.env))
        == CROSSED[::-1]
    )


def test_only_the_preload(node, mpirun):
    assert placements(out(mpirun, "-n", 2, PROBE, env=node.env | {"LD_PRELOAD": SHIM})) == CROSSED


def test_several_programs_with_a_rank_that_takes_no_gpu(tmp_path, mpirun):
    env = Node(tmp_path, (A,)).env | {"GPUBIND_CPU_ONLY_RANKS": 0}
    part = ["-n", 1, GPUBIND, "--", PROBE]
    assert placements(out(mpirun, *part, ":", *part, env=env)) == [("", f"{B}"), (None, f"{A}")]


def test_a_taskset_around_mpirun_is_a_limit(node, mpirun):
    found = placements(out("taskset", "-c", B, mpirun, "-n", 2, GPUBIND, "--", PROBE, env=node.env))
    assert found == [("0", f"{B}"), ("1", f"{B}")]


def test_open_mpis_default_binding_is_redone(node, open_mpi):
    assert [cpus for _, cpus in placements(out(open_mpi, "-n", 2, PROBE))] == [f"{A}", f"{B}"]
    # Neither of these two flags asks mpirun for a binding.
    command = ["--report-bindings", GPUBIND, "--cpus-per-rank", 1, "--", PROBE]
    assert placements(out(open_mpi, "-n", 2, *command, env=node.env)) == CROSSED


@pytest.mark.parametrize(
    ("flags", "env"),
    [
        ("--bind-to core", {}),
        ("--map-by slot:PE=1", {}),
        ("--mca hwloc_base_binding_policy core", {}),
        ("", {"OMPI_MCA_hwloc_base_binding_policy": "core"}),
    ],
)
def test_an_explicit_open_mpi_binding_is_kept(node, open_mpi, flags, env):
    result = run(open_mpi, "-n", 2, *flags.split(), GPUBIND, "--", PROBE, env=node.env | env)
    assert [cpus for _, cpus in placements(result.stdout)] == [f"{A}", f"{B}"]
    assert "turn off the binding" in result.stderr


@pytest.mark.parametrize(
    ("version", "folder", "name"),
    [(4, ".openmpi", "base"), (5, ".openmpi", "default"), (5, ".prte", "default")],
)
@pytest.mark.slow
def test_a_binding_in_open_mpis_file_of_parameters_is_kept(node, version, folder, name):
    command = [find_mpirun(f"open-mpi-{version}"), "-n", 2, GPUBIND, "--", PROBE]
    for start, cpus in (("", [A, B]), ("# ", [B, A])):
        node.write(f"{folder}/mca-params.conf", f"{start}hwloc_{name}_binding_policy = core\n")
        found = placements(out(*command, env=node.env | {"HOME": node.root}))
        assert [int(own) for _, own in found] == cpus


@pytest.mark.parametrize(
    ("flags", "kept"),
    [
        ("", False),
        ("-genv I_MPI_PIN_DOMAIN core", True),
        ("-binding cell=core", True),
    ],
)
@pytest.mark.slow
def test_intel_mpis_pinning_is_redone_only_if_it_is_the_default(node, flags, kept):
    need_private_network()
    mpirun = tool("intel-mpi/bin/mpirun")
    env = node.env | {"PATH": f"{mpirun.parent}:{BASE['PATH']}"}
    command = [mpirun, *flags.split(), "-n", 2, GPUBIND, "--", PROBE]
    found = [cpus for _, cpus in placements(out(*command, env=env))]
    assert found == ([f"{A}", f"{B}"] if kept else [f"{B}", f"{A}"])


def test_a_global_rank_and_size_come_from_the_real_launcher(node, mpirun):
    show = [GPUBIND, "--env", "X={global_rank}/{global_size}", "--", "printenv", "X"]
    assert sorted(out(mpirun, "-n", 2, *show, env=node.env).split()) == ["0/2", "1/2"]


def test_a_lone_open_mpi_rank_gets_back_all_cores(node, open_mpi):
    assert placements(out(open_mpi, "-n", 1, GPUBIND, "--", PROBE, env=node.env)) == [(None, BOTH)]


def test_open_mpi_is_told_to_pass_the_options_to_other_nodes(node):
    open_mpi = find_mpirun("open-mpi-4")
    # Stands in for ssh: it runs the command here, with none of our variables.
    agent = node.write("agent", '#!/bin/sh\nshift\nexec env -i PATH="$PATH" sh -c "$*"\n')
    agent.chmod(0o755)
    remote = ["--mca", "plm_rsh_agent", agent, "--host", "far-node:2"]
    assert (
        placements(out(GPUBIND, "--", open_mpi, *remote, "-n", 2, PROBE, env=node.env)) == CROSSED
    )


def test_open_mpi_accepts_the_emitted_rankfile(node, open_mpi):
    # Open MPI 5 cannot read a path that has a hyphen.
    node.write("ranks", out(GPUBIND, "plan", "--emit", "openmpi", env=node.live) + "\n")
    found = placements(out(open_mpi, "-n", 2, "--rankfile", "ranks", PROBE, cwd=node.root))
    assert [cpus for _, cpus in found] == [f"{B}", f"{A}"]


def test_the_emitted_script_binds_as_gpubind_does(node, hydra):
    script = node.write("bind.sh", out(GPUBIND, "plan", "--emit", "sh", env=node.env))
    emitted = out(hydra, "-n", 2, "sh", script, PROBE)
    assert placements(emitted) == CROSSED
    assert {(one["policy"], one["omp_threads"]) for one in reports(emitted)} == {("prefer", "1")}


def test_pbs_gives_hydras_ranks_the_gpus_of_its_file(tmp_path, hydra):
    node = Node(tmp_path, (A, A, B, B))
    host = socket.gethostname()
    gpu_file = node.write(
        "gpus", f"\ufeff{host}-gpu3\r\nother-gpu0\r\n\r\n{host.upper()}-GPU1 \r\n"
    )
    found = placements(
        out(hydra, "-n", 2, GPUBIND, "--", PROBE, env=node.env | {"PBS_GPUFILE": gpu_file})
    )
    assert found == [("3", f"{B}"), ("1", f"{A}")]
