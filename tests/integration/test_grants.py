"""A job's GPUs and ranks, wherever its scheduler or launcher names them."""

import sys

import pytest
from harness.node import CROSSED
from harness.paths import GPUBIND, PROBE
from harness.runs import BOTH, A, out, placements, plan, rank, refusal, run, worker


def planned(node, variables, *flags):
    """The positions of the GPUs that get a rank, and the warnings."""
    document = plan(*flags, env=node.live | variables)
    gpus = [node.gpus.index(gpu["pci"]) for row in document["ranks"] for gpu in row["gpus"]]
    return gpus, [text for text in document["warnings"] if "shares a core" not in text]


@pytest.mark.parametrize(
    "variables",
    [
        {"SGE_HGR_gpu": "2 3"},
        {"SGE_HGR_gpu": " gpu3  gpu2 gpu2\r"},
        {"SGE_GPU": "2,3"},
        {"_CONDOR_AssignedGPUs": "CUDA2, CUDA3"},
        {"_CONDOR_AssignedGPUs": "GPU-2-c0f,GPU-3-c0f"},
        {"LSB_JOBID": 7, "CUDA_VISIBLE_DEVICES1": 2, "CUDA_VISIBLE_DEVICES2": 3},
        {"PBS_JOBID": "7.head", "CUDA_VISIBLE_DEVICES": "GPU-2-c0ffee,GPU-3-c0ffee"},
        {"NVIDIA_VISIBLE_DEVICES": "2,3"},
        {"NVIDIA_VISIBLE_DEVICES": "GPU-2-c0ffee,GPU-3-c0ffee"},
        {"NVIDIA_VISIBLE_DEVICES": "nvidia.com/gpu=2,nvidia.com/gpu=3"},
    ],
    ids=lambda variables: " ".join(map(str, variables.values())).strip(),
)
def test_a_grant_that_nothing_enforces_is_honoured(four, variables):
    env = four.live | variables
    assert planned(four, variables) == ([2, 3], [])
    ((visible, _),) = placements(out(GPUBIND, "--", PROBE, env=env))
    assert visible in ("2,3", "GPU-2-c0ffee,GPU-3-c0ffee")


@pytest.mark.parametrize(
    "value", ["all", "void", "none", "", "nvidia.com/gpu=all", "/var/run/nvidia-container-devices"]
)
def test_a_containers_variable_that_names_no_gpus_takes_none_away(four, value):
    assert planned(four, {"NVIDIA_VISIBLE_DEVICES": value}) == ([0, 1, 2, 3], [])


@pytest.mark.parametrize("value", ["2,3", "0,1", "void"])
def test_a_container_that_hides_the_other_gpus_keeps_its_own(four, value):
    four.hide(0, 1)
    assert planned(four, {"NVIDIA_VISIBLE_DEVICES": value}) == ([2, 3], [])


def test_a_visible_list_and_the_safe_mode_go_before_a_grant(four):
    grant = {"SGE_HGR_gpu": "2 3"}
    assert planned(four, grant | {"CUDA_VISIBLE_DEVICES": 1}) == ([1], [])
    assert placements(out(GPUBIND, "--mode=safe", "--", PROBE, env=four.env | grant)) == [
        (None, BOTH)
    ]


def test_a_grant_of_a_gpu_that_is_not_there_stops_the_job_unless_it_is_a_containers(four):
    error = refusal(GPUBIND, "--", PROBE, env=four.env | {"SGE_HGR_gpu": "3 4"})
    assert "SGE_HGR_gpu" in error and "set CUDA_VISIBLE_DEVICES" in error
    gpus, (note,) = planned(four, {"NVIDIA_VISIBLE_DEVICES": "3,4"})
    assert gpus == [0, 1, 2, 3] and "NVIDIA_VISIBLE_DEVICES" in note


def test_grid_engines_ids_may_count_from_1(four):
    assert planned(four, {"SGE_HGR_gpu": "GPU3 GPU4"}) == ([2, 3], [])
    assert planned(four, {"SGE_HGR_gpu": "GPU0 GPU1"}) == ([0, 1], [])
    gpus, (doubt,) = planned(four, {"SGE_HGR_gpu": "GPU1 GPU2"})
    assert gpus == [1, 2] and "count from 1" in doubt


@pytest.mark.parametrize(
    ("grant", "visible"),
    [("2", "GPU-2-c0ffee"), ("0", "MIG-aa11,MIG-bb22,MIG-cc33"), ("0:1", "MIG-bb22")],
)
def test_a_grant_counts_cards_and_not_their_mig_instances(four, grant, visible):
    four.write(f"proc/driver/nvidia/capabilities/gpu{four.minor(0)}/mig/gi1/access")
    instances = ",".join(f"{four.gpus[0]}=MIG-{name}" for name in ("aa11", "bb22", "cc33"))
    env = four.live | {"SIM_MIG": instances, "NVIDIA_VISIBLE_DEVICES": grant}
    assert out(GPUBIND, "--", "printenv", "CUDA_VISIBLE_DEVICES", env=env) == visible


