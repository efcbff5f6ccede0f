"""The layers, and what importing the package costs."""

import ast
import graphlib
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

import cslmodel
from cslmodel._language.models import Predictor
from cslmodel._models.protocol import Fitted

ROOT = Path(cslmodel.__file__).parent
LAYERS = [
    "_errors", "_display", "_files", "_codecs", "_atoms", "_data", "_language", "_models", "_evaluation", "_compiler",
    "backends", "bounds", "_results", "_workflows", "_problem", "torch", "sklearn", "datasets",
]  # fmt: skip


def module_name(path):
    return ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")


PATHS = {module_name(path): path for path in ROOT.rglob("*.py")}
TREES = {name: ast.parse(path.read_text(encoding="utf-8")) for name, path in PATHS.items()}


def at_run_time(tree):
    yield tree
    if not (isinstance(tree, ast.If) and ast.unparse(tree.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(tree):
            yield from at_run_time(child)


def imports(name, walk=ast.walk):
    """Our own modules that this one imports, at its top or inside a function."""
    package, found = module_name(PATHS[name].with_name("__init__.py")), set()
    for statement in walk(TREES[name]):
        if isinstance(statement, ast.Import):
            found |= {alias.name for alias in statement.names}
        elif isinstance(statement, ast.ImportFrom):
            base = importlib.util.resolve_name("." * statement.level + (statement.module or ""), package)
            found |= {full if (full := f"{base}.{each.name}") in PATHS else base for each in statement.names}
    return found & PATHS.keys()


def test_a_package_imports_only_from_those_above_it():
    layers = {name: name.split(".")[1] for name in PATHS if name != "cslmodel"}
    assert set(layers.values()) == set(LAYERS)
    for name, layer in layers.items():
        assert {layers.get(each) for each in imports(name)} <= set(LAYERS[: LAYERS.index(layer) + 1]), name


def test_no_imports_go_in_a_circle():
    graphlib.TopologicalSorter({name: imports(name, at_run_time) for name in PATHS}).prepare()


def test_importing_loads_nothing_heavy():
    heavy = {"torch", "cvxpy", "sympy", "pandas", "matplotlib", "scipy", "narwhals", "tqdm", "lightgbm"}
    code = f"import sys, cslmodel as c; c.backends, c.bounds, c.datasets; print({heavy} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_only_a_models_own_files_know_its_class():
    def kinds(base):
        return {name for kind in base.__subclasses__() for name in [kind.__name__, *kinds(kind)]}

    names = (kinds(Predictor) | kinds(Fitted)) - {"CodeMissing"}
    assert {"Linear", "MLP", "Model", "Layers", "SavedModule"} <= names
    for path in ROOT.rglob("*.py"):
        if path.parent != ROOT / "_models" and path != ROOT / "__init__.py":
            parts = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
            imported = {part.name for part in parts if isinstance(part, ast.alias)}
            compared = [each for part in parts if isinstance(part, ast.Compare) for each in ast.walk(part)]
            texts = {each.value for each in compared if isinstance(each, ast.Constant)}
            built = (
                {"Linear"} if path == ROOT / "sklearn.py" else set()
            )  # its default, which it only constructs
            assert not names & (imported - built | texts), path


@pytest.mark.parametrize("backend", cslmodel.backends._BACKENDS, ids=lambda each: each.name)
def test_no_code_outside_a_backend_tests_its_class_or_its_name(backend):
    kind = type(backend).__name__
    for name, tree in TREES.items():
        for part in () if name.startswith(type(backend).__module__) else ast.walk(tree):
            is_call = isinstance(part, ast.Call) and ast.unparse(part.func) in ("isinstance", "issubclass")
            if is_call or isinstance(part, ast.Compare | ast.MatchValue | ast.MatchClass):
                text = ast.unparse(part)
                # The library torch has the backend's name, and is looked for among the loaded modules.
                assert "sys.modules" in text or not re.search(rf"\b{kind}\b|'{backend.name}'", text), name
