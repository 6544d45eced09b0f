"""Every example in the README and the manual, and every notebook, runs."""

import doctest
import re
import shlex
import shutil

import nbformat
import pytest
from nbclient import NotebookClient

from lpmdp.cli import main
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "envs/README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
SLOW_PAGES = ("README.md", "docs/comparing.md", "docs/experiments.md")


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
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for language, block in CODE.findall(text):
        if language == "python":
            exec(block, names)
        elif language == "pycon":
            example = doctest.DocTestParser().get_doctest(block, names, page.name, None, 0)
            runner = doctest.DocTestRunner(
                optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            )
            assert not runner.run(example, clear_globs=False).failed
            names = example.globs
        elif language == "sh":
            for command in re.findall(r"(?:^|&& )lpmdp (.*)", block, re.MULTILINE):
                assert main(shlex.split(command, comments=True)) == 0
    for target in re.findall(r"\]\((?!http)([^)#]+)", CODE.sub("", text)):
        assert (page.parent / target).exists()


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
