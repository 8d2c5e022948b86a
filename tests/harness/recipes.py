"""What the tests take from the manual."""

import re

from .paths import SOURCE


def blocks(page, language, heading=None):
    text = (SOURCE / page).read_text()
    if heading:
        text = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def recipes(heading):
    return blocks("docs/recipes.md", "sh", heading)


def expected_skips():
    """How each reason starts for which a test may be skipped."""
    text = (SOURCE / "docs/contributing.md").read_text().split("| Skipped with |")[1]
    cells = [row.split("|")[1] for row in text.split("\n\n")[0].splitlines()[2:]]
    return tuple(re.findall("`(.*?)`", " ".join(cells)))
