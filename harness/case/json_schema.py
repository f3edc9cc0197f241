"""A JSON Schema of the case file, for editors."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from harness.ops import CLIPS, OPS, RULES, SCHEDULES

from .schema import COMPOUNDS, CaseKeys, LayerKeys, OptimizerKeys

Schema = dict[str, Any]
_PLACEHOLDER = {"type": "string", "pattern": r"^\$"}
_REFERENCES = {
    **{name: {"type": "array", "items": {"$ref": "#/$defs/node"}} for name in ("model", "layers", "then", "else")},
    **{name: {"anyOf": [{"$ref": f"#/$defs/{name}"}, {"type": "null"}]} for name in ("optimizer", "schedule", "clip")},
}


def case_schema() -> Schema:
    definitions: Schema = {}

    def keys_of(*models: type[BaseModel]) -> Schema:
        merged: Schema = {"type": "object", "additionalProperties": False, "properties": {}, "required": []}
        for model in models:
            schema = model.model_json_schema()
            definitions.update({name: _opened(inner) for name, inner in schema.get("$defs", {}).items()})
            merged["properties"] |= schema.get("properties", {})
            merged["required"] += schema.get("required", [])
            merged["description"] = schema.get("description", "")
        return _opened(merged)

    nodes = {name: keys_of(LayerKeys, op) for name, op in OPS.items()}
    definitions["node"] = _choice("op", nodes | {name: keys_of(model) for name, model in COMPOUNDS.items()})
    definitions["optimizer"] = _choice("type", {name: keys_of(OptimizerKeys, rule) for name, rule in RULES.items()})
    definitions["schedule"] = _choice("type", {name: keys_of(each) for name, each in SCHEDULES.items()})
    definitions["clip"] = _choice("type", {name: keys_of(each) for name, each in CLIPS.items()})
    case = keys_of(CaseKeys) | {"title": "parity-harness case", "$defs": definitions}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | case


def _opened(schema: Schema) -> Schema:
    """Any value may be a `matrix` placeholder, and nodes and optimizers follow their own definitions."""
    properties = {}
    for name, inner in schema.get("properties", {}).items():
        # An event's `layers` is a word, not a list of nodes.
        own = inner if name == "layers" and inner.get("type") != "array" else _REFERENCES.get(name, inner)
        properties[name] = {"anyOf": [own, _PLACEHOLDER], "description": inner.get("description", "")}
    return schema | {"properties": properties} if properties else schema


def _choice(key: str, options: Mapping[str, Schema]) -> Schema:
    """A name alone, or a mapping whose `key` says which keys it may have."""
    names = {"anyOf": [{"enum": sorted(options)}, _PLACEHOLDER]}
    cases = [
        {"if": {"properties": {key: {"const": name}}}, "then": keys | {"properties": keys["properties"] | {key: {}}}}
        for name, keys in options.items()
    ]
    return {"anyOf": [names, {"type": "object", "required": [key], "properties": {key: names}, "allOf": cases}]}
