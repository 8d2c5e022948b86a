"""The CPUs of common jobs under Slurm's plugin and Open MPI, on a kernel with four NUMA nodes."""

import re

import pytest
from harness.first_rule import listed
from harness.guest import NODE_OF_GPU
from harness.guest_jobs import GPUS, MACHINE, boot_with_jobs
from harness.outcomes import read_run

pytestmark = pytest.mark.slow

DOMAINS = [set(range(first, first + 4)) for first in range(0, 16, 4)]

# Slurm gives eight tasks a core each, and goes round the sockets as it does so.
SLURMS_CORES = [{first, first + 1} for first in (0, 4, 8, 12, 2, 6, 10, 14)]


def ranks(scenario, size):
    """The ranks of a job in which all of them ran and gpubind said nothing."""
    text = boot_with_jobs()[scenario]
    run = read_run(text)
    assert len(run.working) == size and run.said == [], text
    return run.processes


def masks(processes):
    return [process.cpus for process in processes]


def is_near(process):
    (gpu,) = process.gpus
    return process.cpus <= MACHINE.gpus[gpu]


def pinned_in_pairs(cpus):
    """Where OpenMP pins a thread for each of `cpus`, when its places are cores of two CPUs."""
    return [{cpu & ~1, cpu | 1} for cpu in sorted(cpus)]


def test_safe_gives_eight_pinned_tasks_a_core_each_next_to_their_gpus():
    found = ranks("pinned-srun-8", 8)
    assert [one.gpus for one in found] == [[gpu] for gpu in GPUS]
    assert sorted(masks(found), key=min) == sorted(SLURMS_CORES, key=min)
    assert all(is_near(one) and one.pinned == pinned_in_pairs(one.cpus) for one in found)


def test_safe_keeps_four_pinned_tasks_apart_though_two_want_the_same_domain():
    found = ranks("pinned-srun-4", 4)
    assert sorted(cpu for one in found for cpu in one.cpus) == list(range(16))
    assert all(len(one.cpus) == 4 and one.pinned == pinned_in_pairs(one.cpus) for one in found)
    # Their GPUs are next to domains 2, 2, 0 and 0, whose eight CPUs go to them and to no others.
    assert sum(len(one.cpus & MACHINE.gpus[one.gpus[0]]) for one in found) == 8


def test_safe_gives_open_mpis_pinned_ranks_the_domain_of_their_gpu():
    found = ranks("pinned-open-mpi", 4)
    assert masks(found) == [DOMAINS[NODE_OF_GPU[gpu]] for gpu in (0, 2, 4, 6)]
    assert all(one.pinned == pinned_in_pairs(one.cpus) for one in found)


def test_safe_leaves_a_job_with_no_gpu_alone():
    found = ranks("no-gpu", 4)
    assert masks(found) == DOMAINS
    assert all(one.pinned == pinned_in_pairs(one.cpus) for one in found)


def test_in_safe_openmp_starts_a_thread_for_each_cpu_that_the_task_asked_for():
    assert [one.threads for one in ranks("threads", 4)] == [4] * 4


def test_safe_moves_no_task_if_the_tasks_run_different_programs():
    assert masks(ranks("multi-prog", 8)) == SLURMS_CORES


@pytest.mark.parametrize("mode", ["safe", "normal"])
def test_a_task_stays_with_the_memory_that_it_is_bound_to(mode):
    found = ranks(f"memory-{mode}", 8)
    assert masks(found) == SLURMS_CORES
    assert [one.memory for one in found] == [{0}, {1}, {2}, {3}] * 2


@pytest.mark.parametrize("scenario", ["nomultithread", "threads-per-core"])
def test_safe_moves_tasks_that_use_one_thread_of_each_core(scenario):
    found = ranks(scenario, 8)
    assert sorted(masks(found), key=min) == [{cpu} for cpu in range(0, 16, 2)]
    assert all(map(is_near, found))


def test_a_verbose_binding_shows_the_new_masks():
    run = read_run(boot_with_jobs()["verbose"])
    assert len(run.working) == 8 and all(map(is_near, run.processes))
    for one, given in zip(run.processes, SLURMS_CORES):
        lines = [line for line in run.said if f":{one.rank}]" in line]
        mask = rf"\b({listed(one.cpus)}|0x0*{sum(1 << cpu for cpu in one.cpus):x})\b"
        assert one.cpus == given or any(re.search(mask, line) for line in lines), run.said


def test_where_the_user_maps_the_cpus_each_task_gets_a_gpu_next_to_them():
    found = ranks("map", 8)
    assert masks(found) == [{cpu} for cpu in range(0, 16, 2)]
    assert sorted(one.gpus for one in found) == [[gpu] for gpu in GPUS]
    assert all(map(is_near, found))


def test_a_plugin_line_with_no_mode_changes_no_gpu_and_is_silent():
    assert [one.gpus for one in ranks("no-mode", 8)] == [[GPUS[0]]] * 8
