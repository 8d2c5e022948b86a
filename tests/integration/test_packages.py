"""Makes each kind of package, installs it outside the checkout, and runs a job with it."""

import json
import os
import platform
import re
import shutil
import socket
import sys
from pathlib import Path

import pytest
from harness.installed import check_python, check_the_main_job
from harness.paths import BUILD, GPUBIND, INSTALLED, SOURCE, TOOLS, program
from harness.runs import BASE, out, plan, run

PACKAGING = SOURCE / "launcher/packaging"
# The builds download packages, so they keep the caller's environment, with its proxy settings.
# CCACHE_SLOPPINESS lets builds that use the same compiler reuse each other's objects.
SHARING = "pch_defines,time_macros,include_file_mtime,include_file_ctime,locale"
CALLER = dict(os.environ) | {"TEST_BUILD": BUILD, "CCACHE_SLOPPINESS": SHARING}


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    """Gives each test a home directory, since rpm and pip would create the one that HOME names."""
    monkeypatch.setitem(BASE, "HOME", tmp_path / "home")


def version():
    return out(GPUBIND, "--version").split()[1]


def package(folder, kind, pattern, source=SOURCE):
    if kind not in ("deb", "rpm"):
        program("micromamba")
        if platform.machine() != "x86_64":
            pytest.skip("the portable compilers run on x86-64")
        prepared = TOOLS / f"portable-{'aarch64' if 'aarch64' in kind else 'x86_64'}/meson.ini"
        if socket.if_nameindex() == [(1, "lo")] and (kind == "conda" or not prepared.exists()):
            pytest.skip("this build installs packages, and the network has only loopback")
    # For most kinds only the recipe is being tested, so a quicker, unoptimised build will do.
    quick = None if kind in ("tarball", "wheel") else "-Doptimization=0"
    env = CALLER | {"GPUBIND_MESON_ARGS": quick}
    run(source / "launcher/packaging/package", folder, kind, env=env, timeout=3000)
    (found,) = folder.glob(pattern)
    return found


@pytest.fixture
def clone(tmp_path):
    if not (SOURCE / ".git").exists():
        pytest.skip("this is no git checkout")
    trust = tmp_path / "gitconfig"
    trust.write_text("[safe]\ndirectory = *\n")
    run("git", "clone", SOURCE.as_uri(), tmp_path / "clone", env={"GIT_CONFIG_GLOBAL": trust})
    return tmp_path / "clone"


def unpacked_tarball(folder, kind):
    tarball = package(folder, kind, "*.tar.gz")
    assert tarball.stat().st_size < 10_000_000
    run("tar", "-xf", tarball, "-C", folder)
    return folder / tarball.name.removesuffix(".tar.gz")


@pytest.fixture(scope="module")
def tarball(tmp_path_factory):
    return unpacked_tarball(tmp_path_factory.mktemp("tarball"), "tarball")


def check_portable(tree):
    """Every program and library needs only glibc 2.28, and the libraries that come with it."""
    programs = [path for path in tree.rglob("*") if path.is_file() and not path.is_symlink()]
    programs = [path for path in programs if path.read_bytes().startswith(b"\x7fELF")]
    assert len(programs) >= 6
    for path in programs:
        text = out("readelf", "--dynamic", "--version-info", path)
        newest = 17 if path.name == "libgpubind.so" else 28
        assert all(int(minor) <= newest for minor in re.findall(r"GLIBC_2\.(\d+)", text)), path
        search = ":".join(re.findall(r"R(?:UN)?PATH.*\[(.*)\]", text)).split(":")
        assert not [folder for folder in search if folder.lstrip("X").startswith("/")], path
        folders = [Path(folder.replace("$ORIGIN", f"{path.parent}")) for folder in search if folder]
        for name in re.findall(r"Shared library: \[(.*)\]", text):
            is_of_glibc = re.match(r"(libc|libm|libdl|libpthread)\.|ld-", name)
            assert is_of_glibc or any((folder / name).exists() for folder in folders), (path, name)


