"""One definition an op. The executors and the referee all compute with these kernels."""

import importlib
import pkgutil

from .op import OPS, Call, Op
from .rule import CLIPS, RULES, SCHEDULES, Clip, Rule, Schedule
from .sparse import SparseRows
from .specs import ShapeError, Spec

# Importing a module registers its definitions, so adding an op touches no list.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = [
    "CLIPS",
    "OPS",
    "RULES",
    "SCHEDULES",
    "Call",
    "Clip",
    "Op",
    "Rule",
    "Schedule",
    "ShapeError",
    "SparseRows",
    "Spec",
]
