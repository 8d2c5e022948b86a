"""`--gpus` keeps a job on the GPUs that it names, and stops the job if they are not there."""

import pytest
from harness.launchers import in_way
from harness.node import CROSSED, Node
from harness.paths import CLIENT, GPUBIND, PROBE, tool
from harness.runs import (
    BOTH,
    PRELOAD,
    A,
    B,
    need_private_network,
    out,
    placements,
    rank,
    refusal,
    report,
    reports,
    run,
)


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


def test_on_a_node_with_no_gpu_a_scripts_options_are_passed_on_with_a_note(tmp_path):
    login = Node(tmp_path, ())
    result = run(GPUBIND, "--gpus", 1, "--", login.script("echo $GPUBIND_GPUS"), env=login.env)
    assert result.stdout == "1\n" and "note: " in result.stderr


def test_the_preload_says_that_it_picks_no_gpus_for_a_process_with_no_rank(four):
    result = run(CLIENT, "dlsym", "init", "retain:0", env=four.env | PRELOAD | {"GPUBIND_GPUS": 3})
    assert "GPUBIND_GPUS" in result.stderr and "`gpubind -- command`" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("count", [[], ["--num_gpus=2"]], ids=["counted", "given"])
def test_deepspeed_stays_on_the_jobs_gpus(four, deepspeed, count):
    command, env = deepspeed
    text = out(
        GPUBIND, "--gpus", "1,2", "--", command, *count, "--no_python", PROBE, env=four.env | env
    )
    assert placements(text) == [("1,2", f"{B}"), ("1,2", f"{A}")]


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
