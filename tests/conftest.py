"""What the tests share."""

import os

# Two test processes run side by side, and threads would only fight over the cores.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import pytest  # noqa: E402


@pytest.fixture(scope="session")
def adult():
    """The training and test frames. Do not write to them."""
    import cslmodel

    return cslmodel.datasets.adult()


def pytest_addoption(parser):
    parser.addoption(
        "--train-forms", action="store_true", help="also solve the corpus's convex forms with torch"
    )
