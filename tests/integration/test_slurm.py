"""Under a real Slurm with GPU GRES."""

import pytest
from harness.node import Node
from harness.paths import GPUBIND, PROBE, SHIM, program, tool
from harness.recipes import recipes
from harness.runs import (
    BASE,
    A,
    B,
    out,
    placements,
    report,
    reports,
    run,
    wait_until,
)

TWO_TASKS = ["srun", "-N1", "-n2"]


@pytest.fixture
def env(schedulers, tmp_path):
    return Node(tmp_path, (1, 1, 0, 0)).env | schedulers.variables("slurm")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-n2 --gres=gpu:4", [("0,1", "1"), ("2,3", "0")]),
        ("-n2 --gres=gpu:4 --cpu-bind=none", [("0,1", "1"), ("2,3", "0")]),
        ("-n2 --gres=gpu:4 --cpu-bind=cores", [("0,1", "1"), ("2,3", "0")]),
        ("-n2 --gres=gpu:4 --cpu-bind=mask_cpu:0x1,0x2", [("2,3", "0"), ("0,1", "1")]),
        ("-n2 --gres=gpu:4 --mem-bind=local", [("2,3", "0"), ("0,1", "1")]),
        ("-n2 --gres=gpu:4 --gpu-bind=closest", [("2,3", "0"), ("0,1", "1")]),
        ("-n2 --gpus-per-task=2", [("0,1", "1"), ("2,3", "0")]),
        ("-n2 --gres=gpu:4 --gpu-bind=map_gpu:3,0", [("3", "0"), ("0", "1")]),
    ],
)
def test_a_step(env, flags, expected):
    assert placements(out("srun", "-N1", *flags.split(), GPUBIND, "--", PROBE, env=env)) == expected


def test_tasks_with_equal_closest_lists_share_them_out(env):
    # Four tasks fit on two CPUs only as a step of a job that is already granted.
    job = "salloc -N1 -n2 --gres=gpu:4"
    step = f"{job} srun -n4 -O --gpu-bind=closest --cpu-bind=map_cpu:0,0,1,1".split()
    assert placements(out(*step, PROBE, env=env)) == [("2,3", "0")] * 2 + [("0,1", "1")] * 2
    found = placements(out(*step, GPUBIND, "--", PROBE, env=env))
    assert found == [("2", "0"), ("3", "0"), ("0", "1"), ("1", "1")]


def test_one_gpu_for_each_task_is_kept(env):
    step = [*TWO_TASKS, "--gpus-per-task=1"]
    given = [visible for visible, _ in placements(out(*step, PROBE, env=env))]
    assert [
        visible for visible, _ in placements(out(*step, GPUBIND, "--", PROBE, env=env))
    ] == given
    assert len(set(given)) == 2


def test_a_job_with_part_of_the_node_stays_inside_it(env):
    step = ["srun", "-n1", "--gres=gpu:1", "--cpu-bind=cores"]
    assert placements(out(*step, GPUBIND, "--", PROBE, env=env)) == placements(
        out(*step, PROBE, env=env)
    )


def test_uneven_tasks_on_two_nodes(env):
    step = ["srun", "-N2", "-n3", "--exclusive", "--gres=gpu:4"]
    _, _, lone = placements(out(*step, PROBE, env=env))
    assert lone[0] == "0,1,2,3"
    found = placements(out(*step, GPUBIND, "--", PROBE, env=env))
    assert found == [("0,1", "1"), ("2,3", "0"), lone]


def test_gpubind_in_front_of_srun(env):
    found = placements(
        out(GPUBIND, "--gpus", "3,0", "--", *TWO_TASKS, "--gres=gpu:4", PROBE, env=env)
    )
    assert found == [("3", "0"), ("0", "1")]


def test_the_preload_in_a_batch_script_binds_the_tasks_and_not_the_shell(env, tmp_path):
    script = f"export LD_PRELOAD={SHIM}; {PROBE} >shell; srun {PROBE}"
    batch(env, tmp_path, "-N1 -n2", script)
    assert placements((tmp_path / "shell").read_text()) == [("0,1,2,3", "0,1")]
    assert placements((tmp_path / "tasks").read_text()) == [("0,1", "1"), ("2,3", "0")]


@pytest.mark.parametrize("place", [0, 1], ids=["outside", "inside"])
def test_torchrun_inside_srun(env, place):
    torchrun = [tool("python/bin/torchrun"), "--standalone", "--nproc-per-node=2", "--no-python"]
    parts = [torchrun]
    parts.insert(place, [GPUBIND, "--gpus", "1,2", "--"])
    text = out("srun", "-n1", "-c2", "--gres=gpu:4", *parts[0], *parts[1], PROBE, env=env)
    assert placements(text) == [("1,2", "1"), ("1,2", "0")]
    assert [one["LOCAL_RANK"] for one in reports(text)] == ["0", "1"]


