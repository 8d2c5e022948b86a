"""In the default mode, a job keeps the GPUs that it counts on, its cores and its threads."""

import sys

import pytest
from harness.compiling import compile_c
from harness.launchers import WAYS, find_mpirun, in_way
from harness.node import Node
from harness.paths import CLIENT, GPUBIND, INSTALLED, PROBE, program
from harness.recipes import blocks
from harness.runs import (
    BOTH,
    PRELOAD,
    A,
    B,
    numbers,
    out,
    placements,
    plan,
    rank,
    refusal,
    report,
    reports,
    run,
    worker,
)

LIST = (
    '#include <stdio.h>\n#include <stdlib.h>\nint main() { puts(getenv("CUDA_VISIBLE_DEVICES")); }'
)
OPEN = """import ctypes, os, sys
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
def open_gpu(device):
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device) == 0
    print(*sorted(os.sched_getaffinity(0)), sep=",", flush=True)
"""


@pytest.fixture
def hydra():
    return [find_mpirun("hydra"), "-n", 2]


def script(node, text, name="run.sh"):
    path = node.write(name, f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.mark.parametrize(
    ("library", "seen"),
    [
        ("libnccl.so.2", "0,1"),
        ("libkokkoscore.so.4", "0,1"),
        ("libquda.so", "0,1"),
        ("libpython3.12.so", "1"),
    ],
)
@pytest.mark.parametrize("front", ["", "script", "own-preload", "container"])
def test_a_program_that_links_a_library_which_numbers_gpus_sees_them_all(
    node, library, seen, front
):
    linked = compile_c(node.root / "stand-in.so", "", f"-Wl,-soname,{library}").rename(
        node.root / library
    )
    built = compile_c(
        node.root / "solver", LIST, "-Wl,--no-as-needed", linked, f"-Wl,-rpath,{node.root}"
    )
    command = {
        "": [built],
        "script": [script(node, f"{built}")],
        "own-preload": [script(node, f"export LD_PRELOAD=\n{built} -n 1", "own.sh")],
        "container": [program("bwrap"), "--dev-bind", "/", "/", "--tmpfs", INSTALLED, built],
    }[front]
    env = node.env | rank(1, 2) | {"CUDA_VISIBLE_DEVICES": "0,1"}
    assert out(GPUBIND, "--", *command, env=env) == seen


@pytest.mark.parametrize(
    ("command", "view"),
    [
        ("julia --project x.jl", "all"),
        ("gmx_mpi mdrun -gpu_id 0123", "all"),
        ("gmx_mpi mdrun -nb gpu", "own"),
        ("lmp -k on g 4 -sf kk", "all"),
        ("lmp -k on g 1 -sf kk", "own"),
        ("lmp_mpi -sf gpu -pk gpu 2", "all"),
        ("lmp -sf gpu -in melt", "own"),
        ("./build/all_reduce_perf -b 8", "all"),
        ("apptainer exec --nv image.sif python", "all"),
        ("apptainer exec --nv image.sif /app/train.py", "all"),
        ("singularity exec --bind /usr/lib/python3 image.sif /app/solver", "own"),
        ("./solver --devices=0,1", "all"),
        ("./solver --size 3", "own"),
        ("./fractal -set julia -n 5", "own"),
    ],
)
def test_one_table_tells_who_numbers_the_gpus(tmp_path, command, view):
    (config := tmp_path / "c.toml").write_text(
        '[programs]\n"solver:--devices" = "counts-devices"\n'
    )
    assert plan("--topology", "example", "--config", config, "--", *command.split())["view"] == view


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("drop", ["export LD_PRELOAD=libm.so.6", "unset LD_PRELOAD"])
def test_python_behind_a_wrapper_that_replaces_the_preload_finds_its_gpu(node, hydra, way, drop):
    code = node.write("train.py", OPEN + "open_gpu(int(os.environ['MPI_LOCALRANKID']))")
    outer = script(node, '"$@"', "outer.sh")
    job = in_way(way, hydra, [outer, script(node, f"{drop}\n{sys.executable} {code}")])
    assert sorted(out(*job, env=node.env).split()) == [f"{A}", f"{B}"]


def test_a_script_that_replaces_the_preload_before_its_launcher_is_told(node):
    line = "export LD_PRELOAD={}libm.so.6\nexit\ntorchrun train.py"
    assert "replaces LD_PRELOAD" in refusal(
        GPUBIND, "--strict", "--", script(node, line.format("")), env=node.env
    )
    assert (
        run(
            GPUBIND, "--strict", "--", script(node, line.format("$LD_PRELOAD:")), env=node.env
        ).stderr
        == ""
    )


def test_a_rank_that_fails_for_want_of_gpus_is_told_the_cure(node):
    def said(code, *flags):
        return run(
            GPUBIND, *flags, "--", built, code, env=node.env | rank(1, 2), status=code
        ).stderr

    source = """#include <dlfcn.h>\n#include <stdlib.h>\nint main(int c, char** v) {
      ((int (*)(int))dlsym(dlopen("libcuda.so.1", 1), "cuInit"))(0); exit(atoi(v[1])); }"""
    built = compile_c(node.root / "counter", source)
    assert "saw only 1 of the job's 2" in said(3) and "--view all" in said(3)
    assert said(0) == said(3, "--view", "all") == ""


@pytest.mark.parametrize(
    ("number", "size", "device", "warned"),
    [
        (1, 8, 1, True),
        (2, 8, 2, True),
        (5, 8, 5, False),
        (1, 3, 2, True),
        (3, 4, 3, False),
        (3, 4, 0, False),
    ],
)
def test_a_choice_of_gpu_is_never_changed_silently(four, number, size, device, warned):
    steps = [CLIENT, "lookup", "init", f"retain:{device}"]
    said = run(GPUBIND, "--", *steps, env=four.env | rank(number, size)).stderr
    assert (f"asked for device {device}" in said) == warned


def test_a_wrapper_that_only_gives_the_list_a_default_keeps_each_rank_on_its_gpu(node, hydra):
    wrapper = script(node, 'export CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES:-0}\nexec "$@"')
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
    wrapper = script(node, f'r=$MPI_LOCALRANKID\n{line}\nexec "$@"')
    code = "import os; print(os.environ['CUDA_VISIBLE_DEVICES'])"
    text = out(*hydra, GPUBIND, "--", wrapper, sys.executable, "-c", code, env=node.env)
    assert sorted(text.split()) == ["0", "1"]


@pytest.mark.parametrize("drop", ["LD_PRELOAD=libm.so.6", "-u LD_PRELOAD"])
def test_options_hold_where_env_drops_the_shim_before_a_launcher(node, hydra, drop):
    job = ["--gpus", 1, "--", "env", *drop.split(), *hydra, "printenv", "CUDA_VISIBLE_DEVICES"]
    assert out(GPUBIND, *job, env=node.env).split() == ["1", "1"]
    assert "replaces LD_PRELOAD" in refusal(GPUBIND, "--strict", *job, env=node.env)


@pytest.mark.parametrize(
    ("launcher", "option"),
    [
        ("hydra", "-genv LD_PRELOAD libm.so.6"),
        ("open-mpi-4", "-x LD_PRELOAD=libm.so.6"),
        ("open-mpi-5", "-x LD_PRELOAD=libm.so.6"),
        ("srun", "--export=ALL,LD_PRELOAD=libm.so.6"),
    ],
)
def test_a_launcher_may_give_its_ranks_a_preload(schedulers, four, launcher, option):
    start, env = schedulers.two_ranks(launcher)
    show = ["sh", "-c", "echo $GPUBIND_PLACED_RANK ${LD_PRELOAD%%:*}"]
    text = out(GPUBIND, "--", *start, *option.split(), *show, env=four.env | env)
    assert sorted(text.splitlines()) == ["0 libm.so.6", "1 libm.so.6"]


@pytest.mark.parametrize(
    ("lines", "told"),
    [
        ("export A=1 LD_PRELOAD=x.so; timeout 5 accelerate launch t.py", True),
        ("LD_PRELOAD=x.so; exec python3 -m torch.distributed.run t.py", True),
        ("export LD_PRELOAD=x.so # was $LD_PRELOAD\nmpirun ./a", True),
        ("LD_PRELOAD=x.so ./prepare; mpirun ./a", False),
        ("export LD_PRELOAD=x.so; which mpirun", False),
    ],
)
def test_only_a_launcher_that_runs_without_the_shim_is_told(node, lines, told):
    said = run(GPUBIND, "--", script(node, f"exit\n{lines}"), env=node.env).stderr
    assert ("replaces LD_PRELOAD" in said) == told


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


@pytest.mark.parametrize(
    ("spare", "seen"), [({}, "0,1,2,3"), ({"CUDA_VISIBLE_DEVICES": "2,3"}, "2,3")]
)
def test_a_launcher_beneath_a_rank_sees_what_that_rank_saw(four, spare, seen):
    torchrun = script(
        four, "LOCAL_RANK=1 TORCHELASTIC_RUN_ID=inner printenv CUDA_VISIBLE_DEVICES", "torchrun"
    )
    code = f"import os, subprocess; subprocess.run('{torchrun}', env=os.environ | {spare})"
    env = four.env | worker(0, 2) | {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}
    assert out(GPUBIND, "--", sys.executable, "-c", code, env=env) == seen


def test_a_lone_rank_gets_no_thread_count(node):
    assert "OMP_NUM_THREADS" not in report(GPUBIND, "--", PROBE, env=node.env | rank(0, 1))


def test_a_lone_process_keeps_the_cores_that_slurm_granted_and_its_workers_follow(schedulers, four):
    env = four.env | schedulers.variables("slurm")
    steps = [CLIENT, "lookup", "init", "retain:0", "cpus"]
    said = out("srun", "-n1", "-c2", "--gres=gpu:1", GPUBIND, "--", *steps, env=env)
    assert numbers(said.split()[-1]) == {A, B}
    code = four.write(
        "job.py",
        OPEN + "if __name__ == '__main__':\n import multiprocessing as m\n"
        " (p := m.get_context('spawn').Process(target=open_gpu, args=[2])).start()\n"
        " p.join(); open_gpu(0)",
    )
    line = f"{GPUBIND} -- {sys.executable} {code}"
    whole = ["--exclusive", "-N1", "--gres=gpu:4"]
    run("sbatch", "-W", "-o", four.root / "out", *whole, "--wrap", line, env=env)
    assert (four.root / "out").read_text().split() == [f"{A}", BOTH]
    assert out("srun", "-n1", "-c2", *whole, *line.split(), env=env).split() == [f"{A}", BOTH]


@pytest.mark.parametrize("outer", ["srun", "hydra"])
@pytest.mark.parametrize("bind", ["", f"{GPUBIND} -- "], ids=["preload", "command"])
def test_a_batch_job_that_a_rank_submits_is_no_rank(schedulers, four, outer, bind):
    start, env = schedulers.two_ranks(outer)
    env = four.env | env | schedulers.variables("slurm")
    submit = (
        f"sbatch -W -w n2 -N1 --exclusive --gres=gpu:4 -o {four.root}/out --wrap '{bind}{PROBE}'"
    )
    first = '[ "${MPI_LOCALRANKID:-$SLURM_LOCALID}" = 1 ] || ' + submit
    run(
        *in_way("preload", [*start, "-wn1"] if outer == "srun" else start, ["sh", "-c", first]),
        env=env,
    )
    assert placements((four.root / "out").read_text()) == [("0,1,2,3", BOTH)]


def test_the_first_step_of_a_batch_job_that_a_task_submits_is_bound(schedulers, four):
    start, env = schedulers.two_ranks("srun")
    step = "srun -n2 printenv GPUBIND_PLACED_RANK 2>/dev/null"
    submit = f"sbatch -W -w n2 -N1 --exclusive --gres=gpu:4 -o {four.root}/out --wrap '{step}'"
    first = ["sh", "-c", f"[ $SLURM_LOCALID = 1 ] || {submit}"]
    run(*in_way("preload", [*start, "-wn1"], first), env=four.env | env)
    assert sorted((four.root / "out").read_text().split()) == ["0", "1"]


@pytest.mark.parametrize(
    "shell", ["env TERM=xterm bash -i", "bash --rcfile /dev/null -i", "nice sh -li"]
)
def test_an_interactive_shell_that_is_a_task_keeps_everything(four, shell):
    typed = "echo got $CUDA_VISIBLE_DEVICES $(nproc)\n"
    env = four.env | PRELOAD | rank(0, 2) | {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}
    assert "got 0,1,2,3 2" in out(*shell.split(), env=env, stdin_text=typed)


@pytest.mark.parametrize("front", [[GPUBIND, "--"], []], ids=["command", "preload"])
def test_a_world_of_one_costs_a_process_nothing(node, front):
    code = (
        OPEN
        + "os.environ.update(RANK='0', LOCAL_RANK='0', WORLD_SIZE='1')\nopen_gpu(0); open_gpu(1)"
    )
    assert out(*front, sys.executable, "-c", code, env=node.env | PRELOAD).split() == [BOTH, BOTH]


def test_a_late_rank_that_uses_another_gpu_is_planned_once_and_follows_it(four):
    code = OPEN + "os.environ.update(LOCAL_RANK='0', WORLD_SIZE='2'); open_gpu(2)"
    result = run(sys.executable, "-c", code, env=four.env | PRELOAD)
    assert (result.stdout, result.stderr) == (f"{A}\n", "")


def test_a_late_first_rank_may_swap_gpus_with_the_rank_that_it_starts(node):
    code = node.write(
        "job.py",
        OPEN + "import subprocess\nif 'LOCAL_RANK' in os.environ: sys.exit(open_gpu(0))\n"
        "os.environ.update(LOCAL_RANK='0', WORLD_SIZE='2')\n"
        "child = dict(os.environ, LOCAL_RANK='1')\n"
        "worker = subprocess.Popen([sys.executable, __file__], env=child)\n"
        "open_gpu(1); worker.wait()",
    )
    assert run(GPUBIND, "--", sys.executable, code, env=node.env).stderr == ""


def test_ranks_that_all_open_device_0_keep_their_cores_in_use(node, hydra):
    text = out(*hydra, GPUBIND, "--", sys.executable, "-c", OPEN + "open_gpu(0)", env=node.env)
    assert set().union(*map(numbers, text.split())) == {A, B}


def test_a_child_that_uses_no_gpu_hears_nothing_of_its_parents_local_rank(four):
    env = four.env | PRELOAD | {"LOCAL_RANK": 0}
    assert run("sh", "-c", "echo hi 2>&1", env=env).stderr == ""
    assert "shares a core" in run(CLIENT, "dlsym", "init", env=env).stderr


@pytest.mark.parametrize("launcher", ["hydra", "open-mpi-4", "srun"])
@pytest.mark.parametrize("way", WAYS)
def test_unbind_gives_a_ranks_helper_all_that_the_job_has(schedulers, four, launcher, way):
    start, env = schedulers.two_ranks(launcher)
    helper = ["sh", "-c", f"{GPUBIND} --unbind -- nice {PROBE}"]
    found = reports(out(*in_way(way, start, helper, {"gpus": "1,2"}), env=four.env | env))
    keys = ("cpus", "policy", "CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS", "GPUBIND_PLACED_RANK")
    assert [[one.get(key) for key in keys] for one in found] == [
        [BOTH, "default", "1,2", None, None]
    ] * 2


def test_the_prolog_of_the_manual_drains_only_a_node_whose_gpus_are_broken(node, tmp_path):
    (recipe,) = [block for block in blocks("docs/administrators.md", "sh") if "Prolog" in block]
    prolog = ["sh", "-c", recipe.replace("/opt/gpubind", f"{INSTALLED}")]
    bare = Node(tmp_path / "bare", ()).env
    run(*prolog, env=bare)
    run(*prolog, env=node.env)
    run(*prolog, env=bare | {"SLURM_JOB_GPUS": 0}, status=1)
    run(*prolog, env=node.env | {"SIM_FAULT": "cuInit=999"}, status=1)
