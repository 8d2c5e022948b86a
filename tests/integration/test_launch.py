"""`gpubind -- command`: what the program gets, read back from the kernel."""

import json
import os
import shutil
import signal
import sys

import pytest
from harness.node import Node
from harness.paths import GPUBIND, INSTALLED, PROBE, RESTRICT, SHIM, program
from harness.runs import (
    BOTH,
    A,
    B,
    out,
    placements,
    plan,
    rank,
    refusal,
    report,
    run,
    started,
    worker,
)


def test_each_rank_and_its_child_are_next_to_their_gpu(node):
    found = [placements(out(GPUBIND, "--", PROBE, env=node.env | rank(r, 2))) for r in (0, 1)]
    assert found == [[("0", f"{B}")], [("1", f"{A}")]]


@pytest.mark.parametrize(
    ("mode", "policy"), [("prefer",) * 2, ("bind",) * 2, ("interleave",) * 2, ("none", "default")]
)
def test_the_memory_policy_reaches_the_kernel(mode, policy):
    got = report(GPUBIND, "--memory", mode, "--", PROBE, env=rank(0, 1))
    assert got["policy"] == got["child_policy"] == policy
    assert got["nodes"] == ("" if mode == "none" else got["GPUBIND_PLACED_MEMORY"])


def test_the_users_own_memory_policy_and_taskset_stay(node):
    got = report(
        program("numactl"),
        "--interleave=all",
        f"--physcpubind={A}",
        GPUBIND,
        "--",
        PROBE,
        env=node.env | rank(0, 2),
    )
    assert (got["policy"], got["cpus"]) == ("interleave", f"{A}")


def test_plan_and_dry_run_show_what_a_run_applies(node):
    env = node.live | {"CUDA_VISIBLE_DEVICES": "1,0"}
    for row in plan("--ranks", 2, env=env)["ranks"]:
        as_rank = env | rank(row["local_rank"], 2)
        assert json.loads(out(GPUBIND, "--dry-run", "--json", "--", PROBE, env=as_rank))[
            "ranks"
        ] == [row]
        got = report(GPUBIND, "--", PROBE, env=as_rank)
        assert [int(got["cpus"])] == row["cpus"]
        variables = out(GPUBIND, "--", "env", env=as_rank).splitlines()
        assert {f"{name}={value}" for name, value in row["env"].items()} <= set(variables)


def test_the_program_keeps_the_pid_the_arguments_and_the_exit_status():
    words = ["", "a b", "--gpus", "--", "$x\n'é"]
    script = "import json, os, sys; print(json.dumps([os.getpid(), sys.argv[1:]])); sys.exit(42)"
    with started(GPUBIND, "--", sys.executable, "-c", script, *words, env=rank(0, 1)) as process:
        assert json.loads(process.stdout.read()) == [process.pid, words]
        assert process.wait() == 42


@pytest.mark.parametrize(
    "how", [[GPUBIND, "--"], ["env", f"LD_PRELOAD={SHIM}"]], ids=["launcher", "preload"]
)
def test_the_program_keeps_its_descriptors_and_signals(how):
    def prepare():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        os.close(0)

    with open(os.devnull) as extra:
        options = {
            "env": rank(0, 1) | {"GPUBIND_CACHE": "off"},
            "preexec_fn": prepare,
            "pass_fds": [extra.fileno()],
        }
        for command in (["ls", "/proc/self/fd"], ["grep", "^Sig[BIP]", "/proc/self/status"]):
            assert out(*how, *command, **options) == out(*command, **options)
    run(*how, "sh", "-c", "kill -TERM $$", env=rank(0, 1), status=-signal.SIGTERM)


def test_running_it_twice_changes_nothing(node):
    for flags in ([], ["--gpus", "1"], ["--view", "own"]):
        once = [GPUBIND, *flags, "--"]
        env = node.env | worker(1, 2)
        single, double = run(*once, "env", env=env), run(*once, *once, "env", env=env)
        assert (double.stdout, double.stderr) == (single.stdout, single.stderr)


def test_a_second_gpubind_in_a_rank_adds_its_flags(node):
    twice = [GPUBIND, "--", "sh", "-c", f"{GPUBIND} --gpus 1,0 -- {PROBE}"]
    result = run(*twice, env=node.env | rank(0, 2))
    assert (placements(result.stdout), result.stderr) == ([("1", f"{A}")], "")


