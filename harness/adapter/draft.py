"""A case in the making: what a framework fills in as it translates a model."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import ValidationError

from harness.errors import UnsupportedError
from harness.ops import OPS, ShapeError, Spec
from harness.ops.arrays import HostArray
from harness.ops.dtypes import FLOATS

__all__ = ["Draft", "WeightValue"]


@dataclass(frozen=True)
class WeightValue:
    """A parameter or buffer of the model."""

    name: str
    value: HostArray
    frozen: bool = False


@dataclass
class Draft:
    dtype: str = "float32"
    inputs: dict[str, HostArray] = field(default_factory=dict)
    nodes: list[dict[str, Any]] = field(default_factory=list)
    weights: dict[str, HostArray] = field(default_factory=dict)
    modes: set[bool] = field(default_factory=set)
    """For each layer that has modes, whether it is in train mode."""
    expected: dict[str, HostArray] = field(default_factory=dict)
    """What the model itself gives, without dropout, for each node that stands for one of its tensors."""
    specs: dict[str, Spec] = field(default_factory=dict)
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

    def add_input(self, name: str, value: HostArray, dtype: str | None = None) -> str:
        """Floats take the case's dtype, unless another is given."""
        name, dtype = self._unique(name), dtype or {"f": self.dtype, "b": "bool"}.get(value.dtype.kind, "int64")
        # Not every file format holds half precision, and float32 holds it exactly.
        self.inputs[name] = value.astype(np.float32 if dtype in FLOATS else dtype)
        self.specs[name] = Spec(value.shape, "float32" if dtype in FLOATS and dtype != self.dtype else dtype)
        return name if self.specs[name].dtype == dtype else self.add("cast", f"{name}_cast", [name], dtype=dtype)

    def takes(self, op: str, inputs: Sequence[Spec], /, **arguments: Any) -> bool:
        try:
            self._infer(op, inputs, arguments)
        except UnsupportedError:
            return False
        return True

    def _infer(self, op: str, inputs: Sequence[Spec], arguments: Mapping[str, Any]) -> Spec:
        try:
            definition = OPS[op](**arguments)
            # A case draws the mask of a dropout by itself.
            given = [*inputs, Spec(inputs[0].shape, "bool")] if op == "dropout" else inputs
            definition.input_names(len(given))
            return definition.infer(*given).with_floats(self.dtype)
        except ValidationError as error:
            argument = str(error.errors()[0]["loc"][0]) if error.errors()[0]["loc"] else None
            raise UnsupportedError(f"{argument}={arguments.get(argument)!r}" if argument else str(arguments)) from None
        except ShapeError as error:
            raise UnsupportedError(f"operands for which {op} {error}") from None

    def add(
        self,
        op: str,
        name: str,
        inputs: Sequence[str],
        weights: Mapping[str, WeightValue] | None = None,
        /,
        **arguments: Any,
    ) -> str:
        """Add a node, and return its name. Raises `UnsupportedError` for arguments or inputs that the op refuses."""
        spec = self._infer(op, [self.specs[each] for each in inputs], arguments)
        name = self._unique(name)
        self.specs[name] = spec
        node: dict[str, Any] = {"op": op, "name": name, "inputs": list(inputs)}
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

    def model(self) -> list[dict[str, Any]]:
        """The nodes as a case lists them: none that nothing reads, and no `inputs` that go without saying."""
        holders = {path.partition(".")[0] for path in self.weights}
        wanted, kept = {self.nodes[-1]["name"], *holders}, list[dict[str, Any]]()
        for node in reversed(self.nodes):
            if node["name"] in wanted:
                wanted.update(node["inputs"])
                kept.append(dict(node))
        for node, before in itertools.pairwise(kept):
            if node["inputs"] == [before["name"]]:
                del node["inputs"]
        return kept[::-1]
