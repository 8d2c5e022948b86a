"""How fast real programs run with gpubind and without it, on this machine's CPUs."""

import os
import re
import shutil
import sys
from pathlib import Path

from harness.paths import TOOLS
from harness.runs import run
from timing import GPUBIND

TRAINING = """
import os, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
layers = [torch.nn.Linear(256, 256) for _ in range(4)]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
optimizer, data, times = torch.optim.SGD(model.parameters(), lr=1e-6), torch.ones(256, 256), []
for step in range(200):
    start = time.perf_counter()
    optimizer.zero_grad()
    model(data).sum().backward()
    optimizer.step()
    times.append(time.perf_counter() - start)
if dist.get_rank() == 0:
    print("Performance:", 1 / sorted(times)[len(times) // 2], flush=True)
dist.barrier()
os._exit(0)  # gloo's threads can abort an interpreter that is shutting down
"""

# MPI and torchrun listen on every interface, so they get a network with loopback alone.
PRIVATE = ["unshare", "--net", "--uts", *(["--map-root-user"] if os.geteuid() else []), "sh", "-ec"]
PRIVATE += ['ip link set lo up; ip address add 127.0.0.2/8 dev lo; hostname localhost; "$@"', "sh"]


def compare(work, unit, rounds, command, folder):
    """Whatever else the machine does can only slow a run, so the best of each kind counts."""

    def speed(*prefix):
        result = run(*PRIVATE, *prefix, *command, cwd=folder)
        return float(re.search(r"Performance:\s*([\d.]+)", result.stdout + result.stderr)[1])

    ours, theirs = map(max, zip(*((speed(GPUBIND, "--"), speed()) for _ in range(rounds))))
    result = f"{ours / theirs:.3f}x ({ours:.1f} to {theirs:.1f} {unit})"
    return work, result, "at least 0.99x", ours >= 0.99 * theirs


def gromacs(scratch):
    if not shutil.which("gmx"):
        print("GROMACS is not installed, so it is not measured", file=sys.stderr)
        return
    (scratch / "topol.top").write_text(
        '#include "oplsaa.ff/forcefield.itp"\n#include "oplsaa.ff/spce.itp"\n'
        "[ system ]\nwater\n[ molecules ]\nSOL 1728\n"
    )
    (scratch / "grompp.mdp").write_text("nsteps = 400\ndt = 0.002\ncoulombtype = PME\n")
    water = Path(shutil.which("gmx")).resolve().parents[1] / "share/gromacs/top/spc216.gro"
    run("gmx", "genconf", "-f", water, "-nbox", 2, 2, 2, "-o", "conf.gro", cwd=scratch)
    run("gmx", "grompp", "-maxwarn", 2, cwd=scratch)
    command = ["gmx", "-nobackup", "mdrun", "-nt", 2, "-noconfout", "-resethway"]
    yield compare("GROMACS on a box of water, to no gpubind", "ns/day", 7, command, scratch)


def ddp(scratch):
    torchrun = TOOLS / "python/bin/torchrun"
    if not torchrun.exists():
        print("torch is not installed, so DDP is not measured", file=sys.stderr)
        return
    (scratch / "train.py").write_text(TRAINING)
    command = [torchrun, "--nproc-per-node=2", "train.py"]
    yield compare("torch DDP with two workers, to no gpubind", "steps/s", 3, command, scratch)
