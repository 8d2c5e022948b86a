"""On a real kernel with four NUMA nodes, SMT and cgroups: see tests/guest."""

import json

import pytest
from harness.guest import NODE_OF_GPU, boot, core_of
from harness.runs import numbers, reports

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["cgroups-v1", "cgroups-v2"])
def guest(request):
    return boot(request.param)


def seen(text):
    """The visible list, the CPUs and the nodes of the touched pages, for each rank."""
    assert all(one["cpus"] == one["child_cpus"] == one["omp_cpus"] for one in reports(text))
    return [
        (one.get("CUDA_VISIBLE_DEVICES"), numbers(one["cpus"]), numbers(one["pages"]))
        for one in reports(text)
    ]


@pytest.mark.parametrize("name", ["launcher", "preload"])
def test_each_rank_runs_and_allocates_next_to_its_gpu(guest, name):
    assert seen(guest[name]) == [
        (str(gpu), core_of(gpu), {node}) for gpu, node in enumerate(NODE_OF_GPU)
    ]
    assert [(one["policy"], one["nodes"], one["omp_threads"]) for one in reports(guest[name])] == [
        ("prefer", str(node), "1") for node in NODE_OF_GPU
    ]
    assert "gpubind[" not in guest[name]


def test_memory_is_interleaved_over_the_ranks_nodes(guest):
    assert [(one["policy"], one["nodes"]) for one in reports(guest["wide"])] == [
        ("interleave", "0,2"),
        ("interleave", "1,3"),
    ]


def test_a_likwid_expression_takes_physical_cores_first(guest):
    assert seen(guest["likwid"]) == [(None, {12, 14}, {3})]


@pytest.mark.parametrize("name", ["cpuset", "cpuset-preload"])
def test_a_restricted_cpuset_is_handed_out_nearest_first(guest, name):
    (_, first, _), (_, second, _) = seen(guest[name])
    assert numbers("8-11") <= first and {0, 1} <= second
    assert first | second == numbers("0-1,8-15") and not first & second


def test_two_jobs_that_both_see_gpu_0_get_the_cores_of_their_own(guest):
    assert seen(guest["left"]) + seen(guest["right"]) == [
        ("0", core_of(gpu), {3}) for gpu in (4, 5)
    ]


def test_a_cpuset_far_from_the_gpu_is_kept_with_a_warning(guest):
    assert seen(guest["far-cpus"]) == [("0", numbers("4-7"), {1})]
    assert "no CPU next to GPU" in guest["far-cpus"]
    assert seen(guest["far-memory"]) == [("0", numbers("8-11"), {3})]
    assert "cpuset.mems" in guest["far-memory"]


def test_a_process_with_no_rank_follows_its_gpus(guest):
    assert guest["follow"].split()[3:] == ["12-15", "0-15", "0", "0-3,12-15"]


def workers(text):
    """For each report of a worker: its share of pages on each node, its threads' CPUs, a child's."""
    found = []
    for one in reports(text):
        pages = [int(count) for count in one["pages"].split()]
        threads = [numbers(cpus) for cpus in one["threads"].split()]
        found.append(([count / sum(pages) for count in pages], threads, numbers(one["child"])))
    return found


NODE_0, NODE_2, NODE_3, ALL = (numbers(cpus) for cpus in ("0-3", "8-11", "12-15", "0-15"))


@pytest.mark.parametrize(
    ("name", "child"), [("pages", ALL), ("pages-preload", ALL), ("pages-worker", NODE_3)]
)
def test_the_pages_that_a_process_has_and_those_to_come_follow_its_gpu(guest, name, child):
    before, after, later = workers(guest[name])
    assert before[0][3] < 0.1 and after[0][3] > 0.95 and later[0][3] > 0.95
    assert after[1:] == ([NODE_3, NODE_3, {5}], child)


def test_pages_stay_under_memory_none(guest):
    _, after, _ = workers(guest["pages-none"])
    assert after[0][3] < 0.1 and after[1][0] == NODE_3


def test_a_job_with_one_core_on_each_of_two_nodes_keeps_both(guest):
    ((_, threads, _),) = workers(guest["few-cores"])
    assert threads == [{0, 1, 12, 13}]


def test_a_process_that_makes_itself_rank_0_gets_that_ranks_core_and_memory(guest):
    ((share, threads, _),) = workers(guest["late-rank"])
    assert threads == [core_of(0)] and share[2] > 0.95


def fixed(guest, name):
    """The worker before and after `gpubind fix`, and what that said of it."""
    (said,) = json.loads(guest[f"{name}-said"].splitlines()[-1])["processes"]
    return *workers(guest[name]), said


def test_fix_moves_threads_and_pages_and_shows_its_progress(guest):
    before, after, said = fixed(guest, "fix")
    assert before[0][2] < 0.05 and after[0][2] > 0.95
    assert (before[1], after[1]) == ([NODE_0, NODE_0, {9}], [NODE_2, NODE_2, {9}])
    assert [finding["kind"] for finding in said["before"]["findings"]] == ["far-cpus", "far-memory"]
    assert said["after"]["findings"] == [] and said["after"]["local_page_share"] > 0.95
    assert said["threads_moved"] == 2 and said["bytes_moved"] >= 100 << 20
    assert " MiB" in guest["fix-said"].splitlines()[0]


def test_a_dry_run_of_fix_foresees_and_changes_nothing(guest):
    before, after, said = fixed(guest, "fix-dry")
    assert after[1] == before[1] and after[0][2] < 0.05
    assert said["after"]["cpus"] == sorted(NODE_2) and said["after"]["local_page_share"] > 0.95


def test_fix_stays_within_the_cpuset(guest):
    _, after, said = fixed(guest, "fix-cpuset")
    assert after[1] == [{8, 9}] and after[0][2] < 0.05
    assert "cpuset.mems" in said["notes"][0]
    before, after, said = fixed(guest, "fix-confined")
    assert after[1] == before[1] == [numbers("4-7")]
    assert "none of CPUs 8-11" in said["notes"][0]


def test_fix_leaves_memory_that_is_bound(guest):
    _, after, said = fixed(guest, "fix-bound")
    assert after[0][0] > 0.9 and "memory policy" in said["notes"][0]


def test_doctor(guest):
    def unsound(name):
        return [
            check["name"]
            for check in json.loads(guest[name])["checks"]
            if check["status"] in ("warn", "fail")
        ]

    assert (unsound("doctor"), unsound("far-cpus-doctor")) == ([], ["cpuset"])


@pytest.mark.parametrize(
    ("name", "kinds", "local"),
    [
        ("bound", [], True),
        ("escaped", ["escaped-thread"], True),
        ("far", ["far-cpus", "far-memory"], False),
        ("moved", ["far-memory"], False),
    ],
)
def test_status(guest, name, kinds, local):
    (process,) = json.loads(guest[f"status-{name}"])["processes"]
    assert [finding["kind"] for finding in process["findings"]] == kinds
    assert process["local_page_share"] > 0.9 if local else process["local_page_share"] < 0.1


def test_the_cache_follows_cpu_hotplug(guest):
    first_rank = [json.loads(guest[f"online-{state}"])["ranks"][0]["cpus"] for state in (0, 1)]
    assert first_rank == [[10, 11], [8, 9, 10, 11]]
