"""The manual's code runs, its links lead somewhere, and its reference is up to date."""

import re
import runpy
from pathlib import Path

import pytest

from theano_wrapper.backends.native.registry import LOWERINGS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(code_blocks, PAGES)), ids=lambda page: page.name)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace, lowerings = {"__name__": "__main__"}, dict(LOWERINGS)
    try:
        for block in code_blocks(page):
            exec(compile(block, page.name, "exec"), namespace)
    finally:
        # One page shows how to add an op.
        LOWERINGS.clear()
        LOWERINGS.update(lowerings)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([\w./-]+)[#\w-]*\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_is_up_to_date():
    build = runpy.run_path(str(ROOT / "docs" / "build_api.py"))["build"]
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert page == build(), "Run: python docs/build_api.py"
