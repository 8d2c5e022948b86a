"""gpubind reproduces the placements that sites publish, and the manual shows how."""

import pytest
import tomllib
from harness.machines import Layout
from harness.paths import EXPECTED_PLACEMENTS, SOURCE
from harness.runs import numbers, plan

MACHINES = tomllib.loads((EXPECTED_PLACEMENTS / "published_machines.toml").read_text())


@pytest.mark.parametrize("name", MACHINES)
def test_the_options_give_the_published_placement(name, tmp_path):
    machine = MACHINES[name]
    layout = Layout(**machine["layout"])
    (tmp_path / "node.xml").write_text(layout.xml())
    document = plan("--topology", tmp_path / "node.xml", *machine.get("options", "").split())
    ranks = document["ranks"]
    assert [row["gpus"][0]["index"] for row in ranks] == list(range(len(ranks)))
    assert [{cpu % layout.core_count() for cpu in row["cpus"]} for row in ranks] == [
        numbers(cores) for cores in machine["cores"].split()
    ]
    if "memory" in machine:
        assert [row["memory_nodes"] for row in ranks] == [
            [int(node)] for node in machine["memory"].split()
        ]
    if "ports" in machine:
        assert [row["env"]["UCX_NET_DEVICES"] for row in ranks] == [
            f"{port}:1" for port in machine["ports"].split()
        ]
    assert not [remark for remark in document["remarks"] if remark["severity"] == "warning"]


def table_row(name, machine):
    placement = "<br>".join(
        f"{what} `{machine[what]}`" for what in ("cores", "memory", "ports") if what in machine
    )
    options = f"`{machine['options']}`" if "options" in machine else "none"
    return f"| {name} | {placement} | {options} | {machine['source']} |"


def test_the_manual_shows_the_same_table():
    lines = (SOURCE / "docs/machines.md").read_text().splitlines()
    assert [line for line in lines if line.startswith("|")][2:] == [
        table_row(name, machine) for name, machine in MACHINES.items()
    ]
