"""How fast real programs run with gpubind and without it, on this machine's CPUs."""

import json
import os
import shutil
import sys
from pathlib import Path

from harness.paths import BUILD, TOOLS
from harness.runs import out, run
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


def compare(work, runs, command, folder, gains=False):
    options = ["--json", "--runs", runs, "--metric", r"Performance:\s*([\d.]+)"]
    text = out(*PRIVATE, GPUBIND, "compare", *options, "--", *command, cwd=folder, timeout=3000)
    (arm,) = json.loads(text)["arms"]
    result = "{ratio:.2f}x ({low:.2f} to {high:.2f}), `{verdict}`".format(**arm)
    met = arm["verdict"] == "faster" if gains else arm["verdict"] != "slower"
    return f"Speed bound, to unbound: {work}", result, "faster" if gains else "not slower", met


def stencil(scratch):
    job = ["mpiexec.mpich", "-n", 2, BUILD / "tests/stencil"]
    yield compare("two ranks of an OpenMP stencil under Hydra", 12, job, scratch, gains=True)
    job = ["env", "OMP_NUM_THREADS=1", *job]
    yield compare("the same, where the user has set one thread each", 40, job, scratch)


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
    yield compare("GROMACS on a box of water", 40, command, scratch)


def ddp(scratch):
    torchrun = TOOLS / "python/bin/torchrun"
    if not torchrun.exists():
        print("torch is not installed, so DDP is not measured", file=sys.stderr)
        return
    (scratch / "train.py").write_text(TRAINING)
    command = [torchrun, "--nproc-per-node=2", "train.py"]
    yield compare("torch DDP with two workers", 20, command, scratch)
