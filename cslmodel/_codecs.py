"""How each kind of value is written as strict JSON and read back. A reader trusts nothing that it is given."""

import json
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from ._errors import CslError, DataError, ModelingError, kind_of

Array: TypeAlias = NDArray[Any]
Kind = TypeVar("Kind", bound=type)

#: An array of this many float64 or int64 stands in the JSON, since a member of the zip costs about 250 bytes.
_INLINE = 16
#: Plain values may nest this deep, which bounds the recursion that a file can cause.
_MAX_DEPTH = 16


class Refusal(Exception):
    """Why a file cannot be read, as a clause that follows its name."""


class Damage(Refusal):
    """A fault in the content. Each enclosing field adds its name to `place` on the way out."""

    def __init__(self, fault: str) -> None:
        super().__init__(fault)
        self.place: list[str] = []

    def __str__(self) -> str:
        return f"is damaged{' at ' if self.place else ''}{'/'.join(self.place)}: {self.args[0]}."


@dataclass
class Context:
    """What the parts of one document refer to by position: its arrays and its tables."""

    #: While writing, the arrays so far; while reading, how to get one.
    arrays: list[Array] = field(default_factory=list)
    fetch: Callable[[int], Array] = [].__getitem__
    #: While writing, the position of each entry; while reading, the entries so far.
    positions: defaultdict[str, dict[Any, int]] = field(default_factory=lambda: defaultdict(dict))
    tables: defaultdict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))


@dataclass(frozen=True)
class Codec:
    """A way to write one kind of value as JSON, and to check it and read it back."""

    write: Callable[[Any, Context], Any]
    read: Callable[[Any, Context], Any]
    #: If it has an item, a field with that value is left out, so that files from before the field still open.
    default: tuple[Any, ...] = ()

    def dumps(self, value: Any) -> str:
        """Write a value that holds no large array as a JSON text of its own."""
        try:
            return json.dumps(self.write(value, Context()), allow_nan=False)
        except Refusal as refusal:
            raise ModelingError(f"The state cannot be saved, since it {refusal}") from None

    def loads(self, text: str | bytes) -> Any:
        try:
            return self.read(json.loads(text), Context())
        except Refusal as refusal:
            raise DataError(f"The saved state {refusal}") from None

    def omitting(self, default: Any) -> "Codec":
        return Codec(self.write, self.read, (default,))

    def converted(self, outward: Callable[[Any], Any], inward: Callable[[Any], Any]) -> "Codec":
        return Codec(
            lambda value, context: self.write(outward(value), context),
            lambda saved, context: inward(self.read(saved, context)),
        )

    def where(self, test: Callable[[Any], Any], fault: str) -> "Codec":
        def checked(value: Any) -> Any:
            expect(test(value), fault)
            return value

        return self.converted(lambda value: value, checked)


def expect(condition: Any, fault: str) -> None:
    if not condition:
        raise Damage(fault)


def unknown(what: str, name: Any) -> Refusal:
    return Refusal(
        f"has the {what} {name!r:.60}, which this release does not know. If a later one saved it, upgrade cslmodel."
    )


def within(place: Any, read: Callable[..., Any], *args: Any) -> Any:
    """Call a reader, and say where any fault lies."""
    try:
        try:
            return read(*args)
        except CslError as error:
            raise Damage(str(error).split(". ")[0].rstrip(".")) from None
    except Damage as damage:
        damage.place.insert(0, str(place)[:40])
        raise


def typed(saved: Any, *types: type) -> Any:
    if type(saved) not in types:
        raise Damage(
            f"found {type(saved).__name__} in place of {' or '.join(kind.__name__ for kind in types)}"
        )
    return saved


def _simple(kind: type, convert: Callable[[Any], Any]) -> Codec:
    return Codec(lambda value, _: convert(value), lambda saved, _: typed(saved, kind))


def _write_number(value: Any, _: Context) -> float | str:
    return float(value) if math.isfinite(value) else str(float(value))


def _read_number(saved: Any, _: Context) -> float:
    if saved not in ("nan", "inf", "-inf"):
        expect(abs(typed(saved, int, float)) <= 1.7976931348623157e308, "a number is out of range")
    return float(saved)


