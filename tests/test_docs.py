import re
import runpy
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(ROOT / "docs/generate.py"))


def links(page):
    tokens = MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))
    inline = [child for token in tokens for child in token.children or []]
    targets = [child.attrs.get("href") or child.attrs.get("src") for child in inline]
    return [target for target in targets if target and "://" not in target]


def anchors(page):
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    headings = [tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_generated_reference_is_up_to_date(generator):
    pages = {page.name: page.read_text(encoding="utf-8") for page in ROOT.glob("docs/reference/*.md")}
    stale = [name for name, text in pages.items() if generator["regenerated"](text) != text]
    assert not stale, "Run `make docs`."


def test_the_reference_has_every_generated_block(generator):
    text = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/reference/*.md"))
    tables = {f"settings {name}" for name in (*generator["SETTINGS"], "recipe", "sweep")}
    assert {match[2] for match in generator["BLOCK"].finditer(text)} == tables | {*generator["GENERATORS"]} - {
        "settings"
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_and_anchors_resolve(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert set(PAGES) - linked == {ROOT / "README.md"}


def test_pages_that_the_code_names_exist():
    sources = [*ROOT.glob("rewardsmith/**/*.py"), *ROOT.glob("tests/*/test_*.py"), ROOT / "CHANGELOG.md"]
    named = {name for path in sources for name in re.findall(r"docs/[\w/-]+\.md", path.read_text(encoding="utf-8"))}
    assert named and not [name for name in named if not (ROOT / name).exists()]


def test_the_architecture_page_names_only_files_that_exist():
    root = Path(__file__).parents[1]
    named = re.findall(r"`(\w+/[\w/.]+\.\w+)`", (root / "docs/architecture.md").read_text(encoding="utf-8"))
    assert len(named) > 20
    assert [name for name in named if not any((top / name).exists() for top in (root, root / "rewardsmith"))] == []
