"""Which adapters can make a case's comparisons."""

from harness.case.model import Case, Comparison
from harness.errors import InputError, unknown_name

from .protocol import Adapter
from .registry import adapter_names, load_adapter


def can_make(adapter: Adapter, comparison: Comparison) -> bool:
    """Two frameworks do not share a process."""
    other = load_adapter(comparison.other_adapter) if comparison.other_adapter else adapter
    same_run = other.name == adapter.name and not comparison.other_variant
    return other.framework == adapter.framework and not (same_run and comparison.other_stage == comparison.stage)


def check_comparisons(case: Case) -> None:
    """Refuse a comparison that names an adapter which cannot make it, or that none can."""
    for comparison in case.comparisons:
        other, named = comparison.other_adapter, comparison.adapters
        for name in (*(named or ()), *filter(None, [other])):
            if name not in adapter_names():
                raise InputError(f"compare: {unknown_name('adapter', name, adapter_names())}")
        if other is None:
            continue
        never = f"compare: {comparison.description}, can never be evaluated"
        framework = load_adapter(other).framework
        if foreign := [name for name in named or () if load_adapter(name).framework != framework]:
            raise InputError(
                f"{never} on {foreign[0]}: both adapters must be of one framework. "
                "Each is held against the referee anyway"
            )
        if not any(can_make(load_adapter(name), comparison) for name in named or adapter_names()):
            raise InputError(f"{never}: it sets a run on {other} against itself")
