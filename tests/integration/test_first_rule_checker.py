"""The checker of the first rule catches a breach of each statement, and passes harmless changes."""

import pytest
from harness.first_rule import Core, Job, Machine, Process, Run, breaches, far_ranks, near_cpus
from harness.runs import numbers

G0, G1, G2, G3 = GPUS = [f"0000:{bus}:00.0" for bus in ("1a", "1b", "2a", "2b")]

# Each of two sockets has two domains of four CPUs. Only the second domain of a socket has GPUs.
CORES = [Core({cpu}, socket=cpu // 8, domain=cpu // 4) for cpu in range(16)]
NODE = Machine(CORES, dict(zip(GPUS, map(numbers, ["4-7", "4-7", "12-15", "12-15"]))))
ALL = "0-15"


def ranks(*masks, gpus=GPUS, said=(), **more):
    """A run in which rank r has the r-th mask and the r-th GPU."""
    return Run(
        [
            Process(rank, numbers(mask), gpus[rank : rank + 1], rank, **more)
            for rank, mask in enumerate(masks)
        ],
        said,
    )


def broken(before, after, mode="safe", gpus=GPUS, node=NODE, **more):
    """The numbers of the statements that do not hold."""
    return {number for number, _ in breaches(node, Job(mode, gpus, **more), before, after)}


def test_an_exchange_of_cpus_keeps_the_rule_and_counts_as_a_gain():
    before = ranks("8-11", "12-15", "0-3", "4-7", threads=4)
    after = ranks("0-3", "4-7", "8-11", "12-15", threads=4)
    assert broken(before, after, scheduled=True) == set()
    assert far_ranks(NODE, before) == [0, 1, 2, 3] and far_ranks(NODE, after) == []


def test_an_unbound_rank_on_two_sockets_is_far():
    assert far_ranks(NODE, ranks(ALL, "0-8")) == [0]


def test_near_cpus_cover_the_job_and_give_way_in_a_lopsided_grant():
    assert near_cpus(NODE, GPUS, NODE.cpus)[G0] == numbers("0-7")
    assert near_cpus(NODE, [G0], NODE.cpus)[G0] == numbers(ALL)
    assert near_cpus(NODE, GPUS, numbers("6-15"))[G0] == numbers("6-15")


def test_a_rank_that_fails_or_takes_a_foreign_gpu_breaks_statement_1():
    assert broken(ranks(ALL), ranks(ALL, failed=True)) == {1}
    assert broken(ranks(ALL), ranks(ALL, gpus=[])) == {1}
    assert broken(ranks(ALL), ranks(ALL, gpus=[G1]), gpus=[G0]) == {1}
    assert broken(ranks(ALL, failed=True), ranks(ALL)) == set()


def test_lost_cpus_break_statement_2():
    assert broken(ranks(ALL, ALL, ALL, ALL), ranks("4-7", "4-7", "12-15", "12-15")) == {2}
    assert broken(ranks(ALL, gpus=[]), ranks("0-7", gpus=[]), gpus=[]) == {2}


def test_a_job_may_leave_the_slices_of_unused_gpus_and_no_more():
    assert broken(ranks(ALL, ALL), ranks("0-3", "4-7")) == set()
    assert broken(ranks(ALL), ranks("4-7")) == set()
    assert broken(ranks(ALL), ranks("5-7")) == {2}


def test_a_loader_counts_as_using_its_cpus():
    after = ranks("4-7", "4-7", "8-15", "8-15", loaders=[numbers("0-3")])
    assert broken(ranks(ALL, ALL, ALL, ALL), after) == set()


def test_only_unscheduled_ranks_in_normal_may_leave_a_socket_with_no_gpu():
    node = Machine(CORES, {G0: numbers("4-7"), G1: numbers("4-7")})
    runs, job = (ranks(ALL, ALL), ranks("0-3", "4-7")), {"gpus": [G0, G1], "node": node}
    assert broken(*runs, "normal", **job) == set()
    assert broken(*runs, "safe", **job) == {2}
    assert broken(*runs, "normal", scheduled=True, **job) == {2}


def test_sharing_cpus_that_were_private_breaks_statement_3():
    assert broken(ranks("0-3", "4-7"), ranks("0-7", "0-7")) == {3}


def test_pinned_threads_that_come_together_break_statement_3():
    node = Machine([Core({0, 1}, 0, 0), Core({2, 3}, 0, 0)], {})
    before = ranks("0-3", gpus=[], threads=2, pinned=[{0, 1}, {2, 3}])
    after = ranks("0-3", gpus=[], threads=2, pinned=[{0, 1}, {0, 1}])
    assert broken(before, after, gpus=[], node=node) == {3}


def test_more_threads_on_a_cpu_break_statement_4():
    assert broken(ranks(ALL, threads=16), ranks("0-7", threads=16)) == {4}
    assert broken(ranks(ALL, threads=16), ranks("0-7", threads=8)) == set()
    assert broken(ranks(ALL, ALL, threads=8), ranks("0-7", "0-7", threads=8)) == {4}
    assert broken(ranks("0-3", "4-7", threads=4), ranks("0-3", "4-7", threads=12)) == {4}


def test_statement_4_rounds_an_even_share_down():
    def split(whole, *masks):
        before = ranks(*[whole] * len(masks), gpus=[], threads=1)
        return broken(before, ranks(*masks, gpus=[], threads=1), gpus=[])

    assert split("0-1", "0", "0", "1") == set()
    assert split("0-2", "0", "0", "0", "0", "1", "2") == {4}


def test_moving_away_from_the_same_gpu_breaks_statement_5():
    before, gpus = ranks("0-7", "8-15", gpus=[G0, G2]), [G0, G2]
    assert broken(before, ranks("8-15", "0-7", gpus=gpus)) == {5}
    assert broken(before, ranks("8-15", "0-7", gpus=gpus[::-1])) == set()


def test_a_rank_that_only_gains_cpus_has_not_moved_away():
    assert broken(ranks("4"), ranks(ALL)) == set()


def test_moving_away_from_bound_memory_breaks_statement_5():
    assert broken(ranks("0-3", memory={0}), ranks("4-7", memory={0})) == {5}


PILE_UP = f"this rank was planned on GPU {G1}, but has used only device 0, which is GPU {G0}; fix"
FAR = f"GPU {G0} is far from CPUs 8-11, which this rank keeps; fix"


@pytest.mark.parametrize(
    "rank, text, is_true",
    [
        (1, PILE_UP, True),
        (1, PILE_UP.replace(G0, G2), False),
        (0, FAR, True),
        (1, FAR, False),
        (1, FAR.replace("8-11", "4-7"), False),
        (0, FAR.replace(G0, G1), False),
        (0, "this rank shares a core with another, as too few are open to it", False),
        (0, "something that the checker has never seen", False),
    ],
)
def test_a_false_or_unknown_message_breaks_statement_6(rank, text, is_true):
    before = ranks("8-11", "4-7", gpus=[G0, G0])
    after = Run(before.processes, [f"gpubind[node:{rank}]: warning: {text}"])
    assert broken(before, after) == (set() if is_true else {6})
    assert broken(before, after, asked=False) == {6}
