"""Generated jobs on a real kernel with 16 CPUs, under real launchers, judged by the first rule.

`TEST_GUEST_JOBS=300 tests/run --all -s -k guest_jobs` runs more of them, and prints how they came
out. TEST_GUEST_FIRST_JOB names the first seed, so that a job which has failed can be run alone.
"""

import pytest
from harness.guest_jobs import SEEDS, job_lines, trial


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_job_keeps_the_first_rule_in_the_guest(tally, seed):
    faults = trial(seed).judge(tally)
    assert not faults, "\n".join([*job_lines(seed), faults])
