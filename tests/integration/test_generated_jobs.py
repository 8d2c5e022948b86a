"""Generated jobs, each run without gpubind and in each mode, and judged by the first rule.

`TEST_JOBS=2000 tests/run --all -s -k generated_jobs` runs more of them, and prints how they came
out. These nodes have only two CPUs, so test_guest_jobs.py runs the same generator on a larger one.
"""

import os

import pytest
from harness.host_jobs import Runner, job_from_seed


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("TEST_JOBS", 60))))
def test_a_generated_job_keeps_the_first_rule(schedulers, tmp_path, tally, seed):
    job = job_from_seed(seed)
    faults = Runner(job, schedulers, tmp_path).trial().judge(tally)
    assert not faults, f"{job}\n{faults}"
