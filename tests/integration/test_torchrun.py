"""Under the real torchrun, with real Python clients over the simulated driver."""

import pytest
from harness.node import Node
from harness.paths import GPUBIND, PHYSICS, PROBE, SCRIPTS, SHIM, program, tool
from harness.runs import A, B, need_private_network, out, placements, reports, run


@pytest.fixture
def python():
    return tool("python/bin/python")


@pytest.fixture
def torchrun():
    need_private_network()
    return [tool("python/bin/torchrun"), "--standalone", "--nproc-per-node", 2]


@pytest.mark.parametrize("way", ["worker", "front", "preload"])
def test_an_unchanged_ddp_script_finishes_bound(node, torchrun, python, way):
    command = {
        "worker": [*torchrun, "--no-python", GPUBIND, "--", python],
        "front": [GPUBIND, "--", *torchrun],
        "preload": ["env", f"LD_PRELOAD={SHIM}", *torchrun],
    }[way]
    text = out(*command, SCRIPTS / "ddp.py", PROBE, env=node.env)
    assert placements(text) == [(None, f"{B}"), (None, f"{A}")]
    assert [
        (one["LOCAL_RANK"], one["OMP_NUM_THREADS"], one["policy"]) for one in reports(text)
    ] == [("0", "1", "prefer"), ("1", "1", "prefer")]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (None, ["0000", "1010"]),
        ([], ["0000", "1111"]),
        (["--view", "own", "--steer", "none"], ["0000", "3333"]),
        (["--gpus", "2,5"], ["2222", "5555"]),
    ],
    ids=["without-gpubind", "steered", "own-view", "chosen-gpus"],
)
def test_script_physics_library_and_collector_share_the_ranks_gpu(
    tmp_path, torchrun, flags, expected
):
    node = Node(tmp_path, (B, A) * 3)
    front = [] if flags is None else [GPUBIND, *flags, "--"]
    lines = sorted(
        out(*front, *torchrun, SCRIPTS / "simulate.py", PHYSICS, env=node.env).splitlines()
    )
    assert [
        "".join(str(node.gpus.index(gpu)) for gpu in line.split()[1:]) for line in lines
    ] == expected
    assert set(node.events("context")) == {node.gpus[int(digit)] for digit in "".join(expected)}


def test_virtual_local_ranks_keep_the_gpu_that_torchrun_gave(node, torchrun):
    text = out(*torchrun, "--virtual-local-rank", "--no-python", GPUBIND, "--", PROBE, env=node.env)
    assert placements(text) == [("0", f"{B}"), ("1", f"{A}")]


def test_python_with_torch_is_left_alone(python):
    script = (
        "import os, torch; "
        "print(torch.ones(9).sum(), torch.get_num_threads(), os.sched_getaffinity(0))"
    )
    with_shim = run(python, "-c", script, env={"LD_PRELOAD": SHIM})
    assert (with_shim.stdout, with_shim.stderr) == (run(python, "-c", script).stdout, "")


def test_pycuda_is_linked_to_the_driver_and_gets_lazy_peer_access(node, python):
    # It binds all its references when it is loaded, and calls few. The rest get "not supported".
    (module,) = python.parent.parent.glob("lib/python3.??/site-packages/pycuda/_driver*.so")
    simulated = node.env["LD_LIBRARY_PATH"] / "libcuda.so.1"
    wanted, present = (
        {
            word
            for word in out("nm", "-D", path).split()
            if word.startswith("cu") and "@" not in word
        }
        for path in (module, simulated)
    )
    filler = node.root / "filler.so"
    source = "".join(f"int {name}(void) {{ return 801; }}\n" for name in wanted - present)
    run(program("gcc"), "-shared", "-xc", "-", "-o", filler, stdin_text=source)

    for preload in (f"{filler}", f"{SHIM}:{filler}"):
        assert (
            out(python, SCRIPTS / "pycuda_copy.py", env=node.env | {"LD_PRELOAD": preload})
            == "data"
        )
    assert node.events("copy") == ["staged", "direct"]
