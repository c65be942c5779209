"""Which columns of a table the data support.

Names are imported when first used, so that the command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from selection.features.api import select_features
    from selection.features.result import FeaturesResult
    from selection.features.saved.model import load_model
    from selection.selector import EvidenceSelector

__all__ = ["EvidenceSelector", "FeaturesResult", "load_model", "select_features"]
_HOMES = {
    "EvidenceSelector": "selector",
    "FeaturesResult": "features.result",
    "load_model": "features.saved.model",
    "select_features": "features.api",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
