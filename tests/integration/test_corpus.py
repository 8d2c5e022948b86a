"""With default options, a job that worked still works, and is placed no worse."""

import contextlib
import re
import shutil
import tempfile

import pytest
import tomllib
from harness.launchers import find_mpirun
from harness.node import Node
from harness.paths import (
    CLIENT,
    GPUBIND,
    PROBE,
    SCRIPTS,
    SHIM,
    SIMULATED,
    SOURCE,
    TOOLS,
    program,
    tool,
)
from harness.runs import BASE, numbers, reports, run

CORPUS = SOURCE / "tests/corpus"


def rows():
    for group, jobs in tomllib.loads((CORPUS / "jobs.toml").read_text()).items():
        for name, job in jobs.items():
            job = job if isinstance(job, dict) else {"line": job}
            marks = [pytest.mark.slow] if job.get("slow") else []
            yield pytest.param(job, id=f"{group}-{name}", marks=marks)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = shutil.copytree(CORPUS / "files", tmp_path_factory.mktemp("corpus") / "files")
    (root / "bin").mkdir()
    links = {
        "a.out": PROBE,
        "cuda": CLIENT,
        "workers": SCRIPTS / "workers",
        "openmm_context.py": SCRIPTS / "openmm_context.py",
        "deepspeed-tools": TOOLS / "deepspeed",
        "bin/hydra_pmi_proxy": program("hydra_pmi_proxy"),
        "bin/python3": "/usr/bin/python3",
        "bin/uv": TOOLS / "programs/bin/uv",
    } | {name: TOOLS / name for name in ("python", "programs", "jax")}
    for name, target in links.items():
        (root / name).symlink_to(target)
    for name, kind in ("mpirun", "open-mpi-4"), ("mpiexec", "hydra"):
        (root / "bin" / name).symlink_to(find_mpirun(kind))
    (root / "bin/mpirun5").write_text(f'#!/bin/sh\nexec {TOOLS}/open-mpi-5/bin/mpirun "$@"\n')
    (root / "bin/mpirun5").chmod(0o755)
    (root / "stand_ins").mkdir()
    (root / "stand_ins/hjson.py").touch()  # DeepSpeed imports it, and launches without it
    if shutil.which("gmx"):
        box = ["-cs", "spc216", "-box", 3, 2, 2, "-o", "water.gro"]
        run("gmx", "solvate", *box, "-p", "water.top", cwd=root)
        run(
            "gmx",
            "grompp",
            "-f",
            "water",
            "-c",
            "water.gro",
            "-p",
            "water",
            "-o",
            "water",
            cwd=root,
        )
    return root


def lines_of(line):
    """The line in each way that applies, the first being without gpubind."""
    plain = line.replace("{G} ", "")
    # Variables at the start of a line stay in front of gpubind.
    assignments, command = re.fullmatch(r"((?:\w+=\S* )*)(.*)", plain).groups()
    ways = {
        "without": plain,
        "front": f"{assignments}{GPUBIND} -- {command}",
        "preload": f"export LD_PRELOAD={SHIM}; {plain}",
    }
    return ways | ({"behind": line.replace("{G}", f"{GPUBIND} --")} if "{G}" in line else {})


def outcome(job, line, node, files):
    """What the job printed, the CPUs that it could use, and the GPUs that it opened."""
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        env = node.env | {
            "PATH": f"{files}/bin:{BASE['PATH']}",
            "HOME": node.root,
            "SHORT_DIRECTORY": short,
            "PYTHONDONTWRITEBYTECODE": 1,
            "GMX_MAXBACKUP": -1,
            "NUMBA_CUDA_DRIVER": SIMULATED / "libcuda.so.1",
            "RAY_USAGE_STATS_ENABLED": 0,
        }
        with contextlib.suppress(FileNotFoundError):
            (files / "md.log").unlink()
        text = run(
            "bash", "-c", line, env=env, cwd=files, status=job.get("status", 0), timeout=300
        ).stdout
    printed = re.findall(job.get("result", "^(?!pid=).+"), text, re.MULTILINE)
    cpus = [numbers(one["cpus"]) | numbers(one["omp_cpus"]) for one in reports(text)]
    return sorted(filter(None, printed)), cpus, node.events("context")


@pytest.mark.parametrize("job", list(rows()))
def test_a_job(job, files, tmp_path):
    for need in job.get("needs", []):
        tool(need) if "/" in need else program(need)
    node = Node(tmp_path / "node")
    ways = lines_of(job["line"])
    printed, cpus, gpus = outcome(job, ways.pop("without"), node, files)
    for way, line in ways.items():
        now_printed, now_cpus, now_gpus = outcome(job, line, node, files)
        assert now_printed == printed, way
        assert len(now_cpus) == len(cpus) and set().union(*now_cpus) >= set().union(*cpus), way
        assert len(set(now_gpus)) >= max(len(set(gpus)), job.get("gpus", 0)), way
        assert len(now_gpus) <= len(gpus), f"{way}: a context was added"
