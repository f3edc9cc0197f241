"""A conformance harness and parity checker for deep learning frameworks."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.port import assert_parity, check_parity

__all__ = ["assert_parity", "check_parity"]


def __getattr__(name: str) -> Any:
    # On first use, so that `import harness` loads neither NumPy nor a framework.
    if name in __all__:
        return getattr(importlib.import_module("harness.port"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
