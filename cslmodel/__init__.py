"""A modelling language for learning under requirements.

>>> t = Variable("t")
>>> solution = Problem(Minimize(t**2), {"floor": t >= 3}).solve()
>>> solution.status, round(solution.value, 6), round(solution.multipliers["floor"], 4)
('optimal', 9.0, 6.0)
"""

import importlib as _importlib
import typing as _typing

from . import backends
from ._data import RandomFourier, Records, Splines
from ._errors import (
    BackendError,
    CslError,
    CslWarning,
    DataError,
    InfeasibleError,
    ModelingError,
    UnboundedError,
)
from ._language.constraints import Constraint
from ._language.distributions import Distribution
from ._language.expressions import Expr
from ._language.functions import (
    apply,
    argmax,
    clip,
    concat,
    constant,
    exp,
    geometric_mean,
    huber,
    log,
    logit,
    logsumexp,
    maximum,
    mean,
    minimum,
    norm,
    quad_form,
    relu,
    sigmoid,
    softmax,
    softplus,
    sqrt,
    sum,
    sum_squares,
    where,
    xlogx,
)
from ._language.losses import cross_entropy, entropy_logits, hinge_loss, kl_logits, pinball_loss, tweedie_loss
from ._language.models import Variable
from ._language.objectives import Maximize, Minimize
from ._language.reformulations.dispersion import std, variance
from ._language.reformulations.ranking import auc
from ._language.reformulations.tails import cvar, quantile
from ._language.statistics import E, P, always, highest, lowest, spread, sup, worst_case
from ._models.frozen import Frozen
from ._models.layers import MLP, Linear
from ._models.modules import Model
from ._models.trees import Trees
from ._problem import Problem

if _typing.TYPE_CHECKING:
    from . import bounds, datasets
    from ._results.solution import Solution, load
    from ._results.tradeoff import Tradeoff
    from ._workflows.auditing import certify
    from .bounds import Report
else:
    #: What is only needed once there is a result, and where it lives.
    _LATER = {
        "Report": ".bounds",
        "Solution": "._results.solution",
        "certify": "._workflows.auditing",
        "load": "._results.solution",
        "Tradeoff": "._results.tradeoff",
    }

    def __getattr__(name: str) -> object:
        if name in ("bounds", "datasets"):
            return _importlib.import_module(f".{name}", __name__)
        if name in _LATER:
            return getattr(_importlib.import_module(_LATER[name], __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__version__ = "0.1.0"

__all__ = [
    "MLP", "BackendError", "Constraint", "CslError", "CslWarning", "DataError", "Distribution", "E", "Expr",
    "Frozen", "InfeasibleError", "Linear", "Maximize", "Minimize", "Model", "ModelingError", "P", "Problem",
    "RandomFourier", "Records", "Report", "Solution", "Splines", "Tradeoff", "Trees", "UnboundedError", "Variable",
    "always", "apply", "argmax", "auc", "backends", "bounds", "certify", "clip", "concat", "constant",
    "cross_entropy", "cvar", "datasets", "entropy_logits", "exp", "geometric_mean", "highest", "hinge_loss",
    "huber", "kl_logits", "load", "log", "logit", "logsumexp", "lowest", "maximum", "mean", "minimum", "norm",
    "pinball_loss", "quad_form", "quantile", "relu", "sigmoid", "softmax", "softplus", "spread", "sqrt",
    "std", "sum", "sum_squares", "sup", "tweedie_loss", "variance", "where", "worst_case", "xlogx",
]  # fmt: skip
