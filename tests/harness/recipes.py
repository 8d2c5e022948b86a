"""The code blocks of the manual."""

import re

from .paths import SOURCE


def blocks(page, language, heading=None):
    text = (SOURCE / page).read_text()
    if heading:
        text = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def recipes(heading):
    return blocks("docs/recipes.md", "sh", heading)
