"""Under a real Slurm that confines cores and GPUs, on a kernel with four NUMA nodes."""

import pytest
from harness.guest import NODE_OF_GPU, boot, core_of
from harness.paths import program
from harness.runs import numbers, reports

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def guest():
    program("slurmd")
    return boot("slurm")


def tasks(text):
    """The GPU that is each task's device 0, its CPUs and the nodes of its pages, by GPU."""
    found = []
    for one in reports(text):
        gpu = sorted(numbers(one["open"]))[int(one["CUDA_VISIBLE_DEVICES"])]
        found.append((gpu, numbers(one["cpus"]), numbers(one["pages"])))
    return sorted(found)


def ideal(gpus):
    return [(gpu, core_of(gpu), {NODE_OF_GPU[gpu]}) for gpu in gpus]


@pytest.mark.parametrize("name", ["node", "per-task", "closest"])
def test_each_task_has_a_gpu_of_its_own_and_the_core_next_to_it(guest, name):
    assert tasks(guest[name]) == ideal(range(8))
    assert "gpubind[" not in guest[name]


def test_slurm_alone_leaves_tasks_far_from_their_gpu(guest):
    near = [pages == {NODE_OF_GPU[gpu]} for gpu, _, pages in tasks(guest["unbound"])]
    assert len(near) == 8 and not all(near)


def test_a_job_with_part_of_the_node_divides_that_part(guest):
    given = sorted(numbers(reports(guest["part"])[0]["open"]))
    assert len(given) == 2 and tasks(guest["part"]) == ideal(given)


def test_two_jobs_that_both_see_gpu_0_each_know_their_own(guest):
    jobs = reports(guest["left"] + guest["right"])
    assert [job["CUDA_VISIBLE_DEVICES"] for job in jobs] == ["0", "0"]
    assert len({job["GPUBIND_PLACED_GPUS"] for job in jobs}) == 2
    assert not numbers(jobs[0]["cpus"]) & numbers(jobs[1]["cpus"])
    for gpu, cpus, pages in tasks(guest["left"] + guest["right"]):
        assert core_of(gpu) <= cpus and pages == {NODE_OF_GPU[gpu]}