def test_a_program_that_fails_on_the_nodes_number_for_its_gpu_is_told_why(four):
    script = "import ctypes, sys; cuda = ctypes.CDLL('libcuda.so.1'); cuda.cuInit(0)\n"
    script += "sys.exit(cuda.cuDeviceGet(ctypes.byref(ctypes.c_int()), 2))"
    command, env = [sys.executable, "-c", script], four.env | {"SGE_HGR_gpu": 2}
    said = run(GPUBIND, "--", *command, env=env, status=101).stderr
    assert "SGE_HGR_gpu" in said and "--mode safe" in said
    run(GPUBIND, "--mode", "safe", "--", *command, env=env)


def test_htcondors_way_to_say_no_gpu(four):
    assert planned(four, {"CUDA_VISIBLE_DEVICES": 10000}, "--ranks", 1) == ([], [])


@pytest.mark.parametrize("folder", ["SGE_JOB_SPOOL_DIR", "_CONDOR_SCRATCH_DIR"])
def test_a_lone_rank_keeps_the_cores_that_these_schedulers_grant(four, folder):
    env = four.env | rank(0, 1) | {"CUDA_VISIBLE_DEVICES": 2}
    assert placements(out(GPUBIND, "--", PROBE, env=env)) == [("2", f"{A}")]
    assert placements(out(GPUBIND, "--", PROBE, env=env | {folder: "/spool/7"})) == [("2", BOTH)]


def test_horovods_ranks_are_seen(node):
    def as_rank(number):
        variables = {"HOROVOD_LOCAL_RANK": number, "HOROVOD_LOCAL_SIZE": 2}
        return out(GPUBIND, "--", PROBE, env=node.env | variables)

    assert placements(as_rank(0) + "\n" + as_rank(1)) == CROSSED


def task(number):
    return {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_LOCALID": number} | {
        "SLURM_STEP_TASKS_PER_NODE": 2,
        "SLURM_GPUS_ON_NODE": 2,
        "SLURM_STEP_GPUS": "0,1",
        "SLURM_CPU_BIND_TYPE": "mask_cpu:",
        "SLURM_CPU_BIND_LIST": "0x1,0x2",
        "CUDA_VISIBLE_DEVICES": number,
    }


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURMD_TRES_BIND": "gres/gpu:per_task:1"},
        {"SLURMD_TRES_BIND": "gres/nic:closest+gres/gpu:verbose,map:0,1"},
        {"SLURM_TRES_BIND": "gres/gpu:Mask:0x1,0x2+gres/nic:closest"},
        {"SLURM_TRES_BIND": "gres/gpu:single:1+gres/nic:closest"},
        {"SLURM_TRES_PER_TASK": "cpu=1,gres/gpu:a100=1"},
    ],
    ids=lambda variables: next(iter(variables.values())),
)
def test_current_slurms_ways_to_give_each_task_a_gpu(node, variables):
    if (A, BOTH) != (0, "0,1"):
        pytest.skip("the masks are of CPUs 0 and 1")
    outputs = [
        out("taskset", "-c", r, GPUBIND, "--", PROBE, env=node.env | task(r) | variables)
        for r in (0, 1)
    ]
    assert placements("\n".join(outputs)) == CROSSED


def test_slurm_counts_mig_instances(node):
    for position in (0, 1):
        node.write(f"proc/driver/nvidia/capabilities/gpu{node.minor(position)}/mig/gi1/access")
    names = ["MIG-aa11", "MIG-bb22", "MIG-cc33", "MIG-dd44"]
    instances = ",".join(f"{node.gpus[at // 2]}={name}" for at, name in enumerate(names))
    env = node.live | {"SIM_MIG": instances, "SLURM_JOB_GPUS": "0,1,2,3"}
    rows = plan("--ranks", 4, env=env | {"CUDA_VISIBLE_DEVICES": "0,1,2,3"})["ranks"]
    assert [row["env"]["CUDA_VISIBLE_DEVICES"] for row in rows] == names


SHOW = ["--env", "X={global_rank}/{global_size} {rank}/{size}", "--", "printenv", "X"]


@pytest.mark.parametrize(
    ("variables", "text"),
    [
        (rank(1, 2) | {"PMI_RANK": 5, "PMI_SIZE": 8, "RANK": 3}, "5/8 1/2"),
        (worker(1, 2) | {"RANK": 7, "WORLD_SIZE": 8}, "7/8 1/2"),
        (task(1) | {"SLURM_PROCID": 3, "SLURM_NTASKS": 9, "SLURM_STEP_NUM_TASKS": 4}, "3/4 1/2"),
        ({"GPUBIND_LOCAL_RANK": 1, "GPUBIND_LOCAL_SIZE": 2}, "1/2 1/2"),
        ({}, "0/1 0/1"),
    ],
    ids=["hydra", "torchrun", "srun", "by-hand", "no-rank"],
)
def test_env_has_the_global_rank_and_size(node, variables, text):
    assert run(GPUBIND, *SHOW, env=node.env | variables).stdout.strip() == text


def test_a_global_number_that_is_not_told_is_an_error(node):
    assert "global rank" in refusal(GPUBIND, *SHOW, env=node.env | rank(1, 2))


def test_a_dry_run_spells_control_characters_out(node):
    value = "a\x1b[31m'\\\tb"
    text = out(GPUBIND, "--dry-run", "--env", f"X={value}", "--", "true", env=node.env)
    assert "\x1b" not in text
    assert out("bash", "-c", text.splitlines()[-1] + '; printf %s "$X"') == value
