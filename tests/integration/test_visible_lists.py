"""Jobs in which a wrapper or a launcher's option sets CUDA_VISIBLE_DEVICES for the ranks."""

import sys

import pytest
from harness.launchers import find_mpirun
from harness.node import CROSSED
from harness.paths import GPUBIND, PROBE
from harness.runs import (
    A,
    B,
    out,
    placements,
)


@pytest.mark.parametrize("mpi", ["hydra", "open-mpi-4", "open-mpi-5"])
def test_ranks_that_bring_a_gpu_each_get_its_whole_slice(node, mpi):
    own = "CUDA_VISIBLE_DEVICES=${MPI_LOCALRANKID:-$OMPI_COMM_WORLD_LOCAL_RANK}"
    start = [find_mpirun(mpi), "-n", 2, "--bind-to", "none"]
    text = out(*start, "sh", "-c", f"{own} exec {GPUBIND} -vv -- {PROBE} 2>&1", env=node.env)
    assert placements(text) == CROSSED
    assert text.count("GPUs of its own") == 2 and "shares a core" not in text


def test_lists_of_several_gpus_for_each_rank_are_kept(four, hydra):
    own = "CUDA_VISIBLE_DEVICES=$((2 * MPI_LOCALRANKID)),$((2 * MPI_LOCALRANKID + 1))"
    text = out(*hydra, "sh", "-c", f"{own} exec {GPUBIND} -- {PROBE}", env=four.env)
    assert placements(text) == [("0,1", f"{B}"), ("2,3", f"{A}")]


@pytest.mark.parametrize(
    ("mpi", "words"),
    [
        ("hydra", "-genv CUDA_VISIBLE_DEVICES 1,2"),
        ("hydra", "env CUDA_VISIBLE_DEVICES=1,2"),
        ("open-mpi-4", "-x CUDA_VISIBLE_DEVICES=1,2"),
        ("open-mpi-5", "-x CUDA_VISIBLE_DEVICES=1,2"),
    ],
)
def test_one_list_for_all_ranks_is_divided(four, mpi, words):
    text = out(find_mpirun(mpi), "-n", 2, *words.split(), GPUBIND, "--", PROBE, env=four.env)
    assert placements(text) == [("1", f"{B}"), ("2", f"{A}")]


def test_a_wrapper_that_only_gives_the_list_a_default_keeps_each_rank_on_its_gpu(node, hydra):
    wrapper = node.script('export CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES:-0}\nexec "$@"')
    assert placements(out(*hydra, GPUBIND, "--", wrapper, PROBE, env=node.env)) == [
        ("0", f"{B}"),
        ("1", f"{A}"),
    ]


@pytest.mark.parametrize(
    "line",
    [
        "export CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES:-$r}",
        ": ${CUDA_VISIBLE_DEVICES:=$r}; export CUDA_VISIBLE_DEVICES",
        'export A=1 "CUDA_VISIBLE_DEVICES=$r"',
        'SET="CUDA_VISIBLE_DEVICES=$r"; eval export $SET',
    ],
)
def test_a_wrapper_that_picks_gpus_by_rank_does_so_for_python_too(node, hydra, line):
    wrapper = node.script(f'r=$MPI_LOCALRANKID\n{line}\nexec "$@"')
    code = "import os; print(os.environ['CUDA_VISIBLE_DEVICES'])"
    text = out(*hydra, GPUBIND, "--", wrapper, sys.executable, "-c", code, env=node.env)
    assert sorted(text.split()) == ["0", "1"]


def test_a_perl_wrapper_may_index_the_jobs_list(node, hydra):
    wrapper = node.write(
        "pick.pl",
        "#!/usr/bin/perl\n$ENV{CUDA_VISIBLE_DEVICES} = "
        "(split /,/, $ENV{CUDA_VISIBLE_DEVICES})[$ENV{MPI_LOCALRANKID}];\nexec @ARGV;",
    )
    wrapper.chmod(0o755)
    text = out(
        *hydra, GPUBIND, "--", wrapper, PROBE, env=node.env | {"CUDA_VISIBLE_DEVICES": "1,0"}
    )
    assert placements(text) == [("1", f"{A}"), ("0", f"{B}")]
