"""The manual agrees with the product: its examples run, its commands parse and its links lead."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from manyclass.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(
        rf"(?<!<!-- not run -->\n)^```{language}\n(.*?)^```", page.read_text(), re.S | re.M
    )


def pages(wanted=lambda page: True):
    return pytest.mark.parametrize("page", list(filter(wanted, PAGES)), ids=lambda page: page.name)


@pages(lambda page: blocks(page, "python"))
def test_python_examples_run(page, tmp_path):
    code = "\n".join(blocks(page, "python"))
    if "import torch" in code:
        pytest.importorskip("torch")
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pages(lambda page: "manyclass " in "".join(blocks(page, "sh")))
def test_shell_examples_name_real_commands_and_flags(page):
    commands = get_command(app).commands
    script = "".join(blocks(page, "sh")).replace("\\\n", " ")
    for call in re.findall(
        r"(?:^|[ (/])manyclass ([a-z][^\n|)]*)", re.sub(" #.*", "", script), re.M
    ):
        name, *words = call.split()
        flags = {flag for one in commands[name].params for flag in one.opts + one.secondary_opts}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= flags


@pages()
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}


def test_the_readme_lists_every_page():
    assert [
        page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()
    ] == []
