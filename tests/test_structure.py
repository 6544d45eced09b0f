"""The layers, the privacy of each package, and the docstrings of the public names."""

import ast
import dataclasses
import inspect
import sys
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name

import pytest

import lpmdp
from tests.support import ROOT

LAYERS = [
    "_base",
    "linalg",
    "sa",
    "model",
    "envs",
    "exact",
    "projection",
    "data",
    "gym",
    "tables",
    "inference",
    "learners",
    "analysis",
    "papers",
    "saved",
    "study",
    "plots",
    "reports",
    "cli",
]
PUBLIC_MODULES = [lpmdp, lpmdp.sa, lpmdp.envs, lpmdp.plots]
# Python's own names, which have an underscore only to stay clear of a user's.
STANDARD = {"_asdict", "_fields", "_getframe", "_make", "_replace"}
STANDARD |= {"_facts", "_note"}  # what any package's `Result` may override


def trees(layer):
    """Each module of a package and of its sub-packages, as (its package's name, its syntax)."""
    for file in sorted((ROOT / "lpmdp" / layer).rglob("*.py")):
        package = ".".join(file.parent.relative_to(ROOT).parts)
        yield package, ast.parse(file.read_text(encoding="utf-8"))


def imports(package, tree):
    """The dotted names of lpmdp's that a module imports, anywhere in it."""
    for node in ast.walk(tree):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{alias.name}" for alias in node.names]
        yield from (name for name in names if name.partition(".")[0] == "lpmdp")


def imports_against_the_layers(layer, modules):
    """The top of the package gives every name, so only the last layer may import it."""
    if layer == LAYERS[-1]:
        return []
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    used = [name for package, tree in modules for name in imports(package, tree)]
    return [name for name in used if [*name.split("."), ""][1] not in allowed]


def import_order(sources):
    """The modules, each after those that it imports. Raises CycleError if that cannot be."""
    graph = {}
    for module, source in sources.items():
        names = list(imports(module.rpartition(".")[0], ast.parse(source)))
        graph[module] = {name if name in sources else name.rpartition(".")[0] for name in names}
    return list(TopologicalSorter(graph).static_order())


def is_private(name):
    return name.startswith("_") and not name.endswith("_") and name not in STANDARD


def members_defined(tree):
    """The methods and fields of a module's classes, and the attributes that they set on self."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            for statement in node.body:
                if isinstance(statement, ast.FunctionDef):
                    yield statement.name
                for target in getattr(statement, "targets", [getattr(statement, "target", None)]):
                    yield getattr(target, "id", None)
        stored = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if stored and getattr(node.value, "id", None) == "self":
            yield node.attr


def members_used(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.keyword):
            yield node.arg or ""
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "").endswith("attr"):
            yield str(getattr(node.args[1], "value", ""))


def foreign_private_names(layer, modules):
    own = {name for _, tree in modules for name in members_defined(tree)}
    found = [name for _, tree in modules for name in members_used(tree) if name not in own]
    for package, tree in modules:
        for name in imports(package, tree):
            parts = name.split(".")
            found += [] if parts[1:2] == [layer] else parts[2:]
    return sorted(set(filter(is_private, found)))


def has_own_docstring(thing):
    """Dataclasses and named tuples make up a `__doc__`, so a class is judged by its source."""
    if not inspect.isclass(thing):
        return bool(thing.__doc__)
    module = ast.parse(inspect.getsource(sys.modules[home_of(thing)]))
    classes = [node for node in ast.walk(module) if isinstance(node, ast.ClassDef)]
    return any(node.name == thing.__name__ and ast.get_docstring(node) for node in classes)


def home_of(kind):
    return "lpmdp._base.errors" if kind is lpmdp.ModelError else kind.__module__


def test_every_package_is_a_layer():
    packages = {file.parent.name for file in (ROOT / "lpmdp").glob("*/__init__.py")}
    assert packages == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_package_imports_only_those_above_it(layer):
    assert imports_against_the_layers(layer, list(trees(layer))) == []


@pytest.mark.parametrize("layer", LAYERS)
def test_a_package_uses_no_private_name_of_another(layer):
    assert foreign_private_names(layer, list(trees(layer))) == []


def test_no_files_import_each_other_in_a_circle():
    sources = {
        ".".join(file.relative_to(ROOT).with_suffix("").parts): file.read_text(encoding="utf-8")
        for file in (ROOT / "lpmdp").rglob("*.py")
    }
    order = import_order(sources)
    assert order.index("lpmdp.model.space") < order.index("lpmdp.model.mdp")


def test_the_check_on_circles_sees_an_import_inside_a_function():
    sources = {"lpmdp.a": "from lpmdp.b import f", "lpmdp.b": "def f():\n    from lpmdp import a"}
    with pytest.raises(CycleError):
        import_order(sources)


@pytest.mark.parametrize("module", PUBLIC_MODULES, ids=lambda module: module.__name__)
def test_every_public_name_has_a_docstring(module):
    assert [name for name in module.__all__ if not has_own_docstring(getattr(module, name))] == []


@pytest.mark.parametrize(
    "source",
    [
        "import lpmdp",
        "import lpmdp.learners.learn",
        "from lpmdp import learn",
        "def f():\n    from lpmdp.learners.learn import learn",
        "from ...learners import learn",
    ],
)
def test_the_check_on_layers_can_fail(source):
    assert imports_against_the_layers("exact", [("lpmdp.exact.inner", ast.parse(source))])


@pytest.mark.parametrize(
    "source",
    [
        "mdp._costs",
        "replace(mdp, _costs=None)",
        "getattr(mdp, '_costs')",
        "from lpmdp.model.policy import _costs",
    ],
)
def test_the_check_on_private_names_can_fail(source):
    assert foreign_private_names("exact", [("lpmdp.exact", ast.parse(source))]) == ["_costs"]


@dataclasses.dataclass
class Undocumented:
    size: int


def test_the_check_on_docstrings_can_fail_for_a_dataclass():
    assert Undocumented.__doc__
    assert not has_own_docstring(Undocumented)
