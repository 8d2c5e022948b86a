"""Runs each Catch2 case as a test of its own, so that there is one count."""

import pytest
from harness.paths import BUILD
from harness.runs import out

UNIT = BUILD / "tests/unit-tests"


@pytest.mark.parametrize("name", out(UNIT, "--list-test-names-only", status=None).splitlines())
def test_case(name):
    # Catch2 takes a plain comma as the start of another name.
    assert "All tests passed" in out(UNIT, "--warn", "NoAssertions", name.replace(",", "\\,"))
