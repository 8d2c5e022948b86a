"""`--gpus`, a lease and a grant hold whether or not the shim loads, or else the job stops."""

import socket

import pytest
from harness.launchers import find_mpirun
from harness.leases import FREE, free, holding
from harness.paths import CLIENT, GPUBIND, need_root, program, tool
from harness.runs import need_private_network, out, refusal, run, worker

SHOW = ["printenv", "CUDA_VISIBLE_DEVICES"]

pytestmark = pytest.mark.usefixtures("no_lease_is_left")


@pytest.fixture(params=["static", "disabled", "no-shim"])
def without_shim(request):
    """gpubind's flags, the variables and the command of a rank that the shim does not bind."""
    static = [program("busybox"), "sh", "-c", "echo $CUDA_VISIBLE_DEVICES"]
    return {
        "static": ([], {}, static),
        "disabled": ([], {"GPUBIND_DISABLE": 1}, SHOW),
        "no-shim": (["--no-shim"], {}, SHOW),
    }[request.param]


@pytest.mark.parametrize("kind", ["hydra", "open-mpi-4", "open-mpi-5"])
def test_mpirun_hands_on_only_the_jobs_gpus(four, kind, without_shim):
    flags, variables, command = without_shim

    def lists(ranks, *request, grant=None):
        job = [GPUBIND, *flags, *request, "--", find_mpirun(kind), "-n", ranks, *command]
        return out(*job, env=four.env | variables | {"SGE_HGR_gpu": grant}).split()

    assert lists(2, "--gpus", "3,1") == ["3,1"] * 2
    assert lists(2, grant="1 2") == ["1,2"] * 2
    with holding(*FREE, env=four.env):
        assert lists(1, *FREE[1:]) == ["1"]
        assert lists(2, *FREE[1:]) == ["2,3"] * 2


def test_so_does_an_mpirun_that_a_script_starts(four):
    inner = f"{find_mpirun('hydra')} -n 1 {program('busybox')} sh -c 'echo $CUDA_VISIBLE_DEVICES'"
    with holding(*FREE, env=four.env):
        assert out(*FREE, "--", "sh", "-c", inner, env=four.env) == "1"
    assert out(GPUBIND, "--gpus", 2, "--", "sh", "-c", inner, env=four.env) == "2"


@pytest.fixture
def launcher(four):
    """Makes a stand-in for a job launcher, which shows its visible list."""

    def make(name, text="echo $CUDA_VISIBLE_DEVICES"):
        path = four.write(name, f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)
        return path

    return make


@pytest.mark.parametrize(
    ("line", "flags", "count"),
    [
        ("accelerate launch train.py", [], 1),
        ("accelerate launch --num_processes 2 train.py", [], 2),
        ("torchrun train.py", [], 1),
        ("torchrun --nnodes 2 --nproc-per-node 3 train.py", [], 3),
        ("torchrun --nproc-per-node gpu train.py", [], 4),
        ("mpirun -n 2 app", ["--gpus-per-rank", 2], 4),
        ("mpirun -n 3 app", ["--cpu-only-ranks", 0], 2),
        ("mpirun -n 1 a : -n 2 b", [], 3),
        ("mpirun -n 8 -H localhost,b -N 2 app", [], 2),
        (f"mpirun -n 3 -H {socket.gethostname()}:4 app", [], 3),
        ("mpirun -n 2 -H localhost,127.0.0.1 app", [], 2),
        ("mpirun -n 2 --quiet printenv -f input", [], 2),
        ("mpirun -tag-output printenv -n 100", [], 1),
        ("mpirun -launcher sh --map-by ls -n 2 app", [], 2),
        ("mpirun -n 8 --hostfile missing app", [], 1),
    ],
)
def test_the_lease_is_for_the_ranks_that_the_line_puts_on_this_node(
    four, launcher, line, flags, count
):
    name, *words = line.split()
    assert len(out(*FREE, *flags, "--", launcher(name), *words, env=four.env).split(",")) == count


