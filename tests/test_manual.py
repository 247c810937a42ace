"""The manual's examples run, and what it points to exists."""

import re
import sys
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {str(p.relative_to(ROOT)): p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}
TEXTS = {name: page.read_text(encoding="utf-8") for name, page in PAGES.items()}


@pytest.mark.parametrize("name", [name for name, text in TEXTS.items() if "```python" in text])
def test_the_examples_run(name, tmp_path, monkeypatch):
    """A page's blocks run in order, as one script. A block marked `py` is a fragment."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "example", script := types.ModuleType("example"))
    for block in re.findall(r"^```python\n(.*?)^```", TEXTS[name], re.DOTALL | re.MULTILINE):
        exec(compile(block, name, "exec"), vars(script))


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    for link, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", TEXTS[name]):
        target = PAGES[name].parent / link
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_table_of_equations_names_real_code_and_tests():
    named = re.findall(r"\[`(\w+)`\]\(([^)]+\.py)\)", TEXTS[str(Path("docs/equations.md"))])
    assert len(named) > 30
    for function, file in named:
        assert re.search(rf"(def|class) {function}\b", (ROOT / "docs" / file).read_text(encoding="utf-8"))
