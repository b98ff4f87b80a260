import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(("page", "name"), [("README.md", "wanted"), ("docs/api.md", "found")])
def test_the_first_example_runs(page, name):
    names = {}
    exec(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[0], names)
    assert names[name].labels.any()


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
