"""The layers, and what importing the package costs."""

import ast
import importlib.util
import subprocess
import sys
from pathlib import Path

import cslmodel

ROOT = Path(cslmodel.__file__).parent
LAYERS = [
    "_errors", "_atoms", "_language", "_data", "_models", "_evaluation", "_compiler", "backends", "bounds",
    "_results", "_workflows", "_problem", "torch", "datasets",
]  # fmt: skip


def imported_layers(path):
    package = ".".join(path.relative_to(ROOT.parent).parts[:-1])
    for statement in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        names = []
        if isinstance(statement, ast.Import):
            names = [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            module = importlib.util.resolve_name("." * statement.level + (statement.module or ""), package)
            names = [f"{module}.{alias.name}" for alias in statement.names]
        yield from (name.split(".")[1] for name in names if name.startswith("cslmodel."))


def test_a_package_imports_only_from_those_above_it():
    paths = [path for path in ROOT.rglob("*.py") if path != ROOT / "__init__.py"]
    assert {path.relative_to(ROOT).parts[0].removesuffix(".py") for path in paths} == set(LAYERS)
    for path in paths:
        allowed = LAYERS[: LAYERS.index(path.relative_to(ROOT).parts[0].removesuffix(".py")) + 1]
        assert set(imported_layers(path)) <= set(allowed), path


def test_importing_loads_nothing_heavy():
    heavy = {"torch", "cvxpy", "sympy", "pandas", "matplotlib", "scipy", "narwhals", "tqdm"}
    code = f"import sys, cslmodel as c; c.backends, c.bounds, c.datasets; print({heavy} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
