"""Other builds of the same source: clang, the sanitizers, the fuzzers and aarch64.

The build with GCC 11 is that of the tarball, in test_packages.py.
"""

import shutil

import pytest
import tomllib
from harness.node import Node
from harness.paths import BUILD, GPUBIND, SOURCE, program
from harness.runs import A, B, out, run

SEEDS = tomllib.loads((SOURCE / "tests/fuzz/seeds.toml").read_text())

CROSS_FILE = """
[binaries]
c = 'aarch64-linux-gnu-gcc'
cpp = 'aarch64-linux-gnu-g++'
ar = 'aarch64-linux-gnu-ar'
strip = 'aarch64-linux-gnu-strip'
pkgconfig = 'pkg-config'

# Only the shim and some fixtures are built. They link none of this machine's libraries, but they
# need a few of its headers, which are the same on every architecture.
[built-in options]
cpp_args = ['-idirafter', '/usr/include', '-idirafter', '/usr/include/x86_64-linux-gnu']

[host_machine]
system = 'linux'
cpu_family = 'aarch64'
cpu = 'aarch64'
endian = 'little'
"""


def build(name, options, targets, compilers=None):
    """A build beside the main one, in which a warning is an error."""
    directory = BUILD / name
    if not (directory / "build.ninja").exists():
        shutil.rmtree(directory, ignore_errors=True)
        run("meson", "setup", directory, SOURCE, "-Dwerror=true", *options, env=compilers)
    run("ninja", "-C", directory, *targets, timeout=3000)
    return directory


@pytest.fixture(scope="module")
def clang():
    options = ["-Dfuzz=true", "-Db_sanitize=address,undefined", "-Db_lundef=false"]
    options += ["-Doptimization=0", "-Dcpp_args=-fno-sanitize-recover=all"]
    compilers = {"CC": program("clang"), "CXX": program("clang++")}
    return build("clang", options, ["all", "tests/unit-tests"], compilers)


@pytest.fixture(scope="module")
def aarch64():
    program("aarch64-linux-gnu-g++")
    cross_file = BUILD / "aarch64.ini"
    if not cross_file.exists():
        cross_file.write_text(CROSS_FILE)
    # test_packages.py tries the rest of gpubind on aarch64, in its tarball.
    fixtures = ["client", "loader_check", "libplugin.so", "libwrapper.so"]
    fixtures += ["driver/libcuda.so.580.65.06"]
    targets = ["shim/libgpubind.so", *(f"tests/fixtures/{name}" for name in fixtures)]
    return build("aarch64", ["--cross-file", cross_file], targets)


def emulated(aarch64, name, *arguments, preload=(), env=None):
    """Runs an aarch64 program. -E sets the LD_ variables for the program, and not for QEMU."""
    qemu = [program("qemu-aarch64"), "-L", "/usr/aarch64-linux-gnu"]
    qemu += ["-E", f"LD_LIBRARY_PATH={aarch64}/tests/fixtures/driver"]
    qemu += ["-E", "LD_PRELOAD=" + ":".join(str(aarch64 / library) for library in preload)]
    return out(*qemu, aarch64 / name, *arguments, env=env)


# The sanitizers crash under some randomised address layouts, so this turns randomisation off.
SANITIZED = ["setarch", "-R"]


@pytest.mark.compilers
def test_the_unit_tests_are_clean_under_asan_and_ubsan(clang):
    assert "All tests passed" in out(*SANITIZED, clang / "tests/unit-tests", timeout=1200)


@pytest.mark.compilers
def test_every_fuzz_target_has_seeds(clang):
    assert out(*SANITIZED, clang / "tests/fuzz-parsers").split() == sorted(SEEDS)


@pytest.mark.parametrize("target", SEEDS)
@pytest.mark.compilers
def test_a_short_seeded_fuzz_finds_nothing(clang, target, tmp_path):
    for number, seed in enumerate(SEEDS[target]):
        (tmp_path / f"seed-{number}").write_text(seed)
    limits = ["-seed=1", "-runs=3000", "-max_len=1024", "-timeout=30", "-malloc_limit_mb=64"]
    command = [*SANITIZED, clang / "tests/fuzz-parsers", *limits, tmp_path]
    result = run(*command, env={"FUZZ_TARGET": target}, cwd=tmp_path, timeout=900)
    assert "Done 3000 runs" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("sanitizer", ["thread", "undefined"])
def test_the_shim_is_clean_under_a_sanitizer(tmp_path, sanitizer):
    options = [f"-Db_sanitize={sanitizer}", "-Doptimization=0", "-Db_lundef=false"]
    targets = ["shim/libgpubind.so", "tests/fixtures/client"]
    built = build(f"sanitize-{sanitizer}", options, targets)
    node = Node(tmp_path, (A, B) * 8)
    opening = ["init", *(f"retain:{gpu}" for gpu in range(16))]
    steps = [*opening, "race", "copy:0:1", "enable:0:1", "reset:1"]
    state = out(GPUBIND, "--view", "all", "--", "printenv", "GPUBIND_STATE", env=node.env)
    variables = [f"LD_PRELOAD={built}/shim/libgpubind.so", f"GPUBIND_STATE={state}"]
    for road in ("dlsym", "lookup", "linked"):
        command = [*SANITIZED, "env", *variables, built / "tests/fixtures/client", road, *steps]
        result = run(*command, env=node.env)
        assert (result.stdout.split()[len(opening) :], result.stderr) == (
            ["ok", "ok", "0", "0"],
            "",
        )
        assert "direct" in node.events("copy")


@pytest.mark.parametrize("order", [1, -1], ids=["shim-first", "shim-last"])
@pytest.mark.compilers
def test_on_aarch64_the_loader_answers_as_without_the_shim(aarch64, order):
    command = [aarch64, "tests/fixtures/loader_check", aarch64 / "tests/fixtures/libplugin.so"]
    libraries = ["shim/libgpubind.so", "tests/fixtures/libwrapper.so"]
    expected = emulated(*command, preload=libraries[1:])
    assert "finds itself: 1" in expected
    assert emulated(*command, preload=libraries[::order]) == expected


@pytest.mark.parametrize("road", ["dlsym", "lookup"])
@pytest.mark.compilers
def test_on_aarch64_the_shim_catches_the_driver(aarch64, node, road):
    steps = [road, "init", "retain:0", "retain:1", "copy:0:1"]
    for preload, path in ([], "staged"), (["shim/libgpubind.so"], "direct"):
        text = emulated(aarch64, "tests/fixtures/client", *steps, preload=preload, env=node.env)
        assert (text, node.events("copy")) == ("0 0 0 ok", [path])
