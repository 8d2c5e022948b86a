"""What `meson install` puts in place, in a tree that was then moved."""

import re
import shutil

import pytest
from harness.installed import check_the_main_job, install
from harness.paths import GPUBIND, PROBE, SOURCE, program
from harness.runs import A, out, placements, rank


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return install(tmp_path_factory.mktemp("stage"))


@pytest.mark.parametrize("name", ["elsewhere", "a b"])
def test_a_moved_tree_runs_the_main_job(prefix, node, tmp_path, name):
    check_the_main_job(shutil.copytree(prefix, tmp_path / name), node)


def test_the_shim_is_where_the_manual_says(prefix):
    text = (SOURCE / "README.md").read_text() + (SOURCE / "docs/recipes.md").read_text()
    paths = re.findall(r"LD_PRELOAD=/(?:usr/local|opt/gpubind)/(\S+)", text)
    assert paths and all((prefix / path).is_file() for path in paths)


def test_a_link_to_the_launcher_finds_the_shim(prefix, node, tmp_path):
    (tmp_path / "link").symlink_to(prefix / "bin/gpubind")
    assert out(tmp_path / "link", "--", "printenv", "LD_PRELOAD", env=node.env).startswith(
        str(prefix)
    )


@pytest.mark.parametrize("path", ["/dev/stdin", "/dev/fd/0", "/proc/self/fd/0"])
def test_a_config_may_come_from_a_pipe(prefix, node, path):
    launch = [prefix / "bin/gpubind", "--config", path, "--", PROBE]
    text = out(*launch, env=node.live | rank(1, 2), stdin_text='view = "own-first"\n')
    assert placements(text) == [("1,0", f"{A}")]


def test_the_modulefile_finds_the_moved_tree(prefix):
    script = (
        f'eval "$({program("modulecmd")} sh load gpubind)"; '
        "command -v gpubind; realpath -e $GPUBIND_SHIM; man -w gpubind libgpubind; "
        "pkg-config --variable=libdir gpubind; python3 -c 'import gpubind; print(gpubind.__file__)'"
    )
    found = out("sh", "-ec", script, env={"MODULEPATH": prefix / "share/modulefiles"}).splitlines()
    assert len(found) == 6 and all(path.startswith(str(prefix)) for path in found)


def test_the_man_page_has_every_option(prefix):
    def options(text):
        return set(re.findall(r"--[a-z][a-z-]+", text))

    page = out(program("man"), "--nh", "--warnings", "-l", prefix / "share/man/man1/gpubind.1")
    listed = out(GPUBIND, "--help").split("Most jobs")[1]
    assert options(page.split("\nOPTIONS")[1].split("\nFILES")[0]) == options(listed)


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
