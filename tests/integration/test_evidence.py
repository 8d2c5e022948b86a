"""Who is a rank, what its job was given, and requests that stop the job if they cannot be met."""

import shutil

import pytest
from harness.launchers import WAYS, find_mpirun, in_way
from harness.node import CROSSED, Node
from harness.paths import CLIENT, GPUBIND, PROBE, program, tool
from harness.runs import (
    BOTH,
    PRELOAD,
    A,
    B,
    need_private_network,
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

STALE = {
    "lone": {"LOCAL_RANK": 0},
    "torchrun": worker(0, 2),
    "open-mpi": {"OMPI_COMM_WORLD_LOCAL_RANK": 0, "OMPI_COMM_WORLD_LOCAL_SIZE": 2},
    "hydra": rank(1, 2),
    "pals": {"PALS_LOCAL_RANKID": 0, "PALS_LOCAL_SIZE": 4},
    "jsrun": {"JSM_NAMESPACE_LOCAL_RANK": 0, "JSM_NAMESPACE_LOCAL_SIZE": 2},
    "flux": {"FLUX_TASK_LOCAL_ID": 0, "FLUX_JOB_SIZE": 2, "FLUX_JOB_NNODES": 1},
    "slurm": {"SLURM_LOCALID": 0, "SLURM_STEP_ID": 0, "SLURM_STEP_TASKS_PER_NODE": 2},
}


@pytest.fixture
def hydra():
    return [find_mpirun("hydra"), "-n", 2]


def gpus_and_cpus(text):
    return [(one["GPUBIND_PLACED_GPUS"], one["cpus"]) for one in reports(text)]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("stale", STALE)
@pytest.mark.parametrize("launcher", ["hydra", "open-mpi-4", "srun"])
def test_stale_variables_are_seen_through(schedulers, four, launcher, stale, way):
    start, env = schedulers.two_ranks(launcher)
    around = [program("time"), "-o", "/dev/null"]
    command = in_way(way, start, [PROBE], {"gpus": "1,2"}, around)
    text = out(*command, env=four.env | env | STALE[stale])
    assert gpus_and_cpus(text) == [(four.gpus[1], f"{B}"), (four.gpus[2], f"{A}")]


def test_a_stale_local_rank_does_not_widen_the_view(node, hydra):
    assert (
        placements(out(*hydra, GPUBIND, "--", PROBE, env=node.env | {"LOCAL_RANK": 0})) == CROSSED
    )


def test_a_local_rank_that_is_set_beneath_the_task_beats_the_launcher(node):
    script = f"for r in 0 1; do LOCAL_RANK=$r LOCAL_WORLD_SIZE=2 {GPUBIND} -- {PROBE}; done"
    text = out(find_mpirun("hydra"), "-n", 1, "sh", "-c", script, env=node.env)
    assert gpus_and_cpus(text) == [(node.gpus[0], f"{B}"), (node.gpus[1], f"{A}")]


def test_a_lone_local_rank_binds_but_its_children_may_be_other_ranks(node):
    script = f"{PROBE}; LOCAL_RANK=1 {PROBE}"
    text = out(GPUBIND, "--", "sh", "-c", script, env=node.env | {"LOCAL_RANK": 0})
    assert gpus_and_cpus(text) == [(node.gpus[0], f"{B}"), (node.gpus[1], f"{A}")]


@pytest.mark.parametrize(
    ("variables", "cpus"),
    [({"LOCAL_RANK": "None"}, BOTH), ({"LOCAL_RANK": 1, "LOCAL_SIZE": "10G"}, A)],
)
def test_another_programs_variable_is_ignored_with_a_note(node, variables, cpus):
    result = run(GPUBIND, "--strict", "--", PROBE, env=node.env | variables)
    assert reports(result.stdout)[0]["cpus"] == f"{cpus}"
    assert "is no number" in result.stderr


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", ["flux", "accelerate", "srun"])
def test_a_rank_is_bound_whatever_its_command_is_called(node, hydra, name, way):
    own = shutil.copy(PROBE, node.root / name)
    assert placements(out(*in_way(way, hydra, [own], {"strict": 1}), env=node.env)) == CROSSED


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


def test_with_no_local_size_a_rank_keeps_what_it_was_given(four):
    result = run(GPUBIND, "--", PROBE, env=four.env | {"PALS_LOCAL_RANKID": 2})
    assert placements(result.stdout) == [("2,0,1,3", BOTH)]
    assert "--local-size" in result.stderr


def test_a_plugins_table_lets_tasks_trade_their_cores(four):
    step = STALE["slurm"] | {"CUDA_VISIBLE_DEVICES": 1, "SLURM_GPUS_PER_TASK": 1}
    step |= {"SLURM_CPU_BIND_LIST": "0x1,0x2"}
    command = ["taskset", "-c", A, GPUBIND, "--", PROBE]
    for table, cpu in (
        (f"srun;1={A};2={B}", B),
        (f"srun;1={A}!;2={B}!", A),
        (f"srun;3={A};2={B}", A),
    ):
        assert report(*command, env=four.env | step | {"GPUBIND_TASKS": table})["cpus"] == f"{cpu}"


@pytest.mark.parametrize("launcher", ["hydra", "srun", "torchrun"])
@pytest.mark.parametrize("wrapped", [False, True], ids=["direct", "wrapped"])
def test_no_rank_runs_if_the_gpus_are_not_there(schedulers, four, launcher, wrapped):
    start, env = schedulers.two_ranks(launcher)
    command = in_way("front", start, [PROBE], {"gpus": 9}, ["nice"] if wrapped else [])
    result = run(*command, env=four.env | env, status=None)
    assert result.returncode != 0 and reports(result.stdout) == []
    assert "there is no GPU '9'" in result.stderr


@pytest.mark.parametrize("form", ["direct", "wrapper", "script"])
def test_gpus_can_be_named_on_a_login_node_that_has_none(schedulers, four, tmp_path, form):
    login = Node(tmp_path / "login", ())
    start, env = schedulers.two_ranks("srun")
    lines = [
        f"echo export {name}={four.env[name]}" for name in ("GPUBIND_TOPOLOGY", "GPUBIND_SYSROOT")
    ]
    prolog = login.write("prolog", "\n".join(["#!/bin/sh", *lines]))
    prolog.chmod(0o755)
    job = [*start, f"--task-prolog={prolog}", PROBE]
    script = login.write("job.sh", "#!/bin/sh\n" + " ".join(map(str, job)))
    script.chmod(0o755)
    command = {"direct": job, "wrapper": ["nice", *job], "script": [script]}[form]
    text = out(GPUBIND, "--gpus", "1,2", "--", *command, env=login.env | env)
    assert placements(text) == [("1", f"{B}"), ("2", f"{A}")]
    assert "no GPU" in refusal(GPUBIND, "--gpus", 1, "--", PROBE, env=login.env)


def test_the_preload_says_that_it_picks_no_gpus_for_a_process_with_no_rank(four):
    result = run(CLIENT, "dlsym", "init", "retain:0", env=four.env | PRELOAD | {"GPUBIND_GPUS": 3})
    assert "GPUBIND_GPUS" in result.stderr and "`gpubind -- command`" in result.stderr


@pytest.fixture
def deepspeed(four):
    """The real one, told that torch sees four GPUs. It imports hjson, and launches without it."""
    need_private_network()
    script = four.write(
        "deepspeed",
        f"#!{tool('deepspeed/bin/deepspeed').with_name('python')}\n"
        "import torch\ntorch.cuda.device_count = lambda: 4\n"
        "from deepspeed.launcher.runner import main\nmain()\n",
    )
    script.chmod(0o755)
    return script, {"PYTHONPATH": four.write("stand-ins/hjson.py").parent, "DS_ACCELERATOR": "cuda"}


@pytest.mark.slow
@pytest.mark.parametrize("count", [[], ["--num_gpus=2"]], ids=["counted", "given"])
def test_deepspeed_stays_on_the_jobs_gpus(four, deepspeed, count):
    command, env = deepspeed
    text = out(
        GPUBIND, "--gpus", "1,2", "--", command, *count, "--no_python", PROBE, env=four.env | env
    )
    assert placements(text) == [("1,2", f"{B}"), ("1,2", f"{A}")]


def test_the_flag_that_deepspeed_inserts_is_accepted(node):
    env = node.env | {"LOCAL_RANK": 1, "LOCAL_SIZE": 2, "CROSS_RANK": 0}
    assert report(GPUBIND, "--local_rank=1", "--", PROBE, env=env)["cpus"] == f"{A}"


@pytest.mark.slow
def test_amd_workers_with_virtual_ranks_each_get_their_gpus_cores(schedulers, tmp_path):
    node = Node(tmp_path, pci_id="1002:740f")
    start, _ = schedulers.two_ranks("torchrun")
    result = run(*start, "--virtual-local-rank", GPUBIND, "--strict", "--", PROBE, env=node.env)
    assert gpus_and_cpus(result.stdout) == [(node.gpus[0], f"{B}"), (node.gpus[1], f"{A}")]


def test_a_binding_does_not_hold_in_another_allocation(four):
    other_job = ["env", "SLURM_JOB_ID=8", "SLURM_JOB_GPUS=0,1", "CUDA_VISIBLE_DEVICES=0,1"]
    ranked = [f"{name}={value}" for name, value in rank(0, 1).items()]
    command = [GPUBIND, "--gpus", 1, "--", *other_job, *ranked, PROBE]
    got = report(*command, env=four.env | {"CUDA_VISIBLE_DEVICES": "2,3"})
    assert (got["CUDA_VISIBLE_DEVICES"], got["cpus"]) == ("1", f"{A}")


@pytest.mark.parametrize("damage", ["junk", "v1;awaited=255;undo=A,1,99:x", "v1;host=1;undo="])
def test_a_damaged_grant_harms_nothing(node, damage):
    env = node.env | {"GPUBIND_JOB": damage}
    assert placements(out(GPUBIND, "--", PROBE, env=env | rank(0, 2))) == CROSSED[:1]
    assert report(PROBE, env=env | PRELOAD)["cpus"] == BOTH


def test_remarks_have_codes_in_the_json(node):
    found = plan("--ranks", 3, env=node.env)
    shared = [remark for remark in found["remarks"] if remark["code"] == "shared-core"]
    assert shared and all(remark["severity"] == "warning" for remark in shared)
    assert [r["text"] for r in found["remarks"] if r["severity"] != "reason"] == found["warnings"]
    assert shared[0]["local_rank"] in range(3)
