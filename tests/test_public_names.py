"""The public names and signatures, which programs rely on. A line of the snapshot may gain options, and never go.

After adding to them, `python tests/test_public_names.py` writes the snapshot again.
"""

import dataclasses
import importlib
import inspect
import re
from pathlib import Path

from cslmodel._data import Basis
from cslmodel._language.owners import Owner
from cslmodel.backends._interface import Backend

ROOT = Path(__file__).parent.parent
SNAPSHOT = ROOT / "tests" / "golden" / "public_names.txt"
MODULES = [
    "cslmodel",
    "cslmodel.backends",
    "cslmodel.bounds",
    "cslmodel.datasets",
    "cslmodel.sklearn",
    "cslmodel.torch",
]


def signature(function):
    found = inspect.signature(function)
    kept = [
        each.replace(annotation=each.empty)
        for each in found.parameters.values()
        if each.name != "self" and not each.name.startswith("_")
    ]
    return str(inspect.Signature(kept))


def is_ours(kind):
    return kind.__module__.startswith("cslmodel")


def members(kind):
    """What our own classes define, and not what they inherit from torch or Python."""
    names = {name for base in filter(is_ours, kind.__mro__) for name in vars(base)}
    names |= {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    if issubclass(kind, Owner):  # the protocol of models is not for users
        names -= {*vars(Owner), "requirements"} - {"trainable", "hidden"}
    names -= set(vars(Basis)) if issubclass(kind, Basis) else set()  # what the encoder asks of it
    names -= {"get_extra_state", "set_extra_state"}  # torch's own hooks
    names -= set(vars(Backend)) if issubclass(kind, Backend) else set()  # what the workflows ask of it
    for name in sorted(name for name in names if not name.startswith("_") and not name.endswith("_request")):
        member = inspect.getattr_static(kind, name, None)
        yield name + (signature(member) if inspect.isfunction(member) else "")


def lines():
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if not inspect.isclass(value):
                yield path + (signature(value) if inspect.isfunction(value) else "")
                continue
            yield path + (signature(value.__init__) if inspect.isfunction(value.__init__) else "")
            if issubclass(value, BaseException):
                yield f"{path} is a {value.__base__.__name__}"
            yield from (f"{path}.{member}" for member in members(value))


def test_the_names_and_signatures_are_those_of_the_snapshot():
    assert list(lines()) == SNAPSHOT.read_text(encoding="utf-8").splitlines()


def test_the_reference_has_every_name():
    page = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", page))))
    assert {re.match(r"[\w.]+", line)[0].rpartition(".")[2] for line in lines()} - documented == set()


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in lines()), encoding="utf-8")
