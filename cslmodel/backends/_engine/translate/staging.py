"""From forms to stages: all the means of one table share a pass, and like functions share a vector."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import sparse

from ..arrays import Array, Indices, Matrix, compact
from ..derivatives.design_products import Columns
from ..derivatives.formulas import Application, Combination, Input, Scalar
from ..derivatives.stages import Elementwise, Mean, Means, Score, Stage
from .algebra import Average, Call, Form, Group, Leaf, Projection, depth_of, is_per_row


class Staging:
    """The stages that compute some forms of `size` parameters, and the place of each leaf in `z`."""

    def __init__(self, size: int, forms: Sequence[Form]) -> None:
        self.stages: list[Stage] = []
        self.width = size
        self._places: dict[Leaf, int] = {}
        batches: dict[tuple[int, object], list[Call | Average]] = {}
        for source in _sources(forms):
            if isinstance(source, Average):
                batches.setdefault((depth_of(Group(source, 0)), source.table), []).append(source)
            else:
                batches.setdefault((source.depth, (source.function, len(source.arguments))), []).append(
                    source
                )
        for key in sorted(batches, key=lambda key: key[0]):
            averages = [source for source in batches[key] if isinstance(source, Average)]
            calls = [source for source in batches[key] if isinstance(source, Call)]
            leaves: list[Leaf] = [
                *calls,
                *(Group(each, group) for each in averages for group in range(each.count)),
            ]
            self.stages.append(self._means(averages) if averages else self._elementwise(calls))
            self._places.update(zip(leaves, range(self.width, self.width + len(leaves)), strict=True))
            self.width += len(leaves)

    def matrix(self, forms: Sequence[Form]) -> tuple[Matrix, Array]:
        """Forms of the whole population as `matrix @ z + offsets`."""
        columns = self._indices(leaf for form in forms for leaf in form.terms)
        entries = np.array(
            [coefficient for form in forms for coefficient in form.terms.values()], dtype=float
        )
        starts = np.cumsum([0, *(len(form.terms) for form in forms)])
        matrix = sparse.csr_array((entries, columns, starts), shape=(len(forms), self.width))
        return matrix, np.array([form.offset for form in forms], dtype=float)

    def _indices(self, leaves: Iterable[Leaf]) -> Indices:
        return np.array([leaf if isinstance(leaf, int) else self._places[leaf] for leaf in leaves], np.intp)

    def _elementwise(self, calls: Sequence[Call]) -> Elementwise:
        arity = len(calls[0].arguments)
        maps = [self.matrix([each.arguments[position] for each in calls]) for position in range(arity)]
        reads = np.unique(np.concatenate([matrix.indices for matrix, _ in maps])).astype(np.intp)
        node = Application(calls[0].function, tuple(Input(position) for position in range(arity)))
        narrowed = [(_on_columns(matrix, reads), offsets) for matrix, offsets in maps]
        return Elementwise(node, reads, narrowed, self.width)

    def _means(self, averages: Sequence[Average]) -> Means:
        length = averages[0].length
        scores: list[Score] = []
        of_leaf: dict[Leaf, Scalar] = {}
        of_form: dict[Form, Scalar] = {}

        def from_leaf(leaf: Leaf) -> Scalar:
            if isinstance(leaf, Call) and leaf.per_row:
                return Application(leaf.function, tuple(map(from_form, leaf.arguments)))
            if isinstance(leaf, Projection):
                scores.append(Score(leaf.columns, self._indices(leaf.weights), leaf.given))
            else:  # every row sees the same value
                ones = Columns.of_array(np.zeros((length, 0)), intercept=True)
                scores.append(Score(ones, self._indices([leaf])))
            return Input(len(scores) - 1)

        def from_form(form: Form) -> Scalar:
            if form not in of_form:
                for leaf in form.terms:
                    if leaf not in of_leaf:
                        of_leaf[leaf] = from_leaf(leaf)
                arguments = tuple(of_leaf[leaf] for leaf in form.terms)
                of_form[form] = Combination(arguments, tuple(form.terms.values()), form.offset)
            return of_form[form]

        means = [Mean(from_form(each.form), each.codes, each.count, length) for each in averages]
        return Means(scores, means, self.width)


def _on_columns(matrix: Matrix, columns: Indices) -> Matrix:
    entries = matrix.data, np.searchsorted(columns, matrix.indices), matrix.indptr
    return compact(sparse.csr_array(entries, shape=(matrix.shape[0], len(columns))))


def _sources(forms: Sequence[Form]) -> list[Call | Average]:
    """The averages, and the functions of the whole population, that the forms read."""
    seen: dict[Call | Average | Projection, None] = {}
    pending = [leaf for form in forms for leaf in form.terms]
    for leaf in pending:  # the list grows as it is read
        source = leaf.average if isinstance(leaf, Group) else leaf
        if isinstance(source, int) or source in seen:
            continue
        seen[source] = None
        if isinstance(source, Projection):
            pending += source.weights
        else:
            for form in source.arguments if isinstance(source, Call) else [source.form]:
                pending += form.terms
    return [
        each
        for each in seen
        if isinstance(each, Average) or (isinstance(each, Call) and not is_per_row(each))
    ]
