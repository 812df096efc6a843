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


def test_links_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_steps_for_tensorflow_cpu_name_every_other_dependency():
    listed = re.search(r"^dependencies = \[(.*?)^\]", (ROOT / "pyproject.toml").read_text(), re.M | re.S)[1]
    others = [name for name in re.findall(r'^ +"([\w-]+)', listed, re.M) if name not in ("numpy", "tensorflow")]
    assert f"pip install {' '.join(others)}\n" in (ROOT / "docs/install.md").read_text()