@pytest.mark.parametrize("variable", [None, "HYDRA_HOST_FILE", "PBS_NODEFILE"])
@pytest.mark.parametrize(
    ("hosts", "count"),
    [
        ("# our nodes\r\nlocalhost slots=4\r\n\r\n", 3),
        ("localhost:2\nother:2\n", 1),
        ("other:4\n", 0),
        ("rank 0=localhost slot=0\n", 3),
    ],
)
def test_a_file_of_hosts_tells_whether_the_ranks_run_here(four, launcher, variable, hosts, count):
    path = four.write("hosts", hosts)
    option, env = ([], {variable: path}) if variable else (["-f", path], {})
    visible = out(*FREE, "--", launcher("mpirun"), *option, "-n", 3, "app", env=four.env | env)
    assert len(visible.replace(",", "")) == count


def test_ranks_on_another_node_lease_among_all_its_gpus(four, launcher):
    """Hydra copies all of this node's variables, and so the visible list, to the other nodes."""
    need_root()
    boot = four.write("boot_id", "another\n")
    other_node = f"mount --bind {boot} /proc/sys/kernel/random/boot_id; hostname other"
    busy = f"{GPUBIND} --gpus free:2 -- sh -c 'echo; exec sleep 60' & echo $! >{four.root}/busy"
    script = four.write(
        "ranks.sh",
        f"""{other_node}
(unset GPUBIND_JOB GPUBIND_STATE CUDA_VISIBLE_DEVICES LD_PRELOAD; {busy}) | read -r _
MPI_LOCALRANKID=0 MPI_LOCALNRANKS=1 printenv CUDA_VISIBLE_DEVICES
kill "$(cat {four.root}/busy)"
""",
    )
    mpirun = launcher("mpirun", f"unshare --mount --net --uts sh {script}")
    assert out(*FREE, "--", mpirun, "-hosts", "localhost,other", "app", env=four.env) == "2"


def test_a_command_that_clears_its_variables_is_refused(four):
    assert "env -i" in refusal(GPUBIND, "--gpus", 1, "--", "env", "-i", *SHOW, env=four.env)


@pytest.mark.parametrize(("hosts", "visible"), [(1, "1,2"), (2, "")])
def test_a_grant_is_set_in_front_only_if_the_job_has_no_other_node(four, launcher, hosts, visible):
    """Hydra would copy the list to the other nodes, whose grants differ."""
    env = four.env | {"SGE_HGR_gpu": "1 2", "NHOSTS": hosts}
    assert out(GPUBIND, "--", launcher("mpirun"), "-f", "hosts", "app", env=env) == visible


def test_a_grant_on_several_nodes_needs_the_shim(four, launcher, without_shim):
    flags, variables, command = without_shim
    job = [GPUBIND, *flags, "--", launcher("mpirun"), "-n", 4, *command]
    env = four.env | variables | {"NHOSTS": 2}
    assert "grant" in refusal(*job, env=env | {"SGE_HGR_gpu": "1 2"})
    run(*job, env=env | {"SGE_HGR_gpu": "0 1 2 3"})


def test_more_ranks_than_could_be_read_stop_and_ask_for_a_number(four):
    job = ["--", find_mpirun("open-mpi-4"), "--oversubscribe", "-H", "localhost:2", *SHOW]
    refused = run(*FREE, *job, env=four.env, status=None)
    assert "--gpus free:N" in refused.stderr and not {"0", "1"} & set(refused.stdout.splitlines())
    assert sorted(out(*free(2), *job, env=four.env).split()) == ["0", "1"]


@pytest.mark.slow
def test_accelerate_with_one_process_gets_the_idle_gpu(four):
    need_private_network()
    script = four.write("train.py", "import os; print(os.environ['CUDA_VISIBLE_DEVICES'])")
    with holding(*FREE, env=four.env):
        result = run(*FREE, "--", tool("programs/bin/accelerate"), "launch", script, env=four.env)
    assert result.stdout.strip() == "1" and "gpubind" not in result.stderr