def test_a_second_gpubind_keeps_a_rank_whose_wrapper_has_dropped_a_record(node):
    once = [GPUBIND, "--", "env", "-u", "GPUBIND_JOB"]
    show = ["printenv", "GPUBIND_STATE", "OMP_NUM_THREADS"]
    env = node.env | rank(1, 2)
    assert out(*once, GPUBIND, "--", *show, env=env) == out(*once, *show, env=env)


def test_a_dry_run_reads_a_config_file_that_is_a_pipe(node):
    command = [GPUBIND, "--dry-run", "--config", "/dev/stdin", "--", "true"]
    said = out(*command, env=node.env | rank(0, 2), stdin_text="omp-threads = 7\n")
    assert "OMP_NUM_THREADS=7" in said


@pytest.mark.parametrize("inner", [[GPUBIND, "--"], []], ids=["launcher", "shim"])
def test_an_inner_rank_divides_the_outer_share(tmp_path, inner):
    node = Node(tmp_path, (A, A, B, A))
    variables = [f"{name}={value}" for name, value in worker(1, 2).items()]
    got = report(
        GPUBIND, "--gpus", "2,3", "--", "env", *variables, *inner, PROBE, env=node.env | rank(0, 1)
    )
    assert (got["CUDA_VISIBLE_DEVICES"], got["GPUBIND_PLACED_GPUS"]) == ("2,3", node.gpus[3])
    assert (got["cpus"], got["OMP_NUM_THREADS"]) == (f"{A}", "1")


def test_a_process_that_is_no_rank_keeps_everything(node):
    got = report(GPUBIND, "--", PROBE, env=node.env | {"SLURM_LOCALID": 0, "SLURM_JOB_ID": 7})
    assert (got["cpus"], got["policy"]) == (BOTH, "default")
    assert not {"CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS", "GPUBIND_PLACED_RANK"} & set(got)


def test_with_no_gpu_the_ranks_split_the_cores(tmp_path):
    env = Node(tmp_path, ()).env
    found = [report(GPUBIND, "--strict", "--", PROBE, env=env | rank(r, 2))["cpus"] for r in (0, 1)]
    assert found == [f"{A}", f"{B}"]


def test_where_memory_policies_are_refused_the_program_still_runs(node):
    container = [RESTRICT, "no-mempolicy", GPUBIND]
    result = run(*container, "--", PROBE, env=node.env | rank(0, 2))
    assert (placements(result.stdout), result.stderr) == ([("0", f"{B}")], "")
    assert (
        "CAP_SYS_NICE" in run(*container, "--memory", "bind", "--", "true", env=rank(0, 1)).stderr
    )
    assert "--strict" in refusal(*container, "--strict", "--", "echo", env=rank(0, 1))


def test_a_python_program_sees_every_gpu(node, tmp_path):
    script = tmp_path / "train"
    script.write_text(f"#!{sys.executable}\nimport os\nprint(os.environ['CUDA_VISIBLE_DEVICES'])")
    script.chmod(0o755)
    listed = node.env | {"CUDA_VISIBLE_DEVICES": "0,1"}
    for command in ([script], [sys.executable, script]):
        assert out(GPUBIND, "--", *command, env=listed | rank(1, 2)) == "0,1"


def test_the_shim_joins_the_users_own_preload():
    env = rank(0, 1) | {"LD_PRELOAD": "libm.so.6"}
    assert out(GPUBIND, "--", "printenv", "LD_PRELOAD", env=env) == f"libm.so.6:{SHIM}"
    assert out(GPUBIND, "--no-shim", "--", "printenv", "LD_PRELOAD", env=env) == "libm.so.6"


def test_the_launcher_alone_binds_and_says_that_the_shim_is_missing(node, tmp_path):
    shutil.copy(INSTALLED / "libexec/gpubind-tools", tmp_path)
    result = run(shutil.copy(GPUBIND, tmp_path), "--", PROBE, env=node.env | rank(0, 2))
    assert placements(result.stdout) == [("0", f"{B}")]
    assert "--no-shim" in result.stderr


def test_the_launcher_never_loads_cuda(node):
    env = node.live | rank(0, 2) | {"LD_DEBUG": "files"}
    loaded = run(GPUBIND, "--", "true", env=env).stderr
    assert "libc.so" in loaded and "libcuda" not in loaded and "libnvidia" not in loaded


def test_verbose_says_why(node):
    said = run(GPUBIND, "-vv", "--", "true", env=node.env | rank(1, 2)).stderr
    assert "from MPI_LOCALRANKID" in said and f"next to GPU {node.gpus[1]}" in said
    assert all(line.startswith("gpubind[") and ":1]: " in line for line in said.splitlines())
