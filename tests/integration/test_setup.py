"""The scripts that a new user runs first, and the gate on skipped tests."""

import os
import pty
import shutil

import pytest
from harness.paths import SOURCE, program
from harness.runs import run, started


@pytest.fixture
def lacking(public_path):
    """Runs the installer as a user who has a compiler, but no Meson and no hwloc."""
    scripts = {
        "c++": "",
        "ninja": "",
        "apt-get": "",
        "pkg-config": 'case "$2" in hwloc*) exit 1;; esac',
        "sudo": f'echo "$*" >>{public_path}/calls; [ "$1" != -n ]',
    }
    for name, text in scripts.items():
        (public_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (public_path / name).chmod(0o755)
    (public_path / "dirname").symlink_to(program("dirname"))
    (public_path / "calls").touch()
    (public_path / "calls").chmod(0o666)
    script = shutil.copy(SOURCE / "launcher/packaging/install-packages", public_path)

    def install(answer=None):
        options = {"env": {"PATH": public_path}, "user": 65534 if os.geteuid() == 0 else None}
        ours, theirs = pty.openpty()
        if answer is not None:
            os.write(ours, answer.encode())
            options["stdin"] = theirs
        with started(script, "build", **options) as process:
            said = process.communicate(timeout=60)[1]
        os.close(ours), os.close(theirs)
        return process.returncode, said, (public_path / "calls").read_text()

    return install


@pytest.mark.parametrize("answer", ["n\n", "\n", "\x04", None])
def test_with_no_root_it_names_just_what_is_missing_and_the_way_round(lacking, answer):
    status, said, calls = lacking(answer)
    assert status == 1 and "Debian: meson libhwloc-dev\n" in said and "environment.yml" in said
    assert calls == ("-n true\n" if answer is None else "")


def test_on_a_terminal_sudo_is_used_only_after_a_yes(lacking):
    status, said, calls = lacking(" Yes\n")
    assert status == 0 and "sudo apt-get install meson libhwloc-dev" in said
    assert calls.endswith("--no-install-recommends meson libhwloc-dev\n")


def test_meson_names_all_the_libraries_that_are_missing(tmp_path):
    env = {"PKG_CONFIG_LIBDIR": tmp_path, "CMAKE": "false"}
    said = run("meson", "setup", tmp_path / "build", SOURCE, env=env, status=1).stdout
    assert "hwloc 2.1, numa 2.0, libpcre2-8 10.30, tomlplusplus 3.3, nlohmann_json 3.9" in said


@pytest.mark.parametrize(
    ("reason", "strict", "count"),
    [
        ("gmx is not installed", None, "0 passed, 0 failed, 1 skipped"),
        ("gmx is not installed", 1, "0 passed, 1 failed"),
        ("only root can set this up", 1, "0 passed, 0 failed, 1 skipped"),
    ],
)
def test_only_a_skip_that_the_manual_gives_passes_the_gate(tmp_path, reason, strict, count):
    (tmp_path / "test_it.py").write_text(f"import pytest\ndef test(): pytest.skip('{reason}')")
    env = {"PYTHONPATH": SOURCE / "tests", "PYTHONDONTWRITEBYTECODE": 1}
    command = ["/usr/bin/python3", "-m", "pytest", "-p", "conftest", "--basetemp=own", "test_it.py"]
    result = run(*command, env=env | {"TEST_STRICT_SKIPS": strict}, cwd=tmp_path, status=None)
    assert result.stdout.splitlines()[-1] == count
    assert result.returncode == ("1 failed" in count)
