"""Says how large a difference is."""

import math

from .maths import Mismatch, total_size
from .trace import Kind, Trace

_KINDS: dict[Kind, str] = {"output": "the outputs", "loss": "the loss", "gradient": "the gradients"}
_KINDS |= {"buffer": "the buffers", "update": "the updates"}


def relative(share: float, whole: str = "its size") -> str:
    """Such as "3% of its size", or "8 times its size"."""
    if not math.isfinite(share):
        return "an amount that is not finite"
    rounded = float(f"{share:.2g}")
    if rounded > 1:
        return f"{rounded:,g} times {whole}"
    return f"{rounded * 100:g}% of {whole}" if rounded >= 1e-3 else f"{rounded:g} of {whole}"


def sizes(reference: Trace, found: list[Mismatch]) -> str:
    """Sentences, each with a space before it."""
    kinds = [kind for kind in _KINDS if any(each.kind == kind for each in reference.quantities.values())]
    totals = {kind: total_size(reference, found, kind) for kind in kinds}
    said = [
        f"{size:.2g} in {_KINDS[kind]}"
        for kind, size in totals.items()
        if math.isfinite(size) and (size or kind in ("loss", "gradient"))
    ]
    text = f" Relative difference of the two sides' exact maths: {', '.join(said)}." if said else ""
    if endless := next((each for each in found if not math.isfinite(each.size)), None):
        why = "the two have other shapes" if endless.has_other_shape else "one side has a NaN or an infinity there"
        text += f" The difference in {endless.name} has no size, as {why}."
    return text
