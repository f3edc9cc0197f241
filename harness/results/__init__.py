"""What a run found, as typed data: the contents of `results.json`."""

from .base import Phase
from .cell import ComparisonResult, Drift, Heat, Result, Status
from .counts import REASON_TEXTS, Count, Reason, UnjudgedCalls
from .findings import VARYING, Check, Element, Finding, Known, Remark
from .programs import Input, ModuleCalls, Reference, WeightPair
from .run import FORMAT, CaseInfo, Run, Shard

__all__ = [
    "FORMAT",
    "REASON_TEXTS",
    "VARYING",
    "CaseInfo",
    "Check",
    "ComparisonResult",
    "Count",
    "Drift",
    "Element",
    "Finding",
    "Heat",
    "Input",
    "Known",
    "ModuleCalls",
    "Phase",
    "Reason",
    "Reference",
    "Remark",
    "Result",
    "Run",
    "Shard",
    "Status",
    "UnjudgedCalls",
    "WeightPair",
]