def test_the_tarball_runs_the_main_job(tarball, node):
    check_the_main_job(tarball, node)
    check_python(sys.executable, node, {"PYTHONPATH": tarball / "lib/python"})


def test_the_tarball_needs_only_glibc_2_28_and_has_the_licences(tarball):
    check_portable(tarball)
    assert (tarball / "share/doc/gpubind/LICENSE").exists()
    licences = {path.suffix[1:] for path in tarball.glob("share/doc/gpubind/LICENSE.*")}
    libraries = {"hwloc", "libnuma", "libxml2", "pcre2", "nlohmann-json", "tomlplusplus"}
    assert licences == libraries | {"gcc-runtime"}


def test_the_tarball_reads_xml_that_another_tool_has_formatted(tarball, node):
    """hwloc needs libxml2 for this. Its own parser takes only double quotes."""
    other = node.write("other.xml", node.topology.read_text().replace('"', "'"))
    ranks = json.loads(out(tarball / "bin/gpubind", "plan", "--json", "--topology", other))["ranks"]
    assert ranks == plan("--topology", node.topology)["ranks"]


def test_the_tarball_runs_with_no_root_where_there_is_only_glibc_2_28(tarball, public_path):
    if os.geteuid() != 0:
        pytest.skip("only root can set this up")
    (libraries,) = TOOLS.glob("portable-x86_64/compiler/x86_64*/sysroot/lib64")
    only_shared = shutil.ignore_patterns("*.a", "*.o", "gconv", "locale")
    shutil.copytree(libraries, public_path / "lib64", symlinks=True, ignore=only_shared)
    shutil.copytree(tarball, public_path / "opt", symlinks=True)
    script = 'for d in proc sys dev; do mkdir -p "$0/$d"; mount --rbind /$d "$0/$d"; done; "$@"'
    inside = ["unshare", "--mount", "sh", "-ec", script, public_path]
    inside += [program("chroot"), "--userspec=65534:65534", public_path, "/opt/bin/gpubind"]
    job = ["--local-rank", 1, "--local-size", 2, "--"]
    job += ["/opt/libexec/gpubind-tools", "--helper", "probe"]
    result = run(*inside, *job, "cpus", "variable:GPUBIND_PLACED_CPUS", "variable:LD_PRELOAD")
    cpus, planned, preload = result.stdout.split()
    assert (cpus, preload, result.stderr) == (planned, "/opt/lib/libgpubind.so", "")


def test_the_tarball_for_aarch64_plans_alike_with_its_own_hwloc(node, tmp_path):
    tree = unpacked_tarball(tmp_path, "tarball-aarch64")
    check_portable(tree)
    (root,) = TOOLS.glob("portable-aarch64/compiler/aarch64*/sysroot")
    qemu = [program("qemu-aarch64"), "-L", root]
    assert out(*qemu, tree / "bin/gpubind", "--version") == out(GPUBIND, "--version")
    # Under QEMU one aarch64 program cannot execute another, so the test starts the tools itself,
    # once to read a topology with hwloc and once to plan.
    for words in ["--helper", "topology", node.topology], ["plan", "--topology", "example"]:
        emulated = out(*qemu, tree / "libexec/gpubind-tools", *words)
        assert "core" in emulated and emulated == out(INSTALLED / "libexec/gpubind-tools", *words)


def pip_install(folder, *what):
    run("/usr/bin/python3", "-m", "venv", "--without-pip", "--system-site-packages", folder)
    pip = [folder / "bin/python", "-m", "pip"]
    run(*pip, "install", "--no-index", "--no-build-isolation", *what, env=CALLER, timeout=3000)
    return pip


def test_the_wheel_runs_the_main_job_and_leaves_nothing_behind(node, tmp_path):
    wheel = package(tmp_path, "wheel", "*-py3-none-manylinux_2_28_x86_64.whl")
    pip = pip_install(tmp_path / "venv", wheel)
    check_portable(tmp_path / "venv")
    check_the_main_job(tmp_path / "venv", node)
    check_python(tmp_path / "venv/bin/python", node)
    run(*pip, "uninstall", "--yes", "gpubind")
    assert not [path for path in (tmp_path / "venv").rglob("*gpubind*") if path.is_file()]


