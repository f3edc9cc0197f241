"""Turns the `compare` of a case file into comparisons."""

import dataclasses

from harness.errors import unknown_name
from harness.support.documents import DocumentError, Location

from . import matrix
from .model import Case, Comparison, Origin
from .paths import GRAD, Paths
from .schema import CompareKeys

_MOMENTS = {"start": "before the first step", "first": "at the first step", "last": "at the last step"}


def comparison_of(keys: CompareKeys, case: Case, paths: Paths, location: Location) -> Comparison | None:
    """None for the variant that the others are compared with."""
    against = keys.against
    if not (against.phase or against.adapter or against.variant):
        raise DocumentError(location, "`against` needs `phase`, `adapter` or `variant`")
    phases = {stage.name: stage for stage in case.stages if stage.name}
    for name in (keys.phase, against.phase):
        if name is not None and name not in phases:
            raise DocumentError(location, unknown_name("phase", name, phases))
    if against.phase and keys.phase in (None, against.phase):
        raise DocumentError(location, "comparing with a phase needs `phase`, naming another")
    if keys.phase and against.phase and keys.at == "all" and phases[keys.phase].length != phases[against.phase].length:
        raise DocumentError(location, "`at: all` needs phases of one length")
    other = _other_variant(keys, case.origin, (*location, "against", "variant"))
    if keys.adapters == []:
        raise DocumentError(location, "`adapters` is empty, so the comparison can never be evaluated")
    if other is None and not (against.phase or against.adapter):
        axes = matrix.axes(case.origin.document)
        if all(len(axes[axis]) == 1 for axis in against.variant or ()):
            raise DocumentError(location, "there is no other variant, so the comparison can never be evaluated")
        return None
    tensors = _tensors(keys, case, paths, (*location, "tensors"))
    sides = [against.phase and f"phase {against.phase}", other and other.name, against.adapter]
    return Comparison(
        tensors=tensors,
        at=keys.at,
        stage=keys.phase,
        other_stage=against.phase or keys.phase,
        other_adapter=against.adapter,
        other_variant=other,
        rtol=keys.rtol,
        atol=keys.atol,
        adapters=None if keys.adapters is None else tuple(keys.adapters),
        description=f"{', '.join(keys.tensors)} {_MOMENTS.get(keys.at, 'at every step')}"
        + (f" of phase {keys.phase}" if keys.phase else "")
        + f", against {' on '.join(side for side in sides if side)}",
    )


def _other_variant(keys: CompareKeys, origin: Origin, location: Location) -> Origin | None:
    axes, choice = matrix.axes(origin.document), dict(origin.choice)
    for axis, value in (keys.against.variant or {}).items():
        if axis not in axes:
            raise DocumentError(location, unknown_name("matrix axis", axis, axes))
        choice[axis] = matrix.label(value)
        if choice[axis] not in axes[axis]:
            raise DocumentError(location, unknown_name(f"value of {axis}", choice[axis], axes[axis]))
    if choice == origin.choice:
        return None
    return dataclasses.replace(origin, name=matrix.variant_name(origin.path.stem, choice), choice=choice)


def _tensors(keys: CompareKeys, case: Case, paths: Paths, location: Location) -> tuple[str, ...]:
    kinds = {
        "parameters": paths.parameters,
        "buffers": [path for path, weight in case.weights.items() if weight.is_buffer],
        "gradients": [path + GRAD for path in paths.parameters],
        "inputs": list(case.inputs),
    }
    tensors: list[str] = []
    for name in keys.tensors:
        tensors += kinds[name] if name in kinds and name not in case.specs else [paths.tensor(name, location)]
    if not tensors:
        raise DocumentError(location, f"the case has no {' or '.join(keys.tensors)} to compare")
    if keys.at == "start" and not all(path in case.weights for path in tensors):
        raise DocumentError(location, "`at: start` compares parameters and buffers only")
    return tuple(tensors)