#: For the parts that are read later, once those that they refer to are.
AS_IT_IS = Codec(lambda value, _: value, lambda saved, _: saved)
TEXT = _simple(str, str)
FLAG = _simple(bool, bool)
INTEGER = _simple(int, operator.index)
COUNT = INTEGER.where(lambda n: 0 <= n < 2**63, "a count is out of range")
SIZE = INTEGER.where(lambda n: 0 < n < 2**31, "a size is out of range")
#: JSON has no NaN and no infinity, so those are the texts "nan", "inf" and "-inf".
NUMBER = Codec(_write_number, _read_number)
FINITE = NUMBER.where(math.isfinite, "a number is not finite")


def between(low: int, high: int) -> Codec:
    return INTEGER.where(lambda n: low <= n <= high, "a number is out of range")


def choice(what: str, *options: str) -> Codec:
    def known(text: str) -> str:
        if text not in options:
            raise unknown(what, text)
        return text

    return TEXT.converted(str, known)


def optional(inner: Codec) -> Codec:
    return Codec(
        lambda value, context: None if value is None else inner.write(value, context),
        lambda saved, context: None if saved is None else inner.read(saved, context),
    )


def listed(inner: Codec) -> Codec:
    """A list in the file, and a tuple in memory."""
    return Codec(
        lambda values, context: [inner.write(value, context) for value in values],
        lambda saved, context: tuple(
            within(index, inner.read, item, context) for index, item in enumerate(typed(saved, list))
        ),
    )


def one_or_tuple(inner: Codec) -> Codec:
    several = listed(inner)
    return Codec(
        lambda value, context: (several if isinstance(value, tuple) else inner).write(value, context),
        lambda saved, context: (several if isinstance(saved, list) else inner).read(saved, context),
    )


def row(*inner: Codec) -> Codec:
    """A list of fixed length."""

    def read(saved: Any, context: Context) -> tuple[Any, ...]:
        expect(len(typed(saved, list)) == len(inner), f"a list does not have {len(inner)} items")
        return tuple(codec.read(item, context) for codec, item in zip(inner, saved, strict=True))

    return Codec(
        lambda values, context: [
            codec.write(value, context) for codec, value in zip(inner, values, strict=True)
        ],
        read,
    )


def mapping(key: Codec, value: Codec) -> Codec:
    """A list of pairs, which keeps the order and lets any value be a key."""

    def as_dict(pairs: tuple[tuple[Any, Any], ...]) -> dict[Any, Any]:
        expect(len(found := dict(pairs)) == len(pairs), "a key occurs twice")
        return found

    return listed(row(key, value)).converted(lambda values: values.items(), as_dict)


def fields(**codecs: Codec) -> Codec:
    """An object with exactly these fields, and a dict in memory. To skip an unknown one would be to misread."""

    def read(saved: Any, context: Context) -> dict[str, Any]:
        if typed(saved, dict).keys() != codecs.keys():
            if missing := [name for name, codec in codecs.items() if name not in saved and not codec.default]:
                raise Damage(f"the field {missing[0]!r} is missing")
            if extra := [name for name in saved if name not in codecs]:
                raise unknown("field", extra[0])
        return {
            name: within(name, codec.read, saved[name], context) if name in saved else codec.default[0]
            for name, codec in codecs.items()
        }

    def write(values: Mapping[str, Any], context: Context) -> dict[str, Any]:
        given = {name: codec for name, codec in codecs.items() if values[name] not in codec.default}
        return {name: codec.write(values[name], context) for name, codec in given.items()}

    return Codec(write, read)


def record(build: Callable[..., Any], /, **codecs: Codec) -> Codec:
    """An object with exactly these fields, which are the attributes and the arguments of `build` in memory."""
    return fields(**codecs).converted(
        lambda value: {name: getattr(value, name) for name in codecs}, lambda values: build(**values)
    )


class Family:
    """Classes that are told apart in a file by the tag in one field. Each joins where it is defined."""

    def __init__(self, field: str = "kind") -> None:
        self._field = field
        self.tags: dict[type, str] = {}
        self._codecs: dict[str, Codec] = {}
        self.codec = Codec(self._write, self._read)

    def member(self, tag: str, /, **codecs: Codec) -> Callable[[Kind], Kind]:
        """Make a decorator that saves a class by these fields. Its constructor may check them with `expect`."""

        def register(kind: Kind) -> Kind:
            self.add(tag, record(kind, **codecs), kind)
            return kind

        return register

    def add(self, tag: str, codec: Codec, *kinds: type) -> None:
        """Save these classes by a codec of their own."""
        self._codecs[tag] = codec
        self.tags |= dict.fromkeys(kinds, tag)

    def _write(self, value: Any, context: Context) -> Any:
        if (tag := self.tags.get(type(value))) is None:
            raise Refusal(f"would hold {kind_of(value)}, which has no tag in the file format.")
        return {self._field: tag} | self._codecs[tag].write(value, context)

    def _read(self, saved: Any, context: Context) -> Any:
        rest = dict(typed(saved, dict))
        if (tag := typed(rest.pop(self._field, None), str)) not in self._codecs:
            raise unknown(self._field, tag)
        return self._codecs[tag].read(rest, context)


