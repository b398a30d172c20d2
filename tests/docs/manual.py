"""Finds the manual's pages, and the code, links and headings in them."""

import json
import re
from collections import Counter
from pathlib import Path

from markdown_it import MarkdownIt  # comes with rich

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted([*ROOT.glob("notebooks/*.ipynb"), *ROOT.glob("examples/*/*.ipynb")])


def parse(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".ipynb":
        cells = json.loads(text)["cells"]
        text = "\n\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
    return MarkdownIt().enable("table").parse(text)


def blocks(path, language):
    return [token.content for token in parse(path) if token.type == "fence" and token.info == language]


def links(path):
    """The targets of the page's links and images."""
    inline = [child for token in parse(path) for child in token.children or []]
    return [child.attrs[name] for child in inline for name in ("href", "src") if name in child.attrs]


def anchors(path):
    """The names that GitHub gives to the page's headings."""
    tokens = parse(path)
    titles = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    counts = Counter(re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles)
    return {f"{name}-{repeat}" if repeat else name for name, count in counts.items() for repeat in range(count)}
