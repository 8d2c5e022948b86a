"""Under a real Flux, with each of its affinity options."""

import pytest
from harness.node import Node
from harness.paths import GPUBIND, PROBE, SHIM
from harness.runs import BOTH, out, placements, run


@pytest.fixture
def env(schedulers, tmp_path):
    return Node(tmp_path, (1, 1, 0, 0)).env | schedulers.variables("flux")


def tasks(text):
    """The placements in the order of Flux's labels."""
    lines = sorted(text.splitlines())
    return [placements(line.split(": ", 1)[1])[0] for line in lines]


def job(flags, *command, env):
    return tasks(out("flux", "run", "--label-io", *flags.split(), *command, env=env))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-N1 -n2 -g2", [("0,1", "1"), ("2,3", "0")]),
        ("-N1 -n2 -g2 -o cpu-affinity=off", [("0,1", "1"), ("2,3", "0")]),
        ("-N1 -n2 -g2 -o gpu-affinity=off", [("0,1", "1"), ("2,3", "0")]),
        ("-N1 -n2 -g2 -o gpu-affinity=per-task", [("0,1", "1"), ("2,3", "0")]),
        ("-N1 -n2 -g2 -o gpu-affinity=map:2-3;0-1", [("2,3", "0"), ("0,1", "1")]),
        ("-N1 -n2 -g1 -o cpu-affinity=per-task", [("0", "0"), ("1", "1")]),
        ("-N1 -n2 -g2 -o cpu-affinity=map:1;0", [("0,1", "1"), ("2,3", "0")]),
        (
            "-N1 -n2 -g2 -o cpu-affinity=per-task -o gpu-affinity=per-task",
            [("0,1", "0"), ("2,3", "1")],
        ),
        ("-N2 -n2 -c2 -g2", None),
        ("-N2 -n4 -g2", [("0,1", "1"), ("2,3", "0")] * 2),
        ("-N2 -n4 -g2 -o gpu-affinity=per-task", [("0,1", "1"), ("2,3", "0")] * 2),
        ("-N2 -n4 -g2 --taskmap=cyclic", [("0,1", "1")] * 2 + [("2,3", "0")] * 2),
    ],
)
def test_a_job(env, flags, expected):
    expected = expected or job(flags, PROBE, env=env)  # all that Flux gave
    assert job(flags, GPUBIND, "--", PROBE, env=env) == expected


def test_uneven_tasks_on_two_nodes(env):
    flags = "-N2 -n3 -g2"
    *_, lone = job(flags, PROBE, env=env)
    assert job(flags, GPUBIND, "--", PROBE, env=env) == [("0,1", "1"), ("2,3", "0"), lone]


def test_where_flux_does_not_answer_a_task_keeps_its_gpus_and_says_so(env):
    deaf = ["env", "FLUX_URI=local:///nonexistent", GPUBIND, "--", PROBE]
    result = run("flux", "run", "--label-io", "-N1", "-n2", "-g1", *deaf, env=env)
    assert [visible for visible, _ in tasks(result.stdout)] == ["0,1", "0,1"]
    assert "Flux does not tell" in result.stderr


def test_under_the_preload_an_allocation_is_whole_and_its_tasks_are_bound(env, tmp_path):
    script = f"{PROBE} >shell; flux run --label-io -N2 -n4 {PROBE} >tasks"
    allocate = ["flux", "alloc", "-N2", "-x", "--conf=resource.noverify=true"]
    run(*allocate, "sh", "-c", script, env=env | {"LD_PRELOAD": SHIM}, cwd=tmp_path)
    assert placements((tmp_path / "shell").read_text()) == [("0,1,2,3", BOTH)]
    assert sorted(cpus for _, cpus in tasks((tmp_path / "tasks").read_text())) == [
        "0",
        "0",
        "1",
        "1",
    ]
