"""The starting values of parameters and buffers."""

from typing import Any

from harness.ops.definition import NonNegative, Real
from harness.ops.specs import Slot
from harness.support.documents import DocumentError, Location, validate

from .literals import literal_array
from .model import Weight
from .schema import Keys, LayerKeys
from .sources import Fixed, Random, Source


class _Distribution(Keys):
    uniform: tuple[Real, Real] | None = None
    normal: tuple[Real, NonNegative] | None = None


def weight_of(path: str, name: str, slot: Slot, keys: LayerKeys, dtype: str, location: Location) -> Weight:
    source: Source = Random("uniform", *slot.uniform, dtype=dtype)
    if name in keys.init:
        source = _initial(keys.init[name], path, slot, dtype, (*location, "init", name))
    return Weight(source, slot.is_buffer, name in keys.frozen)


def _initial(given: Any, path: str, slot: Slot, dtype: str, location: Location) -> Source:
    if not isinstance(given, dict):
        values = literal_array(given, location, f"the init of {path}")
        if values.shape not in ((), slot.shape):
            raise DocumentError(location, f"{path} has the shape {list(slot.shape)}, not {list(values.shape)}")
        return Fixed(values, dtype=dtype)
    drawn = validate(_Distribution, given, location, "init")
    if drawn.normal and not drawn.uniform:
        return Random("normal", *drawn.normal, dtype=dtype)
    if drawn.uniform and not drawn.normal and drawn.uniform[0] <= drawn.uniform[1]:
        return Random("uniform", *drawn.uniform, dtype=dtype)
    raise DocumentError(location, "an init is {uniform: [low, high]} or {normal: [mean, std]}")
