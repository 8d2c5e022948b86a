"""A real build of the last release and this one, side by side on a node."""

import contextlib

import pytest
from harness.leases import SHOW, holding, listed, waiting
from harness.paths import BUILD, GPUBIND, SOURCE, program
from harness.runs import out, refusal, run, wait_until

pytestmark = pytest.mark.slow
RELEASE = "2a508ed"


@pytest.fixture(scope="module")
def earlier():
    git = [program("git"), "-c", "safe.directory=*", "-C", SOURCE]
    if run(*git, "cat-file", "-e", RELEASE, status=None).returncode != 0:
        pytest.skip(f"this checkout lacks the history up to {RELEASE}")
    source = BUILD / RELEASE
    if not (source / "build/build.ninja").exists():
        source.mkdir(exist_ok=True)
        run(*git, "archive", "-o", source / "source.tar", RELEASE)
        run("tar", "-xf", "source.tar", cwd=source)
        run("meson", "setup", "build", "-Dtests=disabled", "-Doptimization=0", cwd=source)
    run("ninja", "-C", source / "build", "launcher/gpubind", "shim/libgpubind.so", timeout=3000)
    return source / "build/launcher/gpubind"


@pytest.fixture(params=[1, -1], ids=["earlier-first", "this-first"])
def both(request, earlier, node):
    yield [[command, "--gpus", "free"] for command in [earlier, GPUBIND][:: request.param]]
    wait_until(lambda: listed(node) == ([], []))


@pytest.mark.parametrize("jobs", [1, 2])
def test_each_respects_the_others_lease(node, both, jobs):
    first, second = both
    one = node.env | {"CUDA_VISIBLE_DEVICES": 0}
    with holding(*first, "--jobs-per-gpu", jobs, env=one):
        assert out(*second, *SHOW, env=node.env) == "1"
        assert "add --wait" in refusal(*second, *SHOW, env=one)
        sharing = run(*second, "--jobs-per-gpu", 2, *SHOW, env=one, status=None)
        assert sharing.stdout == ("0\n" if jobs == 2 else "")


def test_they_share_one_queue(node, both):
    one = node.env | {"CUDA_VISIBLE_DEVICES": 0}
    with contextlib.ExitStack() as stack:
        queue = [stack.enter_context(holding(*both[0], env=one))]
        queue += [stack.enter_context(waiting(*both[turn], env=one)) for turn in (1, 0, 1, 1, 0)]
        assert [job["pid"] for job in listed(node)[1]] == [job.pid for job in queue[1:]]
        for ahead, behind in zip(queue, queue[1:]):
            ahead.stdin.close()
            assert behind.stdout.readline() == "0\n"
