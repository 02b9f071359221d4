"""The README's three jobs, run as they are written, and the manual's links."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from command_line import run_python

ROOT = Path(__file__).parents[2]
BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    assert run_python("examples/make_model.py", cwd=tmp_path).returncode == 0
    return tmp_path


@pytest.mark.parametrize("job", ["profile", "plan", "diff"])
def test_a_job_prints_what_the_readme_shows(job, folder):
    (block,) = (text for _, text in BLOCKS if text.startswith(f"$ tilecast {job} "))
    command, *shown = block.removeprefix("$ ").replace("\\\n", "").splitlines()
    environment = os.environ | {"COLUMNS": "120", "PYTHONPATH": str(ROOT / "python")}
    result = subprocess.run(
        f"{sys.executable} -m {command}",
        shell=True,
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert (result.returncode, result.stderr) == (0, "")
    printed = {line.rstrip() for line in result.stdout.splitlines()}
    assert len(shown) > 5
    assert [line for line in shown if line not in {*printed, "..."}] == []
    assert all((folder / name).exists() for name in re.findall(r"--(?:trace|report) (\S+)", command))


def test_the_script(folder):
    (script,) = (text for language, text in BLOCKS if language == "python")
    result = run_python("-c", script, cwd=folder)
    assert (result.returncode, result.stderr) == (0, "")
    assert re.fullmatch(r"\(1, 10\) \d+\.\d+\n", result.stdout)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", page.read_text()):
            linked = page.parent / path if path else page
            if not linked.exists() or (anchor and anchor not in anchors(linked)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_index_lists_every_page():
    index = (ROOT / "docs/README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"({page.name})" not in index] == ["README.md"]
