import re

import pytest

from tests.docs.pages import PAGES, ROOT, anchors, links, page_id


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_links_lead_somewhere(page):
    broken = []
    for link in links(page):
        name, _, anchor = link.partition("#")
        target = (page.parent / name).resolve() if name else page
        if "://" not in link and not (target.exists() and (not anchor or anchor in anchors(target))):
            broken.append(link)
    assert not broken


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_the_files_that_a_page_names_exist(page):
    named = re.findall(r"(?<![\w/.-])(?:tests|edgekit|export|targets|runtime)/[\w/.*-]*[\w*]", page.read_text("utf-8"))
    assert not [name for name in named if name != "tests/NAME" and not [*ROOT.glob(name), *ROOT.glob(f"tests/{name}")]]


def test_the_index_leads_to_every_page():
    index = ROOT / "docs/README.md"
    assert {page.name for page in PAGES} - {index.name} <= {link.partition("#")[0] for link in links(index)}


def test_the_pages_that_the_source_names_exist():
    files = (
        file
        for folder in ("edgekit", "export", "targets", "runtime", "tests")
        for file in ROOT.glob(f"{folder}/**/*.py")
    )
    named = {name for file in files for name in re.findall(r"docs/[\w-]+\.md", file.read_text("utf-8"))}
    assert not [name for name in named if not (ROOT / name).exists()]
