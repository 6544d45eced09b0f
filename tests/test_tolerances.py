"""Every tolerance has a name and a reason, in one module."""

import ast

import pytest

from tests.support import ROOT

HOME = ROOT / "lpmdp" / "_base" / "tolerances.py"
SMALLEST_PLAIN_NUMBER = 1e-4
# Small numbers that judge nothing.
NO_TOLERANCES = {"SMALL_M"}  # a constant of a paper's figure
UNITS = {86_400}  # large divisors that judge nothing: the seconds in a day
# These judge by a tolerance of their own, unless they are given the ones named here.
COMPARISONS = {"allclose", "isclose"}
OWN_TOLERANCES = [{"rel_tol"}, {"rtol", "atol"}]
MACHINE_LIMITS = {"eps", "epsilon", "resolution", "tiny", "spacing", "ulp"}


def name_of(node):
    return getattr(node, "attr", getattr(node, "id", None))


def number(node, constants):
    """The size of an expression of numbers and the module's constants, or else NaN."""
    parts = [part for part in ast.walk(node) if isinstance(part, ast.expr)]
    plain = (ast.Constant, ast.BinOp, ast.UnaryOp, ast.Name, ast.Call)
    if not all(isinstance(part, plain) for part in parts):
        return float("nan")
    try:
        return abs(eval(ast.unparse(node), {"__builtins__": {"float": float}}, constants))
    except (NameError, TypeError, ValueError, SyntaxError):
        return float("nan")


def excused(tree):
    """The default of a public `tol`, which a signature shows as a number, and NO_TOLERANCES."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
            names = [*node.args.posonlyargs, *node.args.args][::-1]
            pairs = [*zip(names, node.args.defaults[::-1], strict=False)]
            pairs += zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
            yield from (default for name, default in pairs if name.arg == "tol")
        elif isinstance(node, ast.Assign) and name_of(node.targets[0]) in NO_TOLERANCES:
            yield node.value
        elif isinstance(node, ast.JoinedStr):  # a message, such as bytes in GiB
            yield from ast.walk(node)


def is_tolerance(node, constants):
    if isinstance(node, ast.Call):
        given = {keyword.arg for keyword in node.keywords}
        if name_of(node.func) in COMPARISONS:
            return not any(needed <= given for needed in OWN_TOLERANCES)
        if name_of(node.func) in ("round", "around") and node.args:
            return 4 < number(node.args[-1], constants) < 17
    if isinstance(node, ast.Attribute) and node.attr in MACHINE_LIMITS:
        return any(
            word in ast.unparse(node.value) for word in ("finfo", "float_info", "np", "math")
        )
    divides = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div)
    divisor = number(node.right, constants) if divides else 1
    if divisor > 1 / SMALLEST_PLAIN_NUMBER and divisor not in UNITS:
        return True
    return not isinstance(node, ast.Name) and 0 < number(node, constants) < SMALLEST_PLAIN_NUMBER


def bare_tolerances(source):
    """The lines that hold one."""
    tree = ast.parse(source)
    constants = {}
    for node in tree.body:
        if isinstance(node, ast.Assign) and name_of(node.targets[0]) not in NO_TOLERANCES:
            constants[name_of(node.targets[0])] = number(node.value, constants)
    allowed = set(excused(tree))
    kinds = (ast.Constant, ast.BinOp, ast.Call, ast.Attribute)
    nodes = [node for node in ast.walk(tree) if isinstance(node, kinds) and node not in allowed]
    return sorted({node.lineno for node in nodes if is_tolerance(node, constants)})


def test_no_bare_tolerance_stands_outside_its_module():
    found = [
        f"{file.relative_to(ROOT)}:{line}"
        for file in sorted((ROOT / "lpmdp").rglob("*.py"))
        if file != HOME
        for line in bare_tolerances(file.read_text(encoding="utf-8"))
    ]
    assert found == []


@pytest.mark.parametrize(
    "source",
    [
        "x < 1e-9",
        "SLACK = -0.000001",
        "x < 10**-9",
        "x < 0.001 * 0.001",
        "x < size / 10**9",
        "x < float('1e-9')",
        "BIG = 1e9; x < size / BIG",
        "np.allclose(x, 1)",
        "isclose(x, 1)",
        "np.isclose(x, 1, rtol=FEASIBLE)",
        "round(x, 9) == 0",
        "x.round(12) == 0",
        "x < np.finfo(float).eps",
        "def f(tol, gap=1e-6): ...",
        "def _f(tol=1e-6): ...",
    ],
)
def test_the_check_can_fail(source):
    assert bare_tolerances(source) == [1]


@pytest.mark.parametrize(
    "source", ["x < FEASIBLE * size", "def f(tol=1e-6): ...", "isclose(x, 1, rel_tol=FEASIBLE)"]
)
def test_named_tolerances_pass(source):
    assert bare_tolerances(source) == []
