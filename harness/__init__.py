"""A conformance harness and parity checker for deep learning frameworks."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.audit import audited
    from harness.port import assert_parity, check_parity

__all__ = ["assert_parity", "audited", "check_parity"]
_HOMES = {"assert_parity": "harness.port", "audited": "harness.audit", "check_parity": "harness.port"}


def __getattr__(name: str) -> Any:
    # On first use, so that `import harness` loads neither NumPy nor a framework.
    if name in __all__:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
