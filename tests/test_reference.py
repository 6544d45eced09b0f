"""The manual's reference is whole: every public name is in it, with what it returns and raises."""

import ast
import inspect
import re
import textwrap

import pytest

import lpmdp
from tests.support import ROOT

PACKAGES = {"": lpmdp, "sa.": lpmdp.sa, "envs.": lpmdp.envs, "plots.": lpmdp.plots}
NAMES = {
    prefix + name: getattr(package, name)
    for prefix, package in PACKAGES.items()
    for name in package.__all__
    if not inspect.ismodule(getattr(package, name))
}
FUNCTIONS = {name: thing for name, thing in NAMES.items() if inspect.isfunction(thing)}


def can_raise(function, seen):
    """Whether it has a raise statement, or names a function of lpmdp's that can raise."""
    seen.add(function)
    nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))))
    if any(isinstance(node, ast.Raise) for node in nodes):
        return True
    named = [function.__globals__.get(node.id) for node in nodes if isinstance(node, ast.Name)]
    ours = [one for one in named if inspect.isfunction(one) and one.__module__.startswith("lpmdp")]
    return any(one not in seen and can_raise(one, seen) for one in ours)


def missing_sections(function):
    signature = inspect.signature(function)
    needed = {
        "Parameters": bool(signature.parameters),
        "Returns": signature.return_annotation not in (None, "None"),
        "Raises": can_raise(function, set()),
    }
    present = re.findall(r"^(\w+)\n-{3,}$", inspect.getdoc(function), re.MULTILINE)
    return [
        section for section, is_needed in needed.items() if is_needed and section not in present
    ]


def test_the_reference_lists_each_public_name_once():
    page = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"^   ([\w.]+)$", page, re.MULTILINE)) == sorted(NAMES)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_says_what_it_takes_returns_and_raises(name):
    assert missing_sections(FUNCTIONS[name]) == []


def test_the_check_on_sections_can_fail():
    from lpmdp._base.errors import as_count

    assert missing_sections(as_count) == ["Parameters", "Returns", "Raises"]
    assert "Raises" in missing_sections(lpmdp.sa.schedules.step_size)  # only through its callee
