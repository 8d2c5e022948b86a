"""`gpubind report`."""

import gzip
import json
import sys

import pytest
from harness.paths import GPUBIND
from harness.programs import OPEN
from harness.runs import out, refusal, run


def line(event="exit", **fields):
    usual = {"pid": 7, "job": "1", "user": "u", "program": "p", "local_rank": 0, "findings": []}
    return json.dumps({"event": event, "gpus_used": ["0000:01:00.0"]} | usual | fields) + "\n"


def summed(text):
    return json.loads(out(GPUBIND, "report", "-", "--json", stdin_text=text))


def counts(rows, key):
    return [(r[key], r["ranks"], r["piled_gpu"], r["far_cpus"], r["cpu_starved"]) for r in rows]


@pytest.mark.parametrize(("device", "piled"), [("0", 2), ("$r", 0), ("$((1 - r))", 0)])
def test_observe_shows_a_site_whom_gpubind_would_help(node, schedulers, device, piled):
    start, _ = schedulers.two_ranks("hydra")
    script = node.write("train.py", OPEN)
    command = ["sh", "-c", f"r=$MPI_LOCALRANKID; {sys.executable} {script} {device}"]
    log = node.root / "log"
    for _ in range(2):
        said = run(GPUBIND, "--mode=observe", "--log", log, *start, *command, env=node.env).stderr
        assert said == ""
    summary = summed(log.read_text())
    assert [row[1:4] for row in counts(summary["jobs"], "job")] == [(2, piled, 2)] * 2
    assert [row[:4] for row in counts(summary["programs"], "program")] == [
        (sys.executable.rpartition("/")[2], 4, 2 * piled, 4)
    ]


def test_the_worst_come_first_and_a_process_counts_by_its_latest_line():
    text = line(job="fine", user="a") + line("open", job="fine", user="a", findings=["far-cpus"])
    text += line(job="starved", user="b", findings=["cpu-starved"], cpu_wait_share=0.6)
    text += line("open", job="far", user="b", findings=["far-cpus"])
    text += line("start", job="piled", user="c", pid=6, program="sh", gpus_used=[])
    text += line(job="piled", user="c", findings=["piled-gpu"])
    summary = summed(text)
    assert counts(summary["jobs"], "job") == [
        ("piled", 1, 1, 0, 0),
        ("far", 1, 0, 1, 0),
        ("starved", 1, 0, 0, 1),
        ("fine", 1, 0, 0, 0),
    ]
    assert counts(summary["users"], "user") == [
        ("c", 1, 1, 0, 0),
        ("b", 2, 0, 1, 1),
        ("a", 1, 0, 0, 0),
    ]
    assert counts(summary["programs"], "program") == [("p", 4, 1, 1, 1)]
    assert summary["programs"][0]["worst_cpu_wait_share"] == 0.6
    assert summed("".join(reversed(text.splitlines(True))))["jobs"] == summary["jobs"]


@pytest.mark.parametrize(
    ("hosts", "gpu_count", "piled"), [("aa", 2, 2), ("aa", 1, 0), ("ab", 2, 0)]
)
def test_ranks_are_piled_only_on_one_node_and_beside_an_unused_gpu(hosts, gpu_count, piled):
    text = "".join(line(host=hosts[n], local_rank=n, gpu_count=gpu_count) for n in range(2))
    assert summed(text)["jobs"][0]["piled_gpu"] == piled


def test_the_only_rank_with_a_gpu_is_not_piled():
    text = line("start", gpus_used=[]) + line(local_rank=1, gpu_count=2, findings=["piled-gpu"])
    assert summed(text)["jobs"][0]["piled_gpu"] == 0


def test_prefixes_are_taken_and_damaged_lines_counted():
    good = ["\ufeff" + line(), "Dec 26 09:00:01 node1 gpubind[7]: " + line().replace("\n", "\r\n")]
    good.append(line(user=[1], local_rank="x", findings=3, gpus_used=[{}], cpu_wait_share=1e300))
    bad = [
        '{"event": "login", "pid": 5}\n',
        '{"event": "exit", "pid": 1e99}\n',
        "\0" * 300_000 + "\n",
        "sshd: hello\n",
    ]
    bad += ['{"a":' + "[" * 60_000 + "]" * 60_000 + "}\n", line()[:40]]
    summary = summed("\n \n".join(good) + "".join(bad) + line(job="after a torn line").strip())
    assert (summary["lines"], summary["damaged_lines"]) == (4, 6)
    assert "passed over 1 damaged line" in out(GPUBIND, "report", "-", stdin_text="x\n" + line())


def test_the_text_fits_a_terminal_whatever_the_log_holds():
    text = "".join(line(job=f"{n}\x1b[2J" + "j" * 300, program="p" * 90) for n in range(25))
    shown = out(GPUBIND, "report", "-", stdin_text=text)
    assert "\x1b" not in shown and max(map(len, shown.splitlines())) <= 80
    assert "and 5 more jobs" in shown


def test_a_file_that_cannot_be_read_is_named(tmp_path):
    (tmp_path / "log.gz").write_bytes(gzip.compress(line().encode()))
    (tmp_path / "wide").write_text(line(), encoding="utf-16")
    (tmp_path / "unmarked").write_text(line(), encoding="utf-16-be")
    for name, cause in (
        ("log.gz", "zcat"),
        ("wide", "iconv"),
        ("unmarked", "is in UTF-16; write `iconv -f utf-16be"),
        ("none", "No such"),
        (".", "directory"),
    ):
        assert cause in refusal(GPUBIND, "report", tmp_path / name)
    assert "FILE" in refusal(GPUBIND, "report")
    assert out(GPUBIND, "report", "/dev/null") == "0 ranks in 0 lines"
