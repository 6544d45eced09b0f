"""Every tolerance has a name and a reason, in one module."""

import ast

import pytest

from tests.support import ROOT

HOME = ROOT / "lpmdp" / "_base" / "tolerances.py"
SMALLEST_PLAIN_NUMBER = 1e-4
# These judge by an absolute tolerance of their own.
COMPARISONS = {"np.allclose", "np.isclose"}


def defaults_of_tol(tree):
    """A signature shows the default of `tol` as a number."""
    for node in ast.walk(tree):
        if isinstance(node, ast.arguments):
            names = [*node.posonlyargs, *node.args][::-1]
            pairs = [*zip(names, node.defaults[::-1], strict=False)]
            pairs += zip(node.kwonlyargs, node.kw_defaults, strict=True)
            yield from (default for name, default in pairs if name.arg == "tol")


def bare_tolerances(source):
    tree = ast.parse(source)
    allowed = set(defaults_of_tol(tree))
    for node in ast.walk(tree):
        value = getattr(node, "value", None)
        is_small = isinstance(value, float) and 0 < value < SMALLEST_PLAIN_NUMBER
        is_comparison = isinstance(node, ast.Attribute) and ast.unparse(node) in COMPARISONS
        if (is_small and node not in allowed) or is_comparison:
            yield node.lineno


def test_no_bare_tolerance_stands_outside_its_module():
    found = [
        f"{file.relative_to(ROOT)}:{line}"
        for file in sorted((ROOT / "lpmdp").rglob("*.py"))
        if file != HOME
        for line in bare_tolerances(file.read_text(encoding="utf-8"))
    ]
    assert found == []


@pytest.mark.parametrize(
    "source", ["x < 1e-9", "SLACK = -0.000001", "np.allclose(x, 1)", "def f(tol, gap=1e-6): ..."]
)
def test_the_check_can_fail(source):
    assert list(bare_tolerances(source)) == [1]
