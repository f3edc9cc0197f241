"""The same maths run in another way: in another precision or layout, for inference, or by another optimizer kernel."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from harness.ops.rule import FORMS

from .flat import Plain, plain
from .model import Case

Sweep: TypeAlias = tuple[str, Callable[[], Iterable[Plain]]]
"""A label, and the documents that would carry it out. The first valid one is taken."""

HALF_PRECISIONS: dict[str, Plain] = {
    "bfloat16": {"dtype": "bfloat16"},
    "float16": {"dtype": "float16"},
    "autocast=bfloat16": {"autocast": "bfloat16"},
    "autocast=float16": {"autocast": "float16"},
}
_LAYOUTS = {"channels_last": 4, "strided": 1}
"""With the fewest axes that an input needs for it to matter."""
_LOSS_SCALE = {"growth_interval": 2}
"""So that a few steps see the scale grow."""
_ABOUT_TRAINING = ("train", "phases", "loosen")


def executions(case: Case, document: Plain) -> Iterator[Sweep]:
    """`document` is the case's, with no matrix."""

    def sweep(label: str, change: Callable[[Plain, Plain], None], keys: Plain) -> Sweep:
        return label, functools.partial(_changed, document, change, keys)

    for label, keys in ({"float64": {"dtype": "float64"}} | HALF_PRECISIONS).items():
        if (keys.get("dtype", "float32"), keys.get("autocast")) != (case.dtype, case.autocast):
            yield sweep(label, set_precision, keys)
    if not case.inference:
        yield sweep("inference", _set_inference, {"inference": True})
    for layout, fewest in _LAYOUTS.items():
        if document.get("layout") != layout and any(len(spec.shape) >= fewest for spec in case.specs.values()):
            yield sweep(f"layout={layout}", dict.update, {"layout": layout})
    if case.optimizers:
        yield from (sweep(form, _set_in_optimizers, {form: True}) for form in FORMS)
    if case.optimizers and case.autocast:
        yield sweep("loss_scale", _set_in_optimizers, {"loss_scale": _LOSS_SCALE})


def _changed(document: Plain, change: Callable[[Plain, Plain], None], keys: Plain) -> Iterator[Plain]:
    copy = plain(document)
    change(copy, keys)
    if copy != document:
        yield copy


def set_precision(document: Plain, keys: Plain) -> None:
    """Inputs that name the case's dtype follow it."""
    before = document.pop("dtype", "float32")
    document.pop("autocast", None)
    for given in document["inputs"].values():
        if given.get("dtype") == before:
            del given["dtype"]
    document |= keys


def _set_inference(document: Plain, keys: Plain) -> None:
    for key in _ABOUT_TRAINING:
        document.pop(key, None)
    document |= keys


def _set_in_optimizers(document: Plain, keys: Plain) -> None:
    for stage in filter(None, [document.get("train"), *document.get("phases", [])]):
        for objective in (stage, *stage.get("alternate", [])):
            if optimizer := objective.get("optimizer"):
                objective["optimizer"] = ({"type": optimizer} if isinstance(optimizer, str) else optimizer) | keys
