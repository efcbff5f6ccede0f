"""The versions of the software behind a result."""

import platform
import sys
from collections.abc import Mapping

_PACKAGES = ("cslmodel", "numpy", "scipy", "torch", "cvxpy", "clarabel", "sklearn", "lightgbm")


def versions() -> dict[str, str]:
    """List the versions of Python and of the packages that this process has loaded."""
    found = {name: getattr(sys.modules.get(name), "__version__", None) for name in _PACKAGES}
    return {name: str(found[name]) for name in found if found[name]} | {"python": platform.python_version()}


def versions_text(found: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in found.items())
