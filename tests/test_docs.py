"""The examples, and the Python in the README and the docs, run as written.

A block that is only a fragment, or is meant to raise, is fenced as `py` and not as `python`.
"""

import re
import runpy
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from tvm import te, tirx

import compiler_ops as co
from compiler_ops.schedules.candidate import registered

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(autouse=True)
def leave_no_trace(tmp_path, monkeypatch):
    import compiler_ops.operators  # noqa: F401  Their schedules are not ours to remove.

    monkeypatch.chdir(tmp_path)
    for folder in ("examples", "tests"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    yield
    for candidate in registered():
        if not candidate.function.__module__.startswith("compiler_ops."):
            candidate.unregister()


@pytest.mark.parametrize(
    "example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name
)
def test_example(example, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
@pytest.mark.wide
def test_page(page):
    text = page.read_text()
    namespace = {"__name__": "page"}
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(compile(block, page.name, "exec"), namespace)


def anchors_of(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in (*PAGES, ROOT / "CHANGELOG.md"):
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            linked = page.parent / path if path else page
            if not linked.exists() or (anchor and anchor not in anchors_of(linked)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_serial_bodies_of_the_manual(tmp_path):
    """A serial body is read from its file, so `test_page` cannot run it."""
    text = (ROOT / "docs/adding-an-operator.md").read_text()
    (block,) = (b for b in re.findall(r"```py\n(.*?)```", text, re.DOTALL) if "running_total" in b)
    (tmp_path / "total.py").write_text(block)
    page = runpy.run_path("total.py", {"co": co, "np": np, "te": te, "tirx": tirx})
    totals = page["running_total"](np.ones((2, 1024), ml_dtypes.bfloat16))
    np.testing.assert_array_equal(totals[1], np.arange(1, 1025).astype(ml_dtypes.bfloat16))
    counts = np.int32([0, 2, 0])
    assert page["tally"]([1, 0, 0], counts) == 1 and counts.tolist() == [2, 3, 0]
