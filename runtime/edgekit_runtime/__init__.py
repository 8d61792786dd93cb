"""Loads and runs edgekit bundles. Needs only NumPy and cffi, which the first use of a name from api.py imports."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from .errors import EdgekitError as EdgekitError

if TYPE_CHECKING:
    from .api import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        api = importlib.import_module(".api", __name__)
        if name not in ("__all__", *api.__all__):
            raise AttributeError(f"edgekit has no attribute '{name}'")
        return getattr(api, name)

    def __dir__() -> list[str]:
        return __getattr__("__all__")
