"""What `gpubind` does by itself, when it needs gpubind-tools, and how often the shim asks it."""

import shutil
import sys
from pathlib import Path

import pytest
from harness.compiling import compile_c
from harness.leases import SHOW
from harness.node import Node
from harness.paths import GPUBIND, INSTALLED, PROBE, SHIM
from harness.runs import A, B, out, placements, rank, refusal, run


@pytest.fixture
def tree(tmp_path):
    """A copy of the installed tree, which the test may damage."""
    return shutil.copytree(INSTALLED, tmp_path / "tree", symlinks=True)


def test_a_launch_that_finds_the_cache_needs_no_tools(node, tree):
    launch = [tree / "bin/gpubind", "--cache", node.root, "--", PROBE]
    first = placements(out(*launch, env=node.live | rank(0, 2)))
    (tree / "libexec/gpubind-tools").unlink()
    assert placements(out(*launch, env=node.live | rank(0, 2))) == first


@pytest.mark.parametrize("words", [["status"], ["--cache", "off", "--", "echo"]])
def test_without_the_tools_the_error_says_what_to_install(tree, words):
    (tree / "libexec/gpubind-tools").unlink()
    assert "libexec/gpubind-tools is missing" in refusal(tree / "bin/gpubind", *words)


def test_a_library_that_the_tools_cannot_load_is_named(node):
    broken = {"LD_LIBRARY_PATH": node.write("broken/libhwloc.so.15").parent}
    said = refusal(GPUBIND, "--cache", "off", "--", "echo", env=broken)
    assert "libhwloc.so.15" in said and "install hwloc" in said


def test_what_the_loader_or_a_preload_prints_does_not_garble_an_answer(node):
    source = '#include <unistd.h>\n__attribute__((destructor)) void f() { write(1, "bye\\n", 4); }'
    env = node.env | rank(0, 2) | {"LD_SHOW_AUXV": 1}
    chatty = compile_c(node.root / "chatty.so", source)
    for front, preload in ([GPUBIND, "--"], chatty), ([], SHIM):
        result = run(*front, "printenv", "GPUBIND_PLACED_CPUS", env=env | {"LD_PRELOAD": preload})
        assert f"{B}" in result.stdout.splitlines() and result.stderr == ""


@pytest.mark.usefixtures("no_lease_is_left")
def test_the_command_may_have_another_name(node, tree):
    command = (tree / "bin/gpubind").rename(tree / "bin/gpubind-0.2")
    assert out(command, "--gpus", "free", *SHOW, env=node.env) == "0"


def test_a_topology_may_end_with_the_zero_byte_of_hwlocs_buffer(node):
    saved = node.write("saved.xml", Path(node.env["GPUBIND_TOPOLOGY"]).read_text() + "\0")
    assert out(GPUBIND, "plan", "--topology", saved) == out(
        GPUBIND, "plan", "--topology", node.env["GPUBIND_TOPOLOGY"]
    )


def test_three_files_in_one_folder_are_enough(node, tmp_path):
    for part in ("bin/gpubind", "libexec/gpubind-tools", "lib/libgpubind.so"):
        shutil.copy(INSTALLED / part, tmp_path)
    env = node.env | rank(0, 2) | {"LD_PRELOAD": tmp_path / "libgpubind.so"}
    assert placements(out(PROBE, env=env)) == [("0", f"{B}")]


@pytest.mark.parametrize("way", ["command", "preload"])
def test_a_wrapper_that_executes_python_runs_gpubind_twice(node, tree, way):
    # A script takes the command's place, and notes each run of it.
    command = tree / "bin/gpubind"
    command.rename(tree / "bin/real")
    command.write_text(
        f'#!/bin/bash\necho run >>{tree}/runs\nexec -a gpubind {tree}/bin/real "$@"\n'
    )
    command.chmod(0o755)
    # The wrapper does not name Python, so its first plan is that of a native program.
    wrapper = node.write("wrapper", '#!/bin/sh\nexec "$PROGRAM" -c "$CODE"\n')
    wrapper.chmod(0o755)
    code = "import os; print(os.environ['CUDA_VISIBLE_DEVICES'], *os.sched_getaffinity(0))"
    env = node.env | rank(0, 2) | {"PROGRAM": sys.executable, "CODE": code}
    env |= {"CUDA_VISIBLE_DEVICES": "0,1"}
    front = [command, "--"] if way == "command" else ["env", f"LD_PRELOAD={tree}/lib/libgpubind.so"]
    assert out(*front, wrapper, env=env) == f"0,1 {B}"
    assert (tree / "runs").read_text().split() == ["run"] * 2


@pytest.mark.slow
def test_a_hung_nvml_leaves_the_program_no_child(tmp_path):
    # Two ranks on eight GPUs need to know which are linked. NVML gets 30 seconds to tell.
    node = Node(tmp_path, (A,) * 4 + (B,) * 4)
    env = node.env | rank(0, 2) | {"SIM_FAULT": "nvmlInit_v2=hang", "GPUBIND_CACHE": tmp_path}
    children = ["sh", "-c", 'read -r pids </proc/$$/task/$$/children; echo "[$pids]"']
    assert run(GPUBIND, "--", *children, env=env, timeout=120).stdout == "[]\n"
    assert "failed" in next(tmp_path.glob("*.links")).read_text()
