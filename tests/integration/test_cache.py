"""The hardware cache may save time, and may do nothing else."""

import contextlib
import fcntl
import os
import resource

import pytest
from harness.node import Node
from harness.paths import GPUBIND, need_root
from harness.runs import (
    A,
    B,
    plan,
    rank,
    run,
    started,
)


def was_used(node, *prefix):
    """Whether a launch works with no hwloc. A plan must equal the one made with no cache."""
    no_hwloc = {"LD_LIBRARY_PATH": node.write("broken/libhwloc.so.15").parent}
    used = (
        run(*prefix, GPUBIND, "--", "true", env=node.live | no_hwloc, status=None).returncode == 0
    )
    command = [*prefix, GPUBIND, "plan", "--json"]
    assert (
        run(*command, env=node.live).stdout == run(*command, "--cache", "off", env=node.live).stdout
    )
    return used


def cache_of(node):
    (path,) = node.root.glob("gpubind-*.hardware*")
    return path


def behind(script):
    """A prefix that runs `script` in mount and host name spaces of its own, then the command."""
    need_root()
    return ["unshare", "--mount", "--uts", "sh", "-ec", script + '\nexec "$@"', "sh"]


def test_the_second_launch_uses_it(node):
    assert [was_used(node), was_used(node)] == [False, True]


def test_it_holds_no_allowance(node):
    plan(
        env=node.live | {"CUDA_VISIBLE_DEVICES": 1}, preexec_fn=lambda: os.sched_setaffinity(0, {A})
    )
    assert was_used(node)
    node.hide(0)
    assert was_used(node)


def test_64_ranks_start_at_once(node):
    show = [GPUBIND, "--", "printenv", "GPUBIND_PLACED_GPUS"]
    with contextlib.ExitStack() as stack:
        ranks = [
            stack.enter_context(started(*show, env=node.live | rank(r, 64))) for r in range(64)
        ]
        assert [one.communicate()[0].strip() for one in ranks] == [
            node.gpus[r // 32] for r in range(64)
        ]
    assert cache_of(node).suffix == ".hardware" and was_used(node)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_text(""),
        lambda path: path.write_text(path.read_text().rsplit("gpu ", 1)[0]),
        lambda path: path.write_text(path.read_text().replace(":1a:", ":0a:")),
        lambda path: path.chmod(0o666),
        lambda path: need_root() or os.chown(path, 65534, 65534),
        lambda path: path.unlink() or os.mkfifo(path),
    ],
    ids=["empty", "torn", "altered", "writable", "foreign", "fifo"],
)
def test_a_doubtful_file_is_replaced(node, damage):
    was_used(node)
    damage(cache_of(node))
    assert [was_used(node), was_used(node)] == [False, True]


def test_a_rank_that_is_stuck_while_it_searches_holds_up_no_other(node):
    was_used(node)
    path = cache_of(node)
    path.unlink()
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert plan(env=node.live)["ranks"]
    assert cache_of(node) == path


def test_a_link_in_its_place_is_not_followed(node):
    was_used(node)
    path = cache_of(node)
    path.unlink()
    path.symlink_to(node.write("precious", "keep"))
    assert not was_used(node)
    assert (node.root / "precious").read_text() == "keep"


@pytest.mark.parametrize("options", ["ro", "size=4k"], ids=["read-only", "full"])
def test_a_disk_that_takes_nothing(node, options):
    disk = node.live["GPUBIND_CACHE"] = node.write("disk/mount-point").parent
    assert not was_used(
        node, *behind(f"mount -t tmpfs -o {options} none {disk}; echo x >{disk}/x || true")
    )


def test_a_limit_on_file_size_does_not_kill_the_launch(node):
    assert plan(
        env=node.live, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))
    )["ranks"]
    assert not list(node.root.glob("gpubind-*"))


def test_a_reboot_makes_it_stale(node):
    was_used(node)
    assert not was_used(
        node, *behind(f"mount --bind {node.write('id', 'other')} /proc/sys/kernel/random/boot_id")
    )


def test_nodes_that_share_a_directory_keep_a_file_each(node):
    was_used(node)
    other = behind("hostname other-node")
    assert [was_used(node, *other), was_used(node, *other), was_used(node)] == [False, True, True]


def test_a_new_device_makes_it_stale(node):
    was_used(node)
    node.add_device("0000:90:00.0", "10de:2330", "0x030200", B)
    assert not was_used(node)


def test_a_gpus_corrected_locality_shows_at_once(node):
    assert plan(env=node.live)["ranks"][0]["cpus"] == [B]
    for pci, cpu in zip(node.gpus, (A, B)):
        node.write(f"sys/bus/pci/devices/{pci}/local_cpulist", f"{cpu}\n")
    assert plan(env=node.live)["ranks"][0]["cpus"] == [A]


def links_job(node, size=2, **variables):
    """The visible lists of ranks that start at once, and how often NVML was started."""
    starts = node.write("starts")
    env = node.live | {"SIM_NVML_STARTS": starts, "SIM_NVLINKS": f"{node.gpus[0]}={node.gpus[2]}"}
    show = [GPUBIND, "--", "printenv", "CUDA_VISIBLE_DEVICES"]
    with contextlib.ExitStack() as stack:
        ranks = [
            stack.enter_context(started(*show, env=env | rank(r, size) | variables))
            for r in range(size)
        ]
        return [one.communicate()[0].strip() for one in ranks], starts.read_text().count("start")


def test_nvml_starts_once_on_a_node(tmp_path):
    node = Node(tmp_path, (A, A, A, A))
    assert [links_job(node), links_job(node)] == [(["0,2", "1,3"], 1), (["0,2", "1,3"], 0)]


def test_if_nvml_fails_for_one_rank_it_has_failed_for_all_and_is_tried_again_later(tmp_path):
    node = Node(tmp_path, (A, A, A, A))
    crash = {"SIM_FAULT": "nvmlInit_v2=crash"}
    assert links_job(node, **crash) == (["0,1", "2,3"], 1)
    assert links_job(node) == (["0,1", "2,3"], 0)
    (path,) = node.root.glob("*.links")
    os.utime(path, (0, 0))
    assert links_job(node) == (["0,2", "1,3"], 1)
    # With nowhere to share the answer, a rank stops and does not guess.
    assert links_job(node, **crash, GPUBIND_CACHE="off") == (["", ""], 2)


def test_a_note_is_given_once_with_a_cold_cache(node):
    assert run(GPUBIND, "--wait", "--", "true", env=node.live).stderr.count("nothing to wait") == 1