def reference(table: str) -> Codec:
    """The position of an entry in one of the document's tables."""

    def read(saved: Any, context: Context) -> Any:
        entries = context.tables[table]
        expect(0 <= typed(saved, int) < len(entries), f"it refers to an entry that {table!r} does not have")
        return entries[saved]

    return Codec(
        lambda value, context: context.positions[table].setdefault(value, len(context.positions[table])), read
    )


def _write_level(value: Any, context: Context) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return {"number": NUMBER.write(value, context)}
    return value


def _read_level(saved: Any, context: Context) -> Any:
    if isinstance(saved, dict):
        return fields(number=NUMBER).read(saved, context)["number"]
    return typed(saved, str, int, float, bool)


NAME = Codec(_write_level, lambda saved, _: typed(saved, str, int))
LEVEL = Codec(_write_level, _read_level)
LEVELS = listed(LEVEL)
GROUP = one_or_tuple(LEVEL)
SHAPE = listed(SIZE).where(lambda shape: len(shape) < 32 and math.prod(shape) < 2**31, "a shape is too large")

_MEMBER = fields(member=COUNT)
_SMALL_SHAPE = listed(COUNT).where(
    lambda shape: len(shape) < 32 and max(shape, default=0) <= _INLINE, "a shape is too large"
)
_INLINED = {
    "float64": fields(shape=_SMALL_SHAPE, float64=listed(NUMBER)),
    "int64": fields(shape=_SMALL_SHAPE, int64=listed(between(-(2**63), 2**63 - 1))),
}


def _write_array(value: Any, context: Context) -> Any:
    array = np.asarray(value)
    if 0 < array.size <= _INLINE and array.flags.c_contiguous and (kind := array.dtype.name) in _INLINED:
        return _INLINED[kind].write({"shape": array.shape, kind: array.ravel().tolist()}, context)
    context.arrays.append(array)
    return {"member": len(context.arrays) - 1}


def _read_array(saved: Any, context: Context) -> Array:
    for kind, codec in _INLINED.items():
        if kind in typed(saved, dict):
            found = codec.read(saved, context)
            expect(0 < len(found[kind]) == math.prod(found["shape"]), "an array does not fit its shape")
            return np.array(found[kind], kind).reshape(found["shape"])
    return context.fetch(_MEMBER.read(saved, context)["member"])


ARRAY = Codec(_write_array, _read_array)


def _array_of(dtype: type) -> Codec:
    checked = ARRAY.where(lambda array: array.dtype == dtype, f"an array is not of {dtype.__name__}")
    return checked.converted(lambda value: np.asarray(value, dtype), lambda array: array)


FLOATS, INTEGERS = _array_of(np.float64), _array_of(np.int64)


def _plain(depth: int) -> Codec:
    inner = _plain(depth - 1) if depth else LEVEL
    boxed = {
        "list": listed(inner).converted(list, list),
        "tuple": listed(inner),
        "dict": mapping(GROUP, inner),
        "array": ARRAY,
    }

    def write(value: Any, context: Context) -> Any:
        if value is None or isinstance(value, str | int | float | np.number | np.bool_):
            return LEVEL.write(value, context)
        for key, kind in zip(boxed, (list, tuple, Mapping, np.ndarray), strict=True):
            if isinstance(value, kind) and getattr(value, "dtype", np.dtype(float)).kind in "biufc":
                return {key: boxed[key].write(value, context)}
        raise Refusal(f"would hold {kind_of(value)}, and only plain values are saved without pickle.")

    def read(saved: Any, context: Context) -> Any:
        if isinstance(saved, dict) and len(saved) == 1 and (key := next(iter(saved))) in boxed:
            return boxed[key].read(saved[key], context)
        return None if saved is None else LEVEL.read(saved, context)

    return Codec(write, read)


#: Numbers, texts, None and arrays, and lists, tuples and dicts of those.
PLAIN = _plain(_MAX_DEPTH)
