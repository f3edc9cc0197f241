"""The ways in which a definition can be changed, for the search to try."""

import typing
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from harness.ops import OPS, RULES, Op, Rule
from harness.ops.definition import Definition

from .checks import Check, Suspect
from .fitting import number_text
from .hypotheses import Cause, Hypothesis, MathsChange

MOST_LAYERS_TRIED_ALONE = 8


def scopes_of(suspects: Sequence[Suspect]) -> list[tuple[Definition, str | None]]:
    """Each definition changed everywhere, then each layer of a repeated one changed alone."""
    layers: dict[str, dict[str, Definition]] = {}
    for suspect in suspects:
        layers.setdefault(suspect.definition.name, {})[suspect.layer] = suspect.definition
    scopes: list[tuple[Definition, str | None]] = [(next(iter(uses.values())), None) for uses in layers.values()]
    for uses in layers.values():
        if 1 < len(uses) <= MOST_LAYERS_TRIED_ALONE:
            scopes += [(definition, layer) for layer, definition in uses.items()]
    return scopes


def variants_of(check: Check) -> list[MathsChange]:
    return [
        MathsChange(Cause(variant.key, variant.cause), definition.name, layer, variant=variant)
        for definition, layer in scopes_of(check.suspects())
        for variant in definition.variants()
    ]


def _argument_text(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_argument_text, value))}]"
    if isinstance(value, float):
        return number_text(value)
    return "null" if value is None else str(value).lower()


def _changed_argument(definition: Definition, layer: str | None, name: str, value: Any, fitted: bool) -> MathsChange:
    said = _argument_text(getattr(definition, name))
    cause = Cause(f"argument:{name}", f"behaves as {name} = {_argument_text(value)}; the case says {said}", fitted)
    return MathsChange(cause, definition.name, layer, argument=(name, value))


def with_argument(
    base: Hypothesis, definition: Definition, layer: str | None, name: str, position: int | None, number: float
) -> Hypothesis:
    given = definition.arguments[name]
    value = number if position is None else (*given[:position], number, *given[position + 1 :])
    return base.adding(_changed_argument(definition, layer, name, value, fitted=True))


def float_arguments(definition: Definition) -> Iterator[tuple[str, int | None, float]]:
    for name, value in definition.arguments.items():
        if name in definition.sizing_arguments:
            continue
        parts = list(enumerate(value)) if isinstance(value, tuple) and len(value) <= 3 else [(None, value)]
        yield from ((name, at, part) for at, part in parts if isinstance(part, float) and np.isfinite(part))


def other_arguments(definition: Definition, layer: str | None) -> Iterator[MathsChange]:
    """Each argument at its default, at its other choices, or one more or less."""
    for name, info in type(definition).model_fields.items():
        given = getattr(definition, name)
        values: list[Any] = [] if info.is_required() else [info.default]
        if isinstance(given, bool):
            values.append(not given)
        elif isinstance(given, int):
            values += [given - 1, given + 1, 0]
        elif isinstance(given, tuple) and all(isinstance(part, int) for part in given):
            values += [tuple(part + step for part in given) for step in (-1, 1)]
        elif typing.get_origin(info.annotation) is typing.Literal:
            values += typing.get_args(info.annotation)
        for value in values:
            if value != given and name not in ("lr", "foreach", "fused") and _is_valid(definition, name, value):
                yield _changed_argument(definition, layer, name, value, fitted=False)


def _is_valid(definition: Definition, name: str, value: Any) -> bool:
    try:
        type(definition).model_validate(definition.arguments | {name: value})
    except ValueError:
        return False
    return True


def other_definitions(definition: Definition, layer: str | None) -> Iterator[MathsChange]:
    if isinstance(definition, Op):
        alike = [op for op in (OPS["identity"], *OPS.values()) if op.inputs == definition.inputs]
        others: list[type[Definition]] = list(dict.fromkeys(alike))
    else:
        others = list(RULES.values()) if isinstance(definition, Rule) else []
    for other in others:
        if other.name != definition.name:
            text = "the op is skipped" if other.name == "identity" else f"computes {other.name}, not {definition.name}"
            yield MathsChange(Cause(f"instead:{other.name}", text), definition.name, layer, instead=other)
