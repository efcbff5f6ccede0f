"""Models and variables in a saved file: what they are, and their values. Each kind of model has its own codecs."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from cslmodel._codecs import FLOATS, SHAPE, TEXT, expect, fields, mapping, record
from cslmodel._language import ops
from cslmodel._language.owners import Owner
from cslmodel._models.parameters import Parameters
from cslmodel._models.protocol import MODELS, VALUES

_ARRAY = fields(values=FLOATS).converted(lambda array: {"values": array}, lambda saved: saved["values"])
MODELS.add("variable", record(ops.Unknown, name=TEXT, shape=SHAPE), ops.Unknown)
VALUES.add("array", _ARRAY, np.ndarray, np.float64)

OWNER = MODELS.codec
PARAMETERS = mapping(TEXT, VALUES.codec).where(
    lambda values: all(getattr(value, "name", name) == name for name, value in values.items()),
    "a module is kept under another's name",
)


def completed(read: Owner | partial[Any], parameters: Parameters, given: Mapping[str, Any]) -> Owner:
    """The model or variable that `OWNER` read, checked against its values."""
    if isinstance(read, Owner):
        expect(read.fits(parameters.get(read.name)), f"the values of {read.name!r} do not fit it")
        return read
    name = read.keywords["name"]
    owner = read(parameters.get(name), given.get(name))
    expect(owner, f"there are no weights for {name!r}")
    return owner
