"""The README and the manual, as blocks of code, links and anchors."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOT_RUN = re.compile(r"^# not run in CI: \S.*$", re.MULTILINE)


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    text: str

    @property
    def file(self):
        """A first line that is a comment with only a file's name says where the reader saves the block."""
        named = re.match(r"(?:#|/\*) ([\w-]+\.\w+)(?: \*/)?\n", self.text)
        return named and named[1]

    def parts(self):
        """What runs, and what is only parsed."""
        runs, *rest = NOT_RUN.split(self.text)
        return runs, "".join(rest)


def page_id(page):
    return str(page.relative_to(ROOT))


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page):
    """Without a language, and if only indented, a block counts as shell."""
    found = (token for token in tokens(page) if token.type in ("fence", "code_block"))
    return [Block(f"{page_id(page)}:{token.map[0] + 1}", token.info or "sh", token.content) for token in found]


def links(page):
    children = (child for token in tokens(page) for child in token.children or ())
    return [target for child in children if (target := child.attrGet("href") or child.attrGet("src"))]


def anchors(page):
    """As GitHub makes them."""
    found = set()
    for opening, title in zip(tokens(page), tokens(page)[1:], strict=False):
        if opening.type == "heading_open":
            slug = re.sub(r"[^\w -]", "", "".join(child.content for child in title.children).lower()).replace(" ", "-")
            found.add(next(name for n in range(len(found) + 1) if (name := f"{slug}-{n}" if n else slug) not in found))
    return found
