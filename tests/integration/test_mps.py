"""A site's own MPS set-up. The daemon is a stand-in with the real one's name and pid file."""

import shutil

import pytest
from harness.node import CROSSED
from harness.paths import CLIENT, GPUBIND, PROBE, RUNTIME_USER
from harness.runs import BOTH, A, B, out, placements, rank, run, started

PIPES = "CUDA_MPS_PIPE_DIRECTORY"


def both_ranks(node, *command, env=None):
    outputs = [out(GPUBIND, *command, env=node.env | rank(r, 2) | (env or {})) for r in (0, 1)]
    return placements("\n".join(outputs))


def test_a_client_gets_no_index_and_keeps_its_near_cores(node):
    assert both_ranks(node, "--", PROBE, env={PIPES: node.root}) == [(None, f"{B}"), (None, f"{A}")]


def test_a_wrapper_may_name_the_daemon_after_gpubind_has_bound_the_rank(node):
    wrapper = ["sh", "-c", f'{PIPES}=/tmp/mps-$MPI_LOCALRANKID exec "$0"', PROBE]
    assert both_ranks(node, "--", *wrapper) == [(None, f"{B}"), (None, f"{A}")]


def test_a_client_keeps_the_jobs_whole_list(node):
    wrapper = ["sh", "-c", f'{PIPES}=/tmp/mps-$MPI_LOCALRANKID exec "$0"', PROBE]
    found = both_ranks(node, "--", *wrapper, env={"CUDA_VISIBLE_DEVICES": "0,1"})
    assert found == [("0,1", f"{B}"), ("0,1", f"{A}")]


def test_the_pid_file_of_a_daemon_that_has_ended_changes_nothing(node):
    node.write("tmp/nvidia-mps/nvidia-cuda-mps-control.pid", out("sh", "-c", "echo $$"))
    assert both_ranks(node, "--", PROBE) == CROSSED


def test_a_client_that_asks_for_its_own_view_gets_a_uuid(node):
    found = both_ranks(node, "--view", "own", "--", PROBE, env={PIPES: node.root})
    assert found == [("GPU-0-c0ffee", f"{B}"), ("GPU-1-c0ffee", f"{A}")]


@pytest.mark.parametrize("folder", ["tmp/nvidia-mps", "pipes"])
@pytest.mark.parametrize("daemons_list", [None, "1"])
def test_indexes_stay_only_with_a_daemon_that_has_every_gpu(node, folder, daemons_list):
    with started("cat", env={"CUDA_VISIBLE_DEVICES": daemons_list}) as daemon:
        node.write(f"{folder}/nvidia-cuda-mps-control.pid", f"{daemon.pid}\n")
        env = {PIPES: node.root / folder} if folder == "pipes" else {}
        found = both_ranks(node, "--", PROBE, env=env)
    assert found == (CROSSED if daemons_list is None else [(None, f"{B}"), (None, f"{A}")])


def test_the_client_of_a_one_gpu_daemon_runs_on_that_gpu(node):
    env = node.env | rank(1, 2) | {PIPES: node.root, "SIM_GPUS": node.gpus[1]}
    result = run(GPUBIND, "--", RUNTIME_USER, "dlsym", "use-runtime", "where", "cpus", env=env)
    assert (result.stdout.split()[1:], result.stderr) == ([node.gpus[1], f"{A}"], "")
    steps = ["init", "retain:0", "where"]
    other = run(GPUBIND, "--", CLIENT, "dlsym", *steps, env=env | {"SIM_GPUS": node.gpus[0]})
    assert other.stdout.split()[-1] == node.gpus[0] and "MPS daemon" in other.stderr


@pytest.mark.parametrize(("given", "seen"), [(None, None), ("1,0", "1,0")])
def test_a_daemon_that_a_rank_starts_sees_the_jobs_gpus_and_cores(node, given, seen):
    daemon = shutil.copy(PROBE, node.root / "nvidia-cuda-mps-control")
    env = node.env | rank(0, 2) | {"CUDA_VISIBLE_DEVICES": given}
    found = placements(out(GPUBIND, "--", "sh", "-c", f"{daemon}; {PROBE}", env=env))
    assert sorted(found, key=lambda one: one[1] != BOTH) == [
        (seen, BOTH),
        ("1", f"{A}") if given else ("0", f"{B}"),
    ]


def test_a_daemon_keeps_the_list_that_its_wrapper_gives_it(node):
    daemon = shutil.copy(PROBE, node.root / "nvidia-cuda-mps-control")
    script = f"for gpu in 0 1; do CUDA_VISIBLE_DEVICES=$gpu {daemon}; done"
    found = placements(out(GPUBIND, "--", "sh", "-c", script, env=node.env | rank(0, 2)))
    assert found == [("0", BOTH), ("1", BOTH)]