@pytest.mark.parametrize("request_", ["1", "free"])
@pytest.mark.parametrize("line", ["srun -n2", "mpirun -H a,b", "mpirun -H localhost,b"])
def test_ranks_that_the_list_cannot_reach_need_the_shim(
    four, launcher, without_shim, request_, line
):
    flags, variables, command = without_shim
    name, *words = line.split()
    job = [GPUBIND, *flags, "--gpus", request_, "--", launcher(name), *words]
    assert "put gpubind after the launcher" in refusal(*job, *command, env=four.env | variables)
    run(*job, GPUBIND, "--", *command, env=four.env | variables)


def test_hydra_under_slurm_starts_its_ranks_in_the_lease_that_it_has(four, schedulers):
    """It has srun start them, in a step of their own."""
    mpirun = [find_mpirun("hydra"), "-bootstrap", "slurm", "-n", 2, *SHOW]
    env = four.env | schedulers.variables("slurm")
    allocation = ["salloc", "-Q", "-N1", "-n2", "--gres=gpu:4"]
    with holding(*free(2), env=four.env):
        assert sorted(out(*allocation, *FREE, "--", *mpirun, env=env).split()) == ["2", "3"]
    picked = out(*allocation, GPUBIND, "--gpus", "3,1", "--", *mpirun, env=env)
    assert sorted(picked.split()) == ["1", "3"]


def test_debians_open_mpi_5_passes_the_options_on_to_other_nodes(four, launcher):
    (four.root / "mpirun").symlink_to(launcher("mpirun.openmpi", 'echo "$@"'))
    words = out(GPUBIND, "--gpus", 1, "--", four.root / "mpirun", "app", env=four.env)
    assert "-x GPUBIND_GPUS" in words and "-x LD_PRELOAD" in words


REWRITES = {
    "program": [CLIENT, "lookup", "visible:0", "init", "retain:0"],
    "own-context": [CLIENT, "dlsym", "visible:1,0", "init", "create:0", "create:1"],
    "script": ["sh", "-c", f"CUDA_VISIBLE_DEVICES=0 exec {CLIENT} dlsym init retain:0"],
    "unset": ["sh", "-c", f"unset CUDA_VISIBLE_DEVICES; {CLIENT} dlsym init retain:0"],
}


@pytest.mark.parametrize("way", REWRITES)
@pytest.mark.parametrize("request_", ["1", "free"])
@pytest.mark.parametrize("mode", ["normal", "safe"])
def test_the_shim_refuses_a_gpu_outside_the_request(node, way, request_, mode):
    with holding(*FREE, env=node.env):
        job = [GPUBIND, "--mode", mode, "--gpus", request_, "--", *REWRITES[way]]
        error = refusal(*job, env=node.env)
    assert node.gpus[0] in error and "leave CUDA_VISIBLE_DEVICES" in error
    assert node.gpus[0] not in node.events("context")


def test_a_rank_may_rewrite_its_list_to_any_gpu_of_its_job(four):
    command = ["--view", "own", "--", CLIENT, "lookup", "visible:3", "init", "retain:0", "where"]
    printed = out(GPUBIND, "--gpus", "2,3", *command, env=four.env | worker(0, 2))
    assert printed.split()[-1] == four.gpus[3]


def test_an_inner_request_narrows_what_the_shim_allows(four):
    inner = [GPUBIND, "--gpus", 0, "--", CLIENT, "lookup", "visible:3", "init", "retain:0"]
    assert four.gpus[3] in refusal(GPUBIND, "--gpus", "2,3", "--", *inner, env=four.env)


def test_forty_ranks_under_a_low_limit_on_open_files_run_or_name_it(four):
    mpirun = [find_mpirun("hydra"), "-n", 40]
    request = [*free(2), "--wait", "--"]
    # Hydra itself needs more than 64 files for so many ranks.
    behind = run(*mpirun, "prlimit", "--nofile=64", *request, *SHOW, env=four.env, status=None)
    assert behind.returncode != 0 and "ulimit -n" in behind.stderr
    in_front = out(*request, *mpirun, "prlimit", "--nofile=64", *SHOW, env=four.env)
    assert sorted(in_front.split()) == ["0"] * 20 + ["1"] * 20
