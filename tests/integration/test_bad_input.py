"""Bad input gets one line with cause and cure, within a memory cap, before anything starts."""

import resource

import pytest
from harness.paths import GPUBIND
from harness.runs import A, rank, refusal, run


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (128 << 20,) * 2)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--gpus 7", "no GPU '7'"),
        ("--gpus 0,0", "twice"),
        ("--gpus 0-99999", "limit"),
        ("--gpus-per-rank 2", "2 GPUs"),
        ("--cpus 0-4000000000", "limit of 8191"),
        ("--cpus 8000", "no CPU 8000"),
        ("--cpus Q1:0", "names no domain"),
        ("--cpus " + "0," * 40000, "64 KiB"),
        ("--cpus-per-rank 3", "2 cores"),
        ("--cpu-only-ranks 0-4000000000", "limit"),
        ("--local-rank 2 --local-size 2", "(--local-rank) is not below"),
        ("--local-size 2000000000", "limit of 8192"),
        ("--memory near", "prefer, bind, interleave, none"),
        ("--memroy bind", "did you mean --memory"),
        ("--gpu 0", "unknown option"),
        ("--ranks 2", "use it with: plan"),
        ("--smt", "needs a value"),
        ("--vendor amd", "no amd GPU"),
        ("--topology absent.xml", "No such file"),
        ("--topology /dev/zero", "16 MiB"),
        ("--config /dev/zero", "1 MiB"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_flag(node, flags, cause):
    command = [GPUBIND, *flags.split(), "--", "echo", "started"]
    assert cause in refusal(*command, env=node.env | rank(0, 2), preexec_fn=cap_memory)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MPI_LOCALRANKID", "one"),
        ("MPI_LOCALRANKID", "2"),
        ("MPI_LOCALNRANKS", "2000000000"),
        ("GPUBIND_VIEW", "mine\nforged line"),
        ("GPUBIND_STRICT", "perhaps"),
        ("GPUBIND_STATE", "v9;rank=0"),
        ("CUDA_VISIBLE_DEVICES", "0," * 2000),
        ("PBS_GPUFILE", "/dev/zero"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_variable_is_named(node, name, value):
    env = node.env | rank(0, 2) | {name: value}
    assert name in refusal(GPUBIND, "--", "echo", env=env, preexec_fn=cap_memory)


def test_too_many_ranks_are_refused_and_the_limit_itself_works():
    assert "limit of 8192" in refusal(GPUBIND, "plan", "--ranks", 2000000000, preexec_fn=cap_memory)
    run(GPUBIND, "--", "true", env=rank(8191, 8192), preexec_fn=cap_memory)


@pytest.mark.parametrize(
    "damage",
    [
        lambda xml: "",
        lambda xml: xml[: len(xml) // 2],
        lambda xml: xml.replace(" cpuset=", " x="),
        lambda xml: xml.replace("<object", "<object>" * 50000, 1),
        lambda xml: xml + " " * (17 << 20),
    ],
    ids=["empty", "cut", "no-cpusets", "deep", "huge"],
)
def test_broken_xml(node, damage):
    node.topology.write_text(damage(node.topology.read_text()))
    assert "node.xml" in refusal(
        GPUBIND, "--", "echo", env=node.env | rank(0, 1), preexec_fn=cap_memory
    )


def test_a_command_that_cannot_start_has_the_shells_status(tmp_path):
    assert "no command" in refusal(GPUBIND)
    assert "not found" in refusal(GPUBIND, "--", "no-such-program", status=127)
    script = tmp_path / "script"
    script.write_bytes(b"#!/bin/sh\r\n")
    assert "chmod" in refusal(GPUBIND, "--", script, status=126)
    assert "not an executable" in refusal(GPUBIND, "--", tmp_path, status=126)
    script.chmod(0o755)
    assert "Windows line ends" in refusal(GPUBIND, "--", script, status=127)


def test_strict_turns_a_degraded_binding_into_an_error(node):
    far = ["taskset", "-c", A, GPUBIND, "--gpus", 0]
    assert "warning: no CPU next to" in run(*far, "--", "true", env=node.env).stderr
    assert "no CPU next to" in refusal(*far, "--strict", "--", "echo", env=node.env)


def test_output_that_cannot_be_written_is_an_error():
    assert "No space" in refusal("sh", "-c", "gpubind plan >/dev/full")
    assert "cannot write" in refusal(GPUBIND, "plan", "--svg", "/dev/null/plan.svg")
