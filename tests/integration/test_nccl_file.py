"""GPUs whose place only the file that NCCL_TOPO_FILE names can tell, as in a cloud's machines."""

import pytest
from harness.node import Node, address
from harness.paths import GPUBIND, PROBE
from harness.runs import A, B, out, placements, rank, run


def topology_file(*cpu_elements):
    body = "".join(
        f'  <cpu {attributes} arch="x86_64">\n'
        f'    <pci busid="ffff:ff:0{gpu}.0" class="0x060400">\n'
        f'      <pci busid="{address(gpu)}" link_speed="16 GT/s"/>\n    </pci>\n  </cpu>\n'
        for gpu, attributes in enumerate(cpu_elements)
    )
    return f'<!-- <cpu numaid="9"> is not read -->\n<system version="1">\n{body}</system>\n'


BY_NODE = topology_file('numaid="1"', 'numaid="0"')
BY_MASK = topology_file(f'numaid="1" affinity="{1 << B:08x}"', f'numaid="0" affinity="{1 << A:x}"')
WRONG_MASKS = topology_file(*(f'numaid="{n}" affinity="0000ffff,0000ffff"' for n in (1, 0)))


def two_ranks(node, text, *flags):
    """The CPUs of ranks 0 and 1, and what they printed."""
    env = node.env | {"NCCL_TOPO_FILE": None if text is None else node.write("nccl.xml", text)}
    results = [run(GPUBIND, *flags, "--", PROBE, env=env | rank(r, 2)) for r in (0, 1)]
    return [int(placements(r.stdout)[0][1]) for r in results], "".join(r.stderr for r in results)


@pytest.mark.parametrize(
    ("numa", "text"),
    [
        (True, BY_NODE),
        (True, WRONG_MASKS),
        (False, BY_MASK),
        (True, "\ufeff" + BY_NODE.replace("\n", "\r\n").replace("1a:00", "1A:00")),
        (True, '<?xml version="1.0"?>' + BY_NODE.replace('"', "'").replace("=", " = ")),
    ],
    ids=["nodes", "wrong masks", "masks", "windows", "other style"],
)
def test_ranks_get_the_cores_that_the_file_names(tmp_path, numa, text):
    node = Node(tmp_path, (None, None), numa=numa)
    assert two_ranks(node, text, "--memory", "none") == ([B, A], "")


def test_the_firmware_beats_the_file(tmp_path):
    assert two_ranks(Node(tmp_path, (A, B)), BY_MASK) == ([A, B], "")
    assert two_ranks(Node(tmp_path / "second", (A, B)), "damaged") == ([A, B], "")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no <cpu> element"),
        (BY_MASK[:-20], "is ignored"),
        (BY_MASK.replace("</cpu>", "", 1), "closes nothing"),
        (BY_NODE, "NUMA node that this machine does not have"),
        (topology_file('affinity="zz"', 'affinity="1"'), "zz"),
        (BY_MASK.replace("0000:1", "0000:7"), "no place to any GPU"),
        ("<system>" + " " * 2**20, "limit"),
    ],
    ids=["empty", "cut", "nesting", "node", "mask", "other machine", "large"],
)
def test_a_damaged_file_gets_a_note_and_the_job_runs(tmp_path, text, cause):
    cpus, said = two_ranks(Node(tmp_path, (None, None)), text)
    assert cpus == [A, B] and said.count("note: NCCL_TOPO_FILE") == 1 and cause in said


def test_with_no_file_an_even_split_is_not_called_near(tmp_path):
    node = Node(tmp_path, (None, None))
    cpus, said = two_ranks(node, None, "-vv")
    assert cpus == [A, B] and "next to GPU" not in said
    assert two_ranks(node, None)[1].count("note: the firmware does not tell") == 1
    assert "its place is not known" in out(GPUBIND, "plan", env=node.env)
