"""The user's functions, of which a file keeps only the names."""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from cslmodel._errors import ModelingError
from cslmodel._language import ops
from cslmodel._language.nodes import Node
from cslmodel._language.printing.text import texts


@dataclass(frozen=True, eq=False)
class SavedFunction:
    """A function of `apply`. Until it is given, this stands in for it and says what is missing."""

    name: str
    #: Its key in `modules`: its name, with a number if something else has that name too.
    key: str
    #: An expression that calls it, to tell it from its namesakes.
    use: str

    def __call__(self, *args: Any) -> NoReturn:
        raise ModelingError(
            f"This needs the function in {self.use}, and a saved file holds no code. "
            f"Pass it as load(path, modules={{{self.key!r}: function}})."
        )


def saved_functions(calls: Sequence[Node], taken: Collection[str]) -> dict[ops.Apply, SavedFunction]:
    """A key for each function in these `apply` nodes that differs from the others' and from the models'."""
    uses: dict[Any, str] = {}
    for each, text in zip(calls, texts(calls), strict=True):
        uses.setdefault(each.op, text[:200])
    counts = Counter([*taken, *(op.name for op in uses)])
    numbers = {name: itertools.count(1) for name in counts}
    found = {}
    for op, use in uses.items():
        numbered = (key for n in numbers[op.name] if (key := f"{op.name}#{n}") not in counts)
        found[op] = SavedFunction(op.name, op.name if counts[op.name] == 1 else next(numbered), use)
    return found


def restored_function(saved: SavedFunction, given: Mapping[str, Any]) -> ops.Apply:
    function: Callable[..., Any] = given.get(saved.key, saved)
    if not callable(function):
        raise ModelingError(
            f"modules[{saved.key!r}] must be the function in {saved.use}, not {function!r:.80}."
        )
    return ops.Apply(function, saved.name)
