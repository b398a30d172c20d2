"""Every link in the manual and the notebooks, and every page that the code names, leads somewhere."""

import re
from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.manual import NOTEBOOKS, PAGES, ROOT, anchors, links

CODE = ("sb3_banana", "startup", "hyperparams", "benchmarks", "examples", "notebooks", "tests")
PAGE_NAME = re.compile(r"(?<![\w/-])(?:\.\./)*(?:docs/)?([\w-]+\.md\b(?:#[\w-]+)?)")


def resolve(link, source):
    return (source.parent / unquote(urlsplit(link).path or source.name)).resolve()


def is_broken(link, source):
    address, target = urlsplit(link), resolve(link, source)
    if address.scheme:
        return False  # tests do not use the network
    return not target.exists() or (bool(address.fragment) and address.fragment not in anchors(target))


def broken_page_names(text):
    def readers_place(name):
        return ROOT / ("README.md" if name.startswith(("README", "CHANGELOG")) else "docs/install.md")

    return [name for name in PAGE_NAME.findall(text) if is_broken(name, readers_place(name))]


@pytest.mark.parametrize("page", PAGES + NOTEBOOKS, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    assert [link for link in links(page) if is_broken(link, page)] == []


def test_the_pages_that_the_code_names_exist():
    sources = [ROOT / "run.py", ROOT / "pyproject.toml", ROOT / "Makefile"]
    sources += [
        path for folder in CODE for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".yml", ".ipynb")
    ]
    broken = {
        path.relative_to(ROOT).as_posix(): names
        for path in sources
        if path.parent != ROOT / "tests/docs" and (names := broken_page_names(path.read_text(encoding="utf-8")))
    }
    assert broken == {}


def test_the_readme_lists_every_page_and_every_image_is_shown():
    readme = ROOT / "README.md"
    assert set(PAGES) - {resolve(link, readme) for link in links(readme)} == {readme}
    assert set(ROOT.glob("docs/images/*")) <= {resolve(link, page) for page in PAGES for link in links(page)}


def test_a_missing_page_and_a_missing_heading_are_noticed():
    text = "See docs/gone.md, install.md#gone, ../docs/install.md#extras and README.md."
    assert broken_page_names(text) == ["gone.md", "install.md#gone"]
