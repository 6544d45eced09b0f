"""Every example in the README and the manual, and every notebook, runs."""

import re
import shutil
import subprocess
import sys

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

from tests.examples import CODE, commands_in, expected_of, run_page
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "envs/README.md", *sorted(ROOT.glob("docs/*.md"))]
SLOW_PAGES = ("docs/tutorial.md", "README.md", "docs/comparing.md", "docs/experiments.md")


def name_of(path):
    return path.relative_to(ROOT).as_posix()


@pytest.mark.parametrize(
    "page",
    [pytest.param(p, marks=[pytest.mark.slow] * (name_of(p) in SLOW_PAGES)) for p in PAGES],
    ids=name_of,
)
def test_examples(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "envs", tmp_path / "envs")
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    run_page(text, page.name)
    for target in re.findall(r"\]\((?!http)([^)#]+)", CODE.sub("", text)):
        assert (page.parent / target).exists()


def test_each_command_in_the_manual_has_a_result_to_print():
    blocks = [block for page in PAGES for block in CODE.findall(page.read_text(encoding="utf-8"))]
    commands = [one for kind, block in blocks if kind == "sh" for one in commands_in(block)]
    assert commands
    assert [command for command in commands if expected_of(command) is None] == []


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=name_of)
def test_notebooks(path):
    def pictures(notebook):
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        return sum("image/png" in output.get("data", {}) for output in outputs)

    notebook = nbformat.read(path, as_version=4)
    committed = pictures(notebook)
    NotebookClient(notebook, resources={"metadata": {"path": path.parent}}).execute()
    assert pictures(notebook) == committed > 0


def ink(path):
    """A picture's darkness in blocks, which another font or random stream changes little."""
    darkness = 1 - plt.imread(path)[..., :3].mean(axis=2)
    rows, columns = (np.arange(0, size, 24) for size in darkness.shape)
    return np.add.reduceat(np.add.reduceat(darkness, rows), columns, axis=1)


@pytest.mark.slow
def test_the_pictures_are_those_that_the_code_draws(tmp_path):
    subprocess.run([sys.executable, "docs/draw.py", tmp_path], check=True)
    pictures = sorted(ROOT.glob("docs/pictures/*.png"))
    assert sorted(path.name for path in tmp_path.iterdir()) == [path.name for path in pictures]
    for path in pictures:
        committed, drawn = ink(path), ink(tmp_path / path.name)
        assert drawn.shape == committed.shape, path.name
        assert np.abs(drawn - committed).sum() < 0.35 * committed.sum(), path.name
