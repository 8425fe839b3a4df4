"""feedmill's Airflow provider: operators, the store's hook, assets, the Report tab, and helpers for DAG files.

Every Airflow process loads this package to read its provider info, so its exports are loaded on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from feedmill_airflow.assets import artifact_asset
    from feedmill_airflow.sharding import sharded

__all__ = ["artifact_asset", "sharded"]

_LAZY = {"artifact_asset": "feedmill_airflow.assets", "sharded": "feedmill_airflow.sharding"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
