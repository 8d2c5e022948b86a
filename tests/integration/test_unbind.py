"""`gpubind --unbind` frees a rank's helper process from the rank's binding."""

import pytest
from harness.launchers import WAYS, in_way
from harness.paths import GPUBIND, PROBE
from harness.runs import (
    BOTH,
    out,
    reports,
)


@pytest.mark.parametrize("launcher", ["hydra", "open-mpi-4", "srun"])
@pytest.mark.parametrize("way", WAYS)
def test_unbind_gives_a_ranks_helper_all_that_the_job_has(schedulers, four, launcher, way):
    start, env = schedulers.two_ranks(launcher)
    helper = ["sh", "-c", f"{GPUBIND} --unbind -- nice {PROBE}"]
    found = reports(out(*in_way(way, start, helper, {"gpus": "1,2"}), env=four.env | env))
    keys = ("cpus", "policy", "CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS", "GPUBIND_PLACED_RANK")
    assert [[one.get(key) for key in keys] for one in found] == [
        [BOTH, "default", "1,2", None, None]
    ] * 2
