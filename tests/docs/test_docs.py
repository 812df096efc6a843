"""The docs are in step with the code."""

import re
import runpy
from pathlib import Path

import tfbridge

ROOT = Path(__file__).parents[2]


def test_generated_pages_are_current():
    for path, write in runpy.run_path(str(ROOT / "docs/generate.py"))["PAGES"].items():
        assert path.read_text() == write(), f"{path.name} is stale: run `make docs`"


def test_every_public_name_and_counter_is_documented():
    text = (ROOT / "docs/api.md").read_text()
    assert [name for name in (*tfbridge.__all__, *vars(tfbridge.Stats())) if f"`{name}" not in text] == []


def anchors(page):
    """As GitHub makes them of the headings."""
    text = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in re.findall(r"(?m)^#+ (.*)", text)}


def leads_somewhere(source, link):
    path, _, anchor = link.partition("#")
    target = source.parent / path if path else source
    return target.exists() and (not anchor or anchor in anchors(target))


def test_links_and_anchors_lead_somewhere():
    pages = (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"))
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text())]
    assert links and [f"{page.name}: {link}" for page, link in links if not leads_somewhere(page, link)] == []
    assert not any(leads_somewhere(ROOT / "README.md", link) for link in ("missing.md", "#missing", "README.md#no"))


def test_pages_that_the_source_names_exist():
    folders = "bridge", "passes", "translators", "benchmarks", "examples", "tests"
    files = [file for each in folders for file in (ROOT / each).rglob("*") if file.suffix in (".py", ".cc", ".h")]
    named = {link for file in files for link in re.findall(r"docs/[\w/-]+\.md(?:#[\w-]+)?", file.read_text())}
    assert named and [link for link in named if not leads_somewhere(ROOT / "README.md", link)] == []


def test_the_steps_for_tensorflow_cpu_name_every_other_dependency():
    listed = re.search(r"^dependencies = \[(.*?)^\]", (ROOT / "pyproject.toml").read_text(), re.M | re.S)[1]
    others = [name for name in re.findall(r'^ +"([\w-]+)', listed, re.M) if name not in ("numpy", "tensorflow")]
    assert f"pip install {' '.join(others)}\n" in (ROOT / "docs/install.md").read_text()
