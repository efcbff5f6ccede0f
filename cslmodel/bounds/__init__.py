"""What can be promised about new data: the theorem's formulas, planning, and the reports of a `Solution`."""

from ._planning import holdout_size
from ._report import Report, Row
from ._theory.theorem import duality_gap, feasibility, sample_size

__all__ = ["Report", "Row", "duality_gap", "feasibility", "holdout_size", "sample_size"]
