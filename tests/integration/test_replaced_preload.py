"""Jobs in which a script, `env` or a launcher replaces LD_PRELOAD, and so drops the shim."""

import sys

import pytest
from harness.launchers import WAYS, in_way
from harness.paths import GPUBIND
from harness.programs import OPEN_GPU
from harness.runs import (
    A,
    B,
    out,
    refusal,
    run,
)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("drop", ["export LD_PRELOAD=libm.so.6", "unset LD_PRELOAD"])
def test_python_behind_a_wrapper_that_replaces_the_preload_finds_its_gpu(node, hydra, way, drop):
    code = node.write("train.py", OPEN_GPU + "open_gpu(int(os.environ['MPI_LOCALRANKID']))")
    outer = node.script('"$@"', "outer.sh")
    job = in_way(way, hydra, [outer, node.script(f"{drop}\n{sys.executable} {code}")])
    assert sorted(out(*job, env=node.env).split()) == [f"{A}", f"{B}"]


def test_a_script_that_replaces_the_preload_before_its_launcher_is_told(node):
    line = "export LD_PRELOAD={}libm.so.6\nexit\ntorchrun train.py"
    assert "replaces LD_PRELOAD" in refusal(
        GPUBIND, "--strict", "--", node.script(line.format("")), env=node.env
    )
    assert (
        run(
            GPUBIND, "--strict", "--", node.script(line.format("$LD_PRELOAD:")), env=node.env
        ).stderr
        == ""
    )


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
    said = run(GPUBIND, "--", node.script(f"exit\n{lines}"), env=node.env).stderr
    assert ("replaces LD_PRELOAD" in said) == told
