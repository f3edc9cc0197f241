"""A case as a forward-only adapter runs it."""

import dataclasses

from harness.case.model import Case, Comparison
from harness.case.paths import GRAD
from harness.case.training import Stage
from harness.errors import UnsupportedError

NOTE = "No gradient is judged, nor held against `expect` or `compare`: the adapter is forward-only"


def refuse_training(case: Case, adapter_name: str) -> None:
    """Without its updates, such a case would be another case from its second step on."""
    if case.optimizers:
        raise UnsupportedError(f"{adapter_name} is forward-only, and the case trains with {', '.join(case.optimizers)}")


def without_gradients(case: Case) -> Case:
    """Nothing in it needs a gradient, so none is owed, judged or counted."""
    return dataclasses.replace(
        case,
        inputs={name: dataclasses.replace(given, requires_grad=False) for name, given in case.inputs.items()},
        stages=tuple(map(_frozen, case.stages)),
        expect={path: value for path, value in case.expect.items() if not path.endswith(GRAD)},
        comparisons=tuple(each for each in map(_of_values, case.comparisons) if each.tensors),
        notes=tuple(dict.fromkeys([*case.notes, NOTE])),
    )


def _of_values(comparison: Comparison) -> Comparison:
    tensors = tuple(path for path in comparison.tensors if not path.endswith(GRAD))
    remark = ", gradients aside" * (tensors != comparison.tensors)
    return dataclasses.replace(comparison, tensors=tensors, description=comparison.description + remark)


def _frozen(stage: Stage) -> Stage:
    events = tuple(dataclasses.replace(event, unfreeze=()) for event in stage.events)
    return dataclasses.replace(stage, frozen=frozenset(stage.parameters), events=events)
