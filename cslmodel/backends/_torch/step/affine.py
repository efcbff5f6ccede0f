"""An affine map of the quantities, on the device."""

import torch
from torch import Tensor

from cslmodel._compiler.program import Affine

from ..state import State

_DENSE_CELLS = 1 << 14  # up to here, one dense product is quicker than three sparse steps


class Map(State):
    """The map `matrix @ q + constant`."""

    constant: Tensor
    entries: Tensor
    sizes: Tensor
    row: Tensor
    column: Tensor

    def __init__(self, affine: Affine) -> None:
        super().__init__()
        matrix = affine.matrix.tocoo()
        self._width = matrix.shape[1]
        self._dense = matrix.shape[0] * matrix.shape[1] <= _DENSE_CELLS
        entries = torch.tensor(matrix.toarray() if self._dense else matrix.data, dtype=torch.float64)
        self._constants(
            constant=torch.tensor(affine.constant, dtype=torch.float64),
            entries=entries,
            sizes=entries.abs(),
            row=torch.tensor(matrix.row, dtype=torch.int64),
            column=torch.tensor(matrix.col, dtype=torch.int64),
        )

    def forward(self, quantities: Tensor) -> Tensor:
        return self._product(self.constant, self.entries, quantities)

    def scale(self, quantities: Tensor) -> Tensor:
        """The size of each row: that of its limit, or where that is 0, of its parts."""
        limit = self.constant.abs()
        return torch.where(limit > 0, limit, self._product(limit, self.sizes, quantities.abs()))

    def pull(self, weights: Tensor, onto: Tensor | None = None) -> Tensor:
        """`onto + weights @ matrix`: the coefficient of each quantity in a weighted sum of the rows."""
        onto = weights.new_zeros(self._width) if onto is None else onto
        if self._dense:
            return torch.addmv(onto, self.entries.T, weights)
        return onto.index_add(0, self.column, self.entries * weights.index_select(0, self.row))

    def _product(self, base: Tensor, entries: Tensor, vector: Tensor) -> Tensor:
        if self._dense:
            return torch.addmv(base, entries, vector)
        return base.index_add(0, self.row, entries * vector.index_select(0, self.column))