@pytest.mark.parametrize("choice", [[], ["--gpus", "3,1"]], ids=["masks", "map"])
def test_srun_accepts_the_emitted_flags(env, choice):
    flags = out(GPUBIND, "plan", "--ranks", 2, *choice, "--emit", "slurm", env=env).split()
    step = [*TWO_TASKS, "--gres=gpu:4"]
    assert placements(out(*step, *flags, PROBE, env=env)) == placements(
        out(*step, GPUBIND, *choice, "--", PROBE, env=env)
    )


def test_the_manuals_recipe(env, tmp_path):
    (tmp_path / "a.out").symlink_to(PROBE)
    run("sbatch", "--wait", "--output=tasks", stdin_text=recipes("Slurm")[0], env=env, cwd=tmp_path)
    assert placements((tmp_path / "tasks").read_text()) == [("0,1", "1"), ("2,3", "0")]


def batch(env, directory, flags, script, front=()):
    """The output of a batch job. `sbatch --wait` would take seconds to notice its end."""
    submit = ["sbatch", "--gres=gpu:4", "--output=tasks", *flags.split()]
    run(*front, *submit, "--wrap", f"{script}; : >done", env=env, cwd=directory)
    wait_until((directory / "done").exists)
    return (directory / "tasks").read_text()


def test_open_mpi_with_no_count_in_a_batch_job_on_two_nodes(env, tmp_path):
    script = f"{program('mpirun.openmpi')} {GPUBIND} -- {PROBE}"
    found = placements(batch(env, tmp_path, "-N2 --ntasks-per-node=2", script))
    assert sorted(found) == [("0,1", "1")] * 2 + [("2,3", "0")] * 2


@pytest.mark.parametrize("srun", ["srun", "nice srun", "srun --export=HOME", "srun --export NONE"])
def test_ranks_are_bound_though_the_job_exports_nothing(env, tmp_path, srun):
    variables = " ".join(f"{name}={value}" for name, value in (BASE | env).items())
    script = f"export {variables}; {GPUBIND} --strict -- {srun} {PROBE}"
    found = placements(batch(env, tmp_path, "-N1 -n2 --export=NONE", script))
    assert found == [("0,1", "1"), ("2,3", "0")]


def test_an_interactive_shell_keeps_the_whole_job(env, tmp_path):
    shell = [*TWO_TASKS, "--gpus-per-node=4", "--pty", "bash", "--norc"]
    typed = f"{PROBE} >{tmp_path}/shell; exit\n"
    line = " ".join(["env", f"LD_PRELOAD={SHIM}", *shell])
    run(program("script"), "-qec", line, "/dev/null", stdin_text=typed, env=env)
    assert placements((tmp_path / "shell").read_text())[0][0] == "0,1,2,3"


def test_gpubind_in_front_of_sbatch_confines_the_script_and_its_steps(env, tmp_path):
    batch(env, tmp_path, "-N1 -n2", f"{PROBE} >shell; srun {PROBE}", [GPUBIND, "--gpus=1,2", "--"])
    assert placements((tmp_path / "shell").read_text()) == [("1,2", "0,1")]
    assert placements((tmp_path / "tasks").read_text()) == [("1", "1"), ("2", "0")]


def test_torchrun_on_each_task_divides_that_tasks_share(env):
    torchrun = [tool("python/bin/torchrun"), "--standalone", "--nproc-per-node=2", "--no-python"]
    text = out(*TWO_TASKS, "--gres=gpu:4", GPUBIND, "--", *torchrun, PROBE, env=env)
    assert placements(text) == [("0,1", "1")] * 2 + [("2,3", "0")] * 2
    assert len({one["GPUBIND_PLACED_GPUS"] for one in reports(text)}) == 4


def test_a_plugins_table_lets_tasks_trade_their_cores(four):
    step = {"SLURM_LOCALID": 0, "SLURM_STEP_ID": 0, "SLURM_STEP_TASKS_PER_NODE": 2}
    step |= {"CUDA_VISIBLE_DEVICES": 1, "SLURM_GPUS_PER_TASK": 1}
    step |= {"SLURM_CPU_BIND_LIST": "0x1,0x2"}
    command = ["taskset", "-c", A, GPUBIND, "--", PROBE]
    for table, cpu in (
        (f"srun;1={A};2={B}", B),
        (f"srun;1={A}!;2={B}!", A),
        (f"srun;3={A};2={B}", A),
    ):
        assert report(*command, env=four.env | step | {"GPUBIND_TASKS": table})["cpus"] == f"{cpu}"
