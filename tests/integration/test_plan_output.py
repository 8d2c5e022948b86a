"""What `gpubind plan` draws and emits."""

import os
import pty
import re
import xml.etree.ElementTree as ElementTree

import pytest
from harness.node import large_xml
from harness.paths import GPUBIND
from harness.runs import (
    out,
    plan,
    rank,
    run,
)

EXAMPLE = [GPUBIND, "plan", "--topology", "example"]


def in_terminal(*command, env):
    main, side = pty.openpty()
    run(*command, env=env, stdout=side)
    text = os.read(main, 1 << 16).decode()
    os.close(main)
    os.close(side)
    return text


@pytest.mark.parametrize("ranks", [1, 16, 192])
def test_16_gpus_and_384_threads_fit_80_columns(node, ranks):
    topology = node.write("large.xml", large_xml(4, 48, 16))
    text = out(GPUBIND, "plan", "--topology", topology, "--ranks", ranks)
    assert max(map(len, text.splitlines())) == 80 and text.isascii() and "\x1b" not in text
    cells = " ".join(re.findall(r"^\|(?: cores| {6})(.*)", text, re.MULTILINE)).split()
    assert cells == [str(core * ranks // 192) for core in range(192)]


def test_what_is_idle_or_anothers_is_shown():
    text = out(*EXAMPLE, "--ranks", 1, "--gpus", 0, env={"CUDA_VISIBLE_DEVICES": "0,1"})
    assert re.findall(r"GPU \d +\S+  (.*)", text) == [
        "not this job's",
        "not this job's",
        "rank 0",
        "idle",
    ]
    assert "| cores 0 0 0 0  . . . ." in text


def test_each_rank_has_a_colour_unless_colour_is_unwelcome():
    colours = set(re.findall(r"\x1b\[1;38;5;(\d+)m(\d)\x1b", in_terminal(*EXAMPLE, env={})))
    assert len(colours) == len({colour for colour, _ in colours}) == 4
    for env in ({"NO_COLOR": 1}, {"TERM": "dumb"}):
        assert "\x1b" not in in_terminal(*EXAMPLE, env=env)


def test_names_from_a_file_stay_text(node):
    nic = (
        '<object type="PCIDev" pci_busid="0000:40:00.0" '
        'pci_type="0207 [15b3:1021] [0000:0000] 00">\n'
        '<object type="OSDev" name="&lt;b&gt;&quot;$(touch x)" osdev_type="3"/>\n</object>\n'
        '<object type="PCIDev"'
    )
    node.topology.write_text(node.topology.read_text().replace('<object type="PCIDev"', nic, 1))
    name = plan(env=node.env)["ranks"][0]["nic"]
    assert re.fullmatch(r"\w+touch\w+", name)
    run(GPUBIND, "plan", "--svg", node.root / "plan.svg", env=node.env)
    texts = [element.text for element in ElementTree.parse(node.root / "plan.svg").iter()]
    assert f"NIC {name}"[:16] in texts and "rank 1" in texts


def test_a_visible_list_stays_text_in_the_emitted_script(node):
    name = "GPU-$(touch x)'`touch x`"
    script = out(*EXAMPLE, "--ranks", 1, "--emit", "sh", env={"CUDA_VISIBLE_DEVICES": name})
    command = ["sh", node.write("bind.sh", script), "printenv", "CUDA_VISIBLE_DEVICES"]
    assert out(*command, cwd=node.root) == name
    assert not (node.root / "x").exists()
    assert "no place for this rank" in run(*command, env=rank(1, 2), status=125).stderr


def test_the_emitted_script_passes_over_a_variable_that_names_no_rank(node):
    script = node.write("bind.sh", out(GPUBIND, "plan", "--emit", "sh", env=node.env))
    show = ["sh", script, "printenv", "CUDA_VISIBLE_DEVICES"]
    assert out(*show, env={"LOCAL_RANK": -1}) == "0"
    assert out(*show, env=rank(1, 2) | {"LOCAL_RANK": "None"}) == "1"


def test_a_template_stays_text(node):
    text = '$(touch x) \'{{rank}}\' "`touch x`" ${HOME} {"a": {rank}}\nB=1'
    expected = text.replace("{{rank}}", "{rank}", 1).replace(": {rank}", ": 1")
    flags = ["--env", f"A={text}", "--env", "C={gpu}"]
    script = node.write("bind.sh", out(GPUBIND, "plan", "--emit", "sh", *flags, env=node.env))
    for launcher in (["sh", script], [GPUBIND, *flags, "--"]):
        shown = out(*launcher, "printenv", "A", "C", env=node.env | rank(1, 2), cwd=node.root)
        assert shown == expected + "\n1"
    assert not (node.root / "x").exists()


def test_remarks_have_codes_in_the_json(node):
    found = plan("--ranks", 3, env=node.env)
    shared = [remark for remark in found["remarks"] if remark["code"] == "shared-core"]
    assert shared and all(remark["severity"] == "warning" for remark in shared)
    assert [r["text"] for r in found["remarks"] if r["severity"] != "reason"] == found["warnings"]
    assert shared[0]["local_rank"] in range(3)
