"""Reads the manual's Markdown."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]

FENCED = re.compile(
    r"(?P<exemption><!-- not run: .+ -->\s*)?^ *```(?P<language>\S*)\n(?P<code>(?:.*\n)*?) *```$",
    re.MULTILINE,
)


class Example(NamedTuple):
    language: str
    code: str
    line: int  # Of the code's first line, from 1.


def name_of(page):
    return str(page.relative_to(ROOT))


def examples(page, *languages):
    """The page's blocks in those languages, but for those that are marked as not run."""
    text = page.read_text()
    return [
        Example(
            block["language"],
            textwrap.dedent(block["code"]),
            text.count("\n", 0, block.start("code")) + 1,
        )
        for block in FENCED.finditer(text)
        if block["language"] in languages and not block["exemption"]
    ]


def prose(page):
    return FENCED.sub("", page.read_text())
