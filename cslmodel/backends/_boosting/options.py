"""The options that a user may give LightGBM: those that shape one tree, since the rest is ours to do."""

from collections.abc import Mapping
from typing import Any

from cslmodel._errors import BackendError, suggestion

_TAKEN = [
    "bagging_fraction", "bagging_freq", "cat_l2", "cat_smooth", "extra_trees", "feature_fraction",
    "feature_fraction_bynode", "interaction_constraints", "lambda_l1", "lambda_l2", "max_bin", "max_cat_threshold",
    "max_cat_to_onehot", "max_depth", "min_data_in_leaf", "min_data_per_group", "min_gain_to_split",
    "min_sum_hessian_in_leaf", "monotone_constraints_method", "monotone_penalty", "num_threads", "path_smooth",
    "verbosity",
]  # fmt: skip
#: The names of LightGBM's scikit-learn classes. It would let our default under the main name override them.
_SYNONYMS = {
    "colsample_bytree": "feature_fraction",
    "min_child_samples": "min_data_in_leaf",
    "min_child_weight": "min_sum_hessian_in_leaf",
    "min_split_gain": "min_gain_to_split",
    "n_jobs": "num_threads",
    "reg_alpha": "lambda_l1",
    "reg_lambda": "lambda_l2",
    "subsample": "bagging_fraction",
    "subsample_freq": "bagging_freq",
    "verbose": "verbosity",
}
_ELSEWHERE = {
    **dict.fromkeys(["n_estimators", "num_iterations", "num_boost_round"], "Trees(rounds=...)"),
    **dict.fromkeys(["seed", "random_state"], "solve(seed=...)"),
    "num_leaves": "Trees(leaves=...)",
    "learning_rate": "Trees(learning_rate=...)",
    "monotone_constraints": "Trees(monotone=...)",
    "objective": "the problem's own objective",
}


def for_lightgbm(options: Mapping[str, Any] | None) -> dict[str, Any]:
    """The options under LightGBM's main names. One that cannot be honoured raises."""
    if not isinstance(options, Mapping | None):
        raise BackendError("Boosting takes a dict, as in Boosting(options={'max_depth': 4}).")
    found = {_SYNONYMS.get(name, name): value for name, value in (options or {}).items()}
    for name in found:
        if name not in _TAKEN:
            remedy = f"Use {_ELSEWHERE[name]}." if name in _ELSEWHERE else suggestion(name, _TAKEN)
            raise BackendError(f"Boosting does not take the option {name!r}. {remedy}")
    return found
