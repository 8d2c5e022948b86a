"""Memory policies on a real kernel with four NUMA nodes: see tests/guest/memory."""

import pytest
from harness.guest import boot

pytestmark = pytest.mark.slow


@pytest.fixture
def guest():
    return boot("cgroups-v2")


def cached_mebibytes(text):
    return [int(line.split()[3]) // 1024 for line in text.splitlines() if "Shmem:" in line]


def page_cache_check(text):
    (line,) = [line for line in text.splitlines() if "page-cache" in line]
    return line


def test_a_bound_process_is_spared_numa_balancing(guest):
    assert int(guest["balancing-none"]) > 5000 and int(guest["balancing"]) < 500


def test_memory_host_keeps_the_page_cache_off_a_node_with_no_cpus(guest):
    before = cached_mebibytes(guest["cache-before"])
    plain, host = (
        [now - was for now, was in zip(cached_mebibytes(guest[f"cache-{name}"]), before)]
        for name in ("prefer", "host")
    )
    assert plain[1] > 50 and host[1] <= 0
    assert host[0] > 100 and sum(host) >= 296


def test_doctor_names_the_option_only_where_page_cache_lies_there(guest):
    filled, clean = (page_cache_check(guest[f"doctor-{name}"]) for name in ("prefer", "host"))
    assert filled.startswith("warn") and "node 1" in filled and "--memory host" in filled
    assert clean.startswith("ok")
