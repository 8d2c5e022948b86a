"""Generated jobs, each run without gpubind and in each mode, and compared rank by rank.

`TEST_JOBS=2000 tests/run -s -k generated` runs more of them, and prints how they came out.
"""

import collections
import os

import pytest
from harness.jobs import Job, Runner

# In job 404, two ranks swap GPUs of one domain, and must keep the cores of the other.
SEEDS = sorted({*range(int(os.environ.get("TEST_JOBS", 60))), 404})


@pytest.fixture(scope="module")
def tally():
    counts = collections.Counter()
    yield counts
    print("", *(f"{count:5} {kind}" for kind, count in sorted(counts.items())), sep="\n")


def near_cpu(runner, gpu):
    return runner.job.near[runner.node.gpus.index(gpu)]


def gpus(outcomes):
    return [one.gpu for one in outcomes]


def most_on_one_gpu(outcomes):
    return max(collections.Counter(filter(None, gpus(outcomes))).values(), default=0)


def judge_cores(runner, before, after, divided=False):
    """No rank leaves the cores next to its GPU, and together the ranks keep those that they had."""
    pairs = [(old, new) for old, new in zip(before, after) if old.gpu and new.gpu]
    further = {
        near_cpu(runner, new.gpu)
        for old, new in pairs
        if near_cpu(runner, old.gpu) in old.cpus and near_cpu(runner, new.gpu) not in new.cpus
    }
    users = collections.Counter(near_cpu(runner, one.gpu) for one in after if one.gpu)
    if further and divided and all(users[cpu] > 1 for cpu in further):
        return "exception: too few cores are next to a GPU, so a rank has a far one to itself"
    if further and divided and "launcher" in runner.job.wrappers:
        return "exception: the ranks of an inner launcher divide the outer rank's cores"
    if further:
        # With no shim in the program, nothing sees which GPU it opens.
        assert runner.job.hides_shim
        return "exception: the shim is hidden, and the program picks another GPU"
    return "same" if all(old.cpus == new.cpus for old, new in pairs) else "gain: nearer cores"


def judge_safe(runner, before):
    after, _ = runner.run({"mode": "safe"})
    assert gpus(after) == gpus(before)
    if all(gpus(before)):
        assert set().union(*(one.cpus for one in after)) >= set().union(
            *(one.cpus for one in before)
        )
    return judge_cores(runner, before, after)


def judge_normal(runner, before):
    job = runner.job
    after, said = runner.run({})
    if any(old.gpu and not new.gpu for old, new in zip(before, after)):
        assert not job.python and (
            job.care != "trusts" or job.hides_shim or "launcher" in job.wrappers
        )
        cured, _ = runner.run({"view": "all"})
        assert all(new.gpu for old, new in zip(before, cured) if old.gpu)
        return "exception: a native program numbers the GPUs itself; --view all cures it"
    if gpus(after) == gpus(before):
        return judge_cores(runner, before, after, divided=True)
    if not all(gpus(before)):
        return "gain: a rank that failed now runs"
    # Device 0 means the rank's own GPU. Any other number names one GPU of the job.
    named = any(
        old.gpu != new.gpu and old.gpu != runner.node.gpus[0] for old, new in zip(before, after)
    )
    if job.choice in ("rank", "list") and named and "warning" not in said:
        assert job.hides_shim or "launcher" in job.wrappers
        return "exception: another GPU than the one named, where the shim cannot tell"
    assert most_on_one_gpu(after) <= most_on_one_gpu(before)
    judge_cores(runner, before, after, divided=True)
    spread = most_on_one_gpu(after) < most_on_one_gpu(before)
    return "gain: fewer ranks on a GPU" if spread else "other GPUs, as evenly used"


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_job_loses_nothing(schedulers, tmp_path, tally, seed):
    runner = Runner(Job.from_seed(seed), schedulers, tmp_path)
    print(runner.job)
    before, _ = runner.run()
    observed, said = runner.run({"mode": "observe"})
    assert observed == before and "gpubind[" not in said
    tally["safe: " + judge_safe(runner, before)] += 1
    tally["normal: " + judge_normal(runner, before)] += 1
