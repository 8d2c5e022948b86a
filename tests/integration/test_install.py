"""Installed copies: from the build, from the Debian package, and from a clone."""

import re
import shutil

import pytest
from harness.paths import BUILD, CLIENT, GPUBIND, PROBE, SOURCE, program
from harness.runs import A, B, out, placements, rank, run


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """A tree that was moved after it was installed."""
    stage = tmp_path_factory.mktemp("stage")
    run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", stage)
    (installed,) = stage.rglob("bin/gpubind")
    return installed.parents[1].rename(stage / "moved")


@pytest.fixture
def clone(tmp_path):
    if not (SOURCE / ".git").exists():
        pytest.skip("this is no git checkout")
    trust = tmp_path / "gitconfig"
    trust.write_text("[safe]\ndirectory = *\n")
    run("git", "clone", SOURCE.as_uri(), tmp_path / "clone", env={"GIT_CONFIG_GLOBAL": trust})
    return tmp_path / "clone"


def check_the_main_job(tree, node):
    (launcher,) = tree.rglob("bin/gpubind")
    (shim,) = tree.rglob("libgpubind.so")
    env = node.env | rank(1, 2) | {"PATH": "/usr/bin:/bin"}
    assert placements(out(launcher, "--", PROBE, env=env)) == [("1", f"{A}")]
    # Only the shim can make device 1 out of the one GPU that this rank sees.
    assert (
        out(launcher, "--", CLIENT, "lookup", "init", "retain:1", "where", env=env)
        == f"0 0 {node.gpus[1]}"
    )
    by_name = {"LD_PRELOAD": shim.name, "LD_LIBRARY_PATH": shim.parent}
    assert placements(out(PROBE, env=env | rank(0, 2) | by_name)) == [("0", f"{B}")]


@pytest.mark.parametrize("name", ["elsewhere", "a b"])
def test_a_moved_tree_runs_the_main_job(prefix, node, tmp_path, name):
    check_the_main_job(shutil.copytree(prefix, tmp_path / name), node)


def test_the_shim_is_where_the_manual_says(prefix):
    text = (SOURCE / "README.md").read_text() + (SOURCE / "docs/recipes.md").read_text()
    paths = re.findall(r"LD_PRELOAD=/(?:usr/local|opt/gpubind)/(\S+)", text)
    assert len(paths) == 2 and all((prefix / path).is_file() for path in paths)


def test_a_link_to_the_launcher_finds_the_shim(prefix, node, tmp_path):
    (tmp_path / "link").symlink_to(prefix / "bin/gpubind")
    assert out(tmp_path / "link", "--", "printenv", "LD_PRELOAD", env=node.env).startswith(
        str(prefix)
    )


def test_the_package_made_from_a_clone_runs_the_main_job(clone, node, tmp_path):
    program("dpkg-deb")
    run(clone / ".ci/package", tmp_path / "packages", timeout=3000)
    shutil.rmtree(clone)
    version = out(GPUBIND, "--version").split()[1]
    assert (tmp_path / f"packages/gpubind-{version}.tar.xz").exists()
    (package,) = tmp_path.glob(f"packages/gpubind_{version}_*.deb")
    assert "libhwloc15" in out("dpkg-deb", "--field", package, "Depends")
    run("dpkg-deb", "--extract", package, tmp_path / "root")
    check_the_main_job(tmp_path / "root", node)


def test_the_modulefile_finds_the_moved_tree(prefix):
    script = (
        f'eval "$({program("modulecmd")} sh load gpubind)"; '
        "command -v gpubind; realpath -e $GPUBIND_SHIM; man -w gpubind libgpubind"
    )
    found = out("sh", "-ec", script, env={"MODULEPATH": prefix / "share/modulefiles"}).splitlines()
    assert len(found) == 4 and all(path.startswith(str(prefix)) for path in found)


def test_the_man_page_has_every_option(prefix):
    def options(text):
        return set(re.findall(r"--[a-z][a-z-]+", text))

    page = out(program("man"), "--nh", "--warnings", "-l", prefix / "share/man/man1/gpubind.1")
    assert options(page.split("\nOPTIONS")[1].split("\nFILES")[0]) == options(
        out(GPUBIND, "--help")
    )


COMPLETIONS = [
    ("--cpu-s", "--cpu-scope"),
    ("--memory i", "interleave"),
    ("doc", "doctor"),
    ("-- printen", "printenv"),
]


@pytest.mark.parametrize(("typed", "expected"), COMPLETIONS)
def test_bash_completes(prefix, typed, expected):
    script = (
        '. "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _gpubind "$1"; echo "${COMPREPLY[@]}"'
    )
    completion = prefix / "share/bash-completion/completions/gpubind"
    assert set(out("bash", "-c", script, completion, "gpubind", *typed.split()).split()) == {
        expected
    }


@pytest.mark.parametrize(("typed", "expected"), COMPLETIONS)
def test_zsh_completes(prefix, typed, expected):
    # Completion needs a terminal. After the tab, the line is turned into a `print` of itself.
    script = r"""
        zmodload zsh/zpty
        zpty shell zsh -fi
        zpty -w shell "fpath=($0 \$fpath); autoload compinit; compinit -uD; bindkey -e"
        zpty -w shell "gpubind $1"$'\t\C-aprint -r -- GOT$((1 + 1)) \C-e END$((1 + 1))'
        zpty -r shell seen '*END2*'
        print -r -- ${seen##*GOT2}
    """
    assert expected in out(
        program("zsh"), "-fc", script, prefix / "share/zsh/site-functions", typed, timeout=30
    )