def test_pip_installs_from_a_git_url(clone, node, tmp_path):
    run(PACKAGING / "install-packages", "python3-mesonpy", "python3-pip", "patchelf", env=CALLER)
    quick = ["--config-settings=setup-args=-Doptimization=0", "--config-settings=builddir=_build"]
    pip_install(tmp_path / "venv", *quick, "git+" + clone.as_uri())
    shutil.rmtree(clone)
    check_the_main_job(tmp_path / "venv", node)
    check_python(tmp_path / "venv/bin/python", node)


def test_a_conda_environment_is_all_that_the_quickstart_and_pip_need(clone, node, tmp_path):
    mamba = [program("micromamba"), "-p", tmp_path / "env"]
    file = clone / "launcher/packaging/conda/environment.yml"
    run(mamba[0], "create", *mamba[1:], "-qy", "-f", file, env=CALLER, timeout=900)
    inside = [mamba[0], "run", *mamba[1:]]
    options = {"env": CALLER, "cwd": clone, "timeout": 3000}
    said = out(*inside, "docs/quickstart.sh", **options)
    assert "rank 1: GPUs" in said and "installing" not in said
    assert "conda-forge gcc" in (clone / "build/meson-logs/meson-log.txt").read_text()
    run(*inside, "pip", "install", "--no-index", "--no-build-isolation", ".", **options)
    shutil.rmtree(clone)
    check_the_main_job(tmp_path / "env", node)
    check_python(tmp_path / "env/bin/python", node)
    # The environment's hwloc must be found, since the machine may have none of its own.
    assert f"{tmp_path}/env/lib" in out("readelf", "-d", tmp_path / "env/libexec/gpubind-tools")


def test_the_debian_package_runs_the_main_job(clone, node, tmp_path):
    made = package(tmp_path, "deb", f"gpubind_{version()}_*.deb", clone)
    shutil.rmtree(clone)
    assert (tmp_path / f"gpubind-{version()}.tar.xz").exists()
    needed = out("dpkg-deb", "--field", made, "Depends")
    assert all(name in needed for name in ("libhwloc15", "libnuma1", "libpcre2-8-0"))
    run("dpkg-deb", "--extract", made, tmp_path / "root")
    check_the_main_job(tmp_path / "root", node)


def test_the_rpm_runs_the_main_job(clone, node, tmp_path):
    made = package(tmp_path, "rpm", f"gpubind-{version()}-*.rpm", clone)
    shutil.rmtree(clone)
    (tmp_path / "root").mkdir()
    run("sh", "-ec", 'rpm2cpio "$0" | cpio -id', made, cwd=tmp_path / "root")
    needed = out("rpm", "-qp", "--requires", made)
    assert all(name in needed for name in ("libhwloc.so.15", "libnuma.so.1", "libpcre2-8.so.0"))
    check_the_main_job(tmp_path / "root", node)


def test_the_conda_package_runs_the_main_job(clone, node, tmp_path):
    made = package(tmp_path, "conda", f"gpubind-{version()}-*.conda", clone)
    shutil.rmtree(clone)
    mamba = [program("micromamba"), "-qy", "--override-channels", "-c", "conda-forge"]
    where = ["-p", tmp_path / "env"]
    # micromamba does not install the dependencies of a package that is given as a file.
    needed = ["python=3.11", "libhwloc", "libnuma", "pcre2"]
    run(mamba[0], "create", *mamba[1:], *where, *needed, env=CALLER, timeout=900)
    run(mamba[0], "install", *mamba[1:], *where, made, env=CALLER, timeout=900)
    check_the_main_job(tmp_path / "env", node)
    check_python(tmp_path / "env/bin/python", node)


@pytest.mark.parametrize("recipe", ["conda/recipe.yaml", "rpm/gpubind.spec", "spack/package.py"])
def test_each_recipe_has_the_projects_version(recipe):
    text = (PACKAGING / recipe).read_text()
    assert re.findall(r'(?i)version[:(]\s*"?(\d[\d.]+)', text) == [version()]
