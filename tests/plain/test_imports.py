"""Which modules may know of which."""

import ast
from graphlib import TopologicalSorter

from helpers import ROOT

FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "keras_lss").rglob("*.py")
}


def imported_by(module):
    """Imports inside functions, and those for type checking, count too."""
    found = set()
    for node in ast.walk(ast.parse(FILES[module].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in FILES else node.module for name in inner}
    return found & FILES.keys() - {module}


GRAPH = {module: imported_by(module) for module in FILES}


def test_no_modules_import_each_other_in_a_circle():
    assert len(list(TopologicalSorter(GRAPH).static_order())) == len(FILES)


def test_a_network_imports_nothing_that_knows_the_answers():
    networks = [name for name in FILES if name.startswith("keras_lss.layers")]
    networks += ["keras_lss.following", "keras_lss.loop", "keras_lss.tasks.circuits.network"]
    solvers = ("circuits.exact", "circuits.task", "grids", "graphs.algorithms", "chomsky")
    forbidden = tuple(f"keras_lss.tasks.{name}" for name in solvers)
    assert not [
        (name, other) for name in networks for other in GRAPH[name] if other.startswith(forbidden)
    ]
