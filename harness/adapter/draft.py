"""A case in the making: what a framework fills in as it translates a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import ValidationError

from harness.errors import UnsupportedError
from harness.ops import OPS
from harness.ops.arrays import HostArray


@dataclass(frozen=True)
class WeightValue:
    """A parameter or buffer of the model."""

    name: str
    value: HostArray
    frozen: bool = False


@dataclass
class Draft:
    inputs: dict[str, HostArray] = field(default_factory=dict)
    nodes: list[dict[str, Any]] = field(default_factory=list)
    weights: dict[str, HostArray] = field(default_factory=dict)
    modes: set[bool] = field(default_factory=set)
    """For each layer that has modes, whether it is in train mode."""
    expected: HostArray = field(default_factory=lambda: np.empty(0))
    """What the model itself gives for the last node, without dropout."""
    _paths: dict[str, str] = field(default_factory=dict)
    _names: set[str] = field(default_factory=set)

    def _unique(self, name: str) -> str:
        stem = name = name.replace(".", "_")
        count = 1
        while name in self._names:
            count += 1
            name = f"{stem}_{count}"
        self._names.add(name)
        return name

    def add_input(self, name: str, value: HostArray) -> str:
        name = self._unique(name)
        self.inputs[name] = value.astype({"f": np.float32, "b": bool}.get(value.dtype.kind, np.int64))
        return name

    def add(
        self,
        op: str,
        name: str,
        inputs: Sequence[str],
        weights: Mapping[str, WeightValue] | None = None,
        /,
        **arguments: Any,
    ) -> str:
        """Add a node, and return its name. Raises `UnsupportedError` for arguments that the op refuses."""
        try:
            OPS[op](**arguments)
        except ValidationError as error:
            argument = str(error.errors()[0]["loc"][0]) if error.errors()[0]["loc"] else None
            raise UnsupportedError(f"{argument}={arguments.get(argument)!r}" if argument else str(arguments)) from None
        name = self._unique(name)
        node: dict[str, Any] = {"op": op, "name": name}
        if not self.nodes or list(inputs) != [self.nodes[-1]["name"]]:
            node["inputs"] = list(inputs)
        node |= {key: value for key, value in arguments.items() if value != OPS[op].model_fields[key].default}
        for role, stored in (weights or {}).items():
            path = self._paths.setdefault(stored.name, f"{name}.{role}")
            if path != f"{name}.{role}":
                if role.startswith("running"):
                    raise UnsupportedError("running statistics that two calls share")
                node.setdefault("tie", {})[role] = path
                continue
            self.weights[path] = stored.value
            if stored.frozen:
                node.setdefault("frozen", []).append(role)
        self.nodes.append(node)
        return name

    def add_bare(self, stored: WeightValue) -> str:
        """A parameter that no layer holds, as a table of which every row is looked up."""
        shape = stored.value.shape
        table = WeightValue(stored.name, stored.value.reshape(shape if len(shape) == 2 else (1, -1)), stored.frozen)
        rows, width = table.value.shape
        index = self.add_input(f"{stored.name}_rows", np.arange(rows))
        name = self.add("embedding", stored.name, [index], {"weight": table}, num_embeddings=rows, embedding_dim=width)
        return name if len(shape) == 2 else self.add("reshape", f"{name}_shaped", [name], shape=list(shape))
