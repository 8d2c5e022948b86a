"""Jobs in a container, which may have no /proc, an older C library or a host name of its own."""

import shutil
import sys

import pytest
from harness.leases import FREE, SHOW
from harness.paths import GPUBIND, SHIM, need_root
from harness.runs import (
    out,
    rank,
    run,
)


def test_it_runs_with_no_proc(node):
    need_root()
    bare = ["unshare", "--mount", "sh", "-ec", 'mount -t tmpfs none /proc; exec "$@"', "sh"]
    show = ["printenv", "CUDA_VISIBLE_DEVICES", "LD_PRELOAD"]
    result = run(*bare, GPUBIND, "--", *show, env=node.live | rank(1, 2))
    assert (result.stdout.split(), result.stderr) == (["1", f"{SHIM}"], "")


def test_a_command_that_cannot_run_here_is_not_put_in_a_programs_place(node, tmp_path):
    """As in a container with an older C library, which sees the files of gpubind."""
    shim = shutil.copy(SHIM, tmp_path)
    node.script("exit 1", "gpubind").rename(tmp_path / "gpubind")
    inside = node.script(f"exec {sys.executable} -c 'print(\"ran\")'")
    assert out(GPUBIND, "--", inside, env=node.env | rank(0, 2) | {"LD_PRELOAD": shim}) == "ran"


@pytest.mark.usefixtures("first_is_leased")
@pytest.mark.parametrize(
    "change",
    [
        "hostname box",
        *(f"export {name}=8" for name in ("SLURM_JOB_ID", "PBS_JOBID", "FLUX_JOB_ID")),
    ],
)
def test_a_job_that_renames_its_host_or_itself_keeps_its_lease(node, change):
    need_root()
    inside = ["unshare", "--uts", "sh", "-c", f"{change}; {' '.join(SHOW[1:])}"]
    assert out(*FREE, "--", *inside, env=node.env) == "1"
