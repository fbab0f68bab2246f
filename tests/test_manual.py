import re
from pathlib import Path

import pytest
import yaml

from funnels.models import Processor

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A block that lists processors is a whole funnel file; the others are excerpts.
FUNNEL_FILES = [
    pytest.param(block, id=page.name)
    for page in PAGES
    for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)
    if re.search(r"^processors:", block, re.MULTILINE)
]


def test_the_kinds_page_is_what_the_forms_say(sluice):
    assert (ROOT / "docs/kinds.md").read_text() == sluice.command("list_kinds"), "run: make docs/kinds.md"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


@pytest.mark.parametrize("text", FUNNEL_FILES)
def test_a_funnel_file_imports(sluice, text):
    sluice.load_text(text)
    assert Processor.objects.count() == len(yaml.load(text, yaml.BaseLoader)["processors"])
