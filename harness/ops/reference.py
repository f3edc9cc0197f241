"""The op reference, written from the definitions."""

import inspect
import json
import random
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from tabulate import tabulate

from harness.errors import InputError, unknown_name

from . import CLIPS, OPS, RULES, SCHEDULES, Op, Spec
from .definition import Definition
from .rounding import declaration

_INTRODUCTION = """\
# Op reference

This page is the output of `parity ops`; `parity ops NAME` prints one entry. The maths here is what every
adapter is judged against. Names, arguments, defaults and parameter layouts follow `torch.nn` and
`torch.optim`. An argument that is not listed is refused.

A *variant* is something that an implementation is known or likely to compute instead. On a mismatch the
referee tries each one, and names the one that fits as the cause. Known differences refer to it by its key."""

_HALF_PRECISION = """\
## Rounding in half precision

What each pass may keep in bfloat16 or float16; [the verdict](verdict.md#half-precision) says what follows from it.
Every other pass computes in float32 and rounds once, except that attention may round its weights."""

_CHAPTERS: dict[str, Mapping[str, type[Definition]]] = {
    "Ops": OPS,
    "Optimizers": RULES,
    "Learning-rate schedules": SCHEDULES,
    "Gradient clipping": CLIPS,
}
_LIMITS = {"minimum": ">=", "exclusiveMinimum": ">", "maximum": "<=", "exclusiveMaximum": "<"}


def page() -> str:
    """The whole reference, as Markdown."""
    parts = [_INTRODUCTION]
    for title, definitions in _CHAPTERS.items():
        parts += [f"## {title}", _index(definitions)]
        parts += [_entry(definitions[name]) for name in sorted(definitions)]
    return "\n\n".join([*parts, _HALF_PRECISION, _declarations()]) + "\n"


def _declarations() -> str:
    rows = [[f"`{name}`", declaration(name, "forward"), declaration(name, "backward")] for name in sorted(OPS)]
    return _table(["Op", "Forward", "Backward"], [row for row in rows if any(row[1:])])


def entries(name: str) -> str:
    """The entry of every definition with this name: an op and a schedule may share one."""
    found = [
        f"## {title}\n\n{_entry(definitions[name])}\n"
        for title, definitions in _CHAPTERS.items()
        if name in definitions
    ]
    if not found:
        names = [known for definitions in _CHAPTERS.values() for known in definitions]
        raise InputError(unknown_name("op, optimizer, schedule or clip", name, names))
    return "\n".join(found)


def _index(definitions: Mapping[str, type[Definition]]) -> str:
    families: dict[str, list[str]] = {}
    for name in sorted(definitions):
        families.setdefault(definitions[name].__module__, []).append(f"`{name}`")
    return "\n".join(
        f"- {_summary(sys.modules[module])}: {', '.join(names)}" for module, names in sorted(families.items())
    )


def _summary(module: object) -> str:
    return (inspect.getdoc(module) or "").partition("\n")[0].partition(". ")[0].rstrip(".")


def _entry(definition: type[Definition]) -> str:
    parts = [f"### {definition.name}", f"```text\n{inspect.getdoc(definition)}\n```"]
    if issubclass(definition, Op):
        parts.append(" ".join(_operands(definition)))
    if definition.model_fields:
        parts.append(_table(["Argument", "Values", "Default"], _arguments(definition)))
    if variants := definition.variants():
        parts.append(_table(["Variant", "Cause"], [[f"`{entry.key}`", entry.cause] for entry in variants]))
    return "\n\n".join(parts)


def _table(headers: list[str], rows: list[list[str]]) -> str:
    cells = [[cell.replace("|", r"\|").replace("*", r"\*") for cell in row] for row in rows]
    return tabulate(cells, headers, tablefmt="github", disable_numparse=True)


def _operands(op: type[Op]) -> Iterator[str]:
    inputs = [*(f"`{name}`" for name in op.inputs), *(f"optionally `{name}`" for name in op.optional_inputs)]
    yield f"Inputs: {'one or more' if op.variadic else ', '.join(inputs)}."
    is_buffer = _slots(op)
    for title, buffers in (("Parameters", False), ("Buffers", True)):
        if names := [f"`{name}`" for name in is_buffer if is_buffer[name] == buffers]:
            yield f"{title}: {', '.join(names)}."


def _slots(op: type[Op]) -> dict[str, bool]:
    """Whether each slot is a buffer. Slots depend on the arguments, so this gathers those of many uses."""
    rng = random.Random(0)
    is_buffer: dict[str, bool] = {}
    for shape in [(4,) * rank for rank in range(1, 6)] * 20:
        if proposal := op.propose(rng, shape):
            drawn = [(shape, proposal.dtype), *((draw.shape, draw.dtype) for draw in proposal.others)]
            specs = [Spec(size, "float32" if kind == "float" else kind) for size, kind in drawn]
            slots = op.model_validate(proposal.arguments).slots(*specs)
            is_buffer |= {name: slot.is_buffer for name, slot in slots.items()}
    return dict(sorted(is_buffer.items()))


def _arguments(definition: type[Definition]) -> list[list[str]]:
    schemas = definition.model_json_schema()["properties"]
    return [
        [f"`{name}`", _values(schemas[name]), "required" if field.is_required() else _yaml(field.default)]
        for name, field in definition.model_fields.items()
    ]


def _yaml(value: object) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _values(schema: dict[str, Any]) -> str:
    """A JSON Schema in words."""
    if "anyOf" in schema:
        return " or ".join(dict.fromkeys(_values(choice) for choice in schema["anyOf"]))
    if "enum" in schema or "const" in schema:
        return " or ".join(_yaml(choice) for choice in schema.get("enum", [schema.get("const")]))
    if "prefixItems" in schema:
        return f"[{', '.join(_values(item) for item in schema['prefixItems'])}]"
    if "items" in schema:
        return f"[{_values(schema['items'])}, ...]"
    limits = [f"{sign} {schema[key]:g}" for key, sign in _LIMITS.items() if key in schema]
    return f"{schema['type']} {' and '.join(limits)}".strip()
