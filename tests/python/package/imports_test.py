"""No module of the package imports one that imports it back, however late or for whatever use."""

import ast
import graphlib
import importlib.util
import re
from collections.abc import Iterator
from pathlib import Path

import pytest

SOURCES = Path(__file__).resolve().parents[3] / "client" / "python"

Graph = dict[str, set[str]]


def imports_of(path: Path, package: str, modules: set[str]) -> Iterator[str]:
    """Yields those in functions and under TYPE_CHECKING too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield inner if (inner := f"{base}.{alias.name}") in modules else base


def import_graph(root: Path) -> Graph:
    """Maps each module or stub of the package in `root` to those of them that it imports."""
    files = {}
    for path in [*root.rglob("*.py"), *root.rglob("*.pyi")]:
        package = ".".join(path.parent.relative_to(root.parent).parts)
        files[package if path.stem == "__init__" else f"{package}.{path.stem}"] = path, package
    modules = set(files)
    return {name: modules.intersection(imports_of(*files[name], modules)) for name in files}


def cycle_in(graph: Graph) -> list[str]:
    """Returns one cycle, in which each module imports the next, or an empty list."""
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return []


def test_the_package_has_no_import_cycle() -> None:
    graph = import_graph(SOURCES / "sherwood")
    for path in (SOURCES / "native").glob("*.cc"):
        graph["sherwood._native"].update(re.findall(r'import_\("(sherwood.*?)"', path.read_text()))
    assert "sherwood._errors" in graph["sherwood._native"]
    assert "sherwood._client" in graph["sherwood.torch._module"]
    assert not (cycle := cycle_in(graph)), " imports ".join(cycle)


@pytest.mark.parametrize(
    "way_back",
    [
        "import shop.till",
        "from .. import till",
        "def late():\n    from ..till import Till",
        "if TYPE_CHECKING:\n    from shop.till import Till",
    ],
)
def test_a_cycle_is_found(tmp_path: Path, way_back: str) -> None:
    root = tmp_path / "shop"
    (root / "stock").mkdir(parents=True)
    (root / "till.py").write_text("from .stock import count")
    (root / "stock" / "__init__.py").write_text(way_back)
    assert set(cycle_in(import_graph(root))) == {"shop.till", "shop.stock"}
