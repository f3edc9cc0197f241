"""A typed, shape-checked case."""

import dataclasses
import hashlib
import json
from collections.abc import Container, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from harness.graph.mixed import in_float64, with_precisions
from harness.graph.nodes import Branch, Graph, all_nodes, needed_for, needing_gradient
from harness.graph.shapes import infer_specs
from harness.ops import Spec
from harness.ops.arrays import HostArray
from harness.ops.dtypes import FLOATS
from harness.ops.precision import Autocast
from harness.ops.rule import FORMS, listed_name
from harness.results import CaseInfo

from .sources import Source, seeded
from .training import Stage, Step


@dataclass(frozen=True)
class Input:
    """An input of the case, or the mask of a dropout node."""

    source: Source
    batched: bool
    """Whether its first axis follows the batch size."""
    requires_grad: bool = False
    carry: str | None = None
    """The tensor whose value it takes from the step before."""


@dataclass(frozen=True)
class Weight:
    """A parameter or a buffer."""

    source: Source
    is_buffer: bool
    frozen: bool


@dataclass(frozen=True)
class Comparison:
    """Compares tensors of this run with those of another, or of another stage of this one."""

    tensors: tuple[str, ...]
    at: Literal["start", "first", "last", "all"]
    stage: str | None
    other_stage: str | None
    other_adapter: str | None
    other_variant: "Origin | None"
    rtol: float
    atol: float
    adapters: tuple[str, ...] | None
    description: str


@dataclass(frozen=True)
class Loosened:
    factor: float
    reason: str


@dataclass(frozen=True)
class Origin:
    """All that is needed to build a case again, in another process too."""

    name: str
    document: dict[str, Any]
    """The file's contents as plain data."""
    path: Path
    """Data files are looked for beside it."""
    data_dir: Path | None = None
    choice: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """The label that this variant takes from each axis of the `matrix`."""
    text: str = ""
    swept: bool = False
    """Whether `document` is a sweep of what the file holds."""


@dataclass(frozen=True)
class Case:
    name: str
    origin: Origin
    description: str
    tags: tuple[str, ...]
    seed: int
    dtype: str
    tf32: bool
    inputs: Mapping[str, Input]
    model: Graph
    weights: Mapping[str, Weight]
    specs: Mapping[str, Spec]
    """Of every input, weight and node."""
    stages: tuple[Stage, ...]
    expect: Mapping[str, HostArray]
    comparisons: tuple[Comparison, ...]
    loosened: Mapping[str, Loosened]
    notes: tuple[str, ...]
    data_hash: str
    memory_limit: int
    """In bytes."""
    autocast: str | None = None
    """The half dtype of mixed precision. Each node's `precision` says what follows from it."""
    inference: bool = False
    """Run as under `no_grad`. Nothing needs a gradient then, and every step is in eval mode."""
    layout: str | None = None
    """`channels_last` for the inputs and weights of 4 and 5 axes, or `strided` for inputs with gaps in memory."""

    @property
    def hash(self) -> str:
        """Changes with the case's meaning or its data, and not with its layout or comments."""
        content = json.dumps([self.origin.document, dict(self.origin.choice), self.data_hash])
        return hashlib.sha256(content.encode()).hexdigest()[:16]

    @property
    def ops(self) -> list[str]:
        return sorted({node.op.name for node in all_nodes(self.model)})

    @property
    def optimizers(self) -> list[str]:
        objectives = [objective for stage in self.stages for objective in stage.objectives]
        return sorted({objective.optimizer.rule.name for objective in objectives if objective.optimizer})

    @property
    def info(self) -> CaseInfo:
        optimizers = [each.optimizer for stage in self.stages for each in stage.objectives if each.optimizer]
        return CaseInfo(
            description=self.description,
            tags=list(self.tags),
            path=str(self.origin.path),
            hash=self.hash,
            seed=self.seed,
            dtype=self.dtype,
            ops=self.ops,
            optimizers=self.optimizers,
            schedules=sorted({listed_name(each.schedule) for each in optimizers if each.schedule}),
            clips=sorted({listed_name(each.clip) for each in optimizers if each.clip}),
            source=self.origin.text,
            expect=list(self.expect),
            loosen={path: each.factor for path, each in self.loosened.items()},
        )

    def stage_at(self, step: int) -> Stage:
        return next(stage for stage in reversed(self.stages) if stage.first_step <= max(step, 0))

    def features(self, stage: Stage) -> set[str]:
        """What a stage asks of an adapter beyond ops and optimizers."""
        optimizers = [objective.optimizer for objective in stage.objectives if objective.optimizer]
        uses = [path for node in all_nodes(self.model) for path in node.weights.values()]
        present = {
            "accumulate": stage.accumulate > 1,
            "alternate": len(stage.objectives) > 1,
            "autocast": self.autocast,
            "branches": any(isinstance(item, Branch) for item in self.model),
            "channels_last": self.layout == "channels_last",
            "clip": any(optimizer.clip for optimizer in optimizers),
            "events": stage.events,
            "groups": any(group.rule != optimizer.rule for optimizer in optimizers for group in optimizer.groups),
            "inference": self.inference,
            "load": stage.load,
            "loader": stage.loader,
            "loss_scale": any(optimizer.loss_scale for optimizer in optimizers),
            "losses_outside": stage.losses_outside and len(stage.objectives) > 1,
            "places": stage.places > 1,
            "save": stage.save,
            "schedule": any(optimizer.schedule for optimizer in optimizers),
            "shared": len(uses) > len(set(uses)),
            "strided": self.layout == "strided",
        }
        rules = [group.rule for optimizer in optimizers for group in optimizer.groups]
        present |= {form: any(form in rule.arguments for rule in rules) for form in FORMS}
        return {feature for feature, used in present.items() if used} | self.half_dtypes

    @property
    def half_dtypes(self) -> set[str]:
        """Those that some tensor is stored in."""
        return {spec.dtype for spec in self.specs.values() if spec.is_float and FLOATS[spec.dtype].is_half}

    def graph_for(self, stage: Stage, objective: int) -> Graph:
        """The nodes that run at a step with this objective: all but those that only other losses need."""
        if stage.losses_outside or len(stage.objectives) == 1:
            return self.model
        others = {item.name for item in needed_for(self.model, [each.loss for each in stage.objectives])}
        carried = [given.carry for given in self.inputs.values() if given.carry]
        spare = [item.name for item in self.model if item.name not in others]
        return needed_for(self.model, [stage.objectives[objective].loss, *carried, *spare])

    def needing_gradient(self, step: Step, cut: Container[tuple[str, str]] = ()) -> set[str]:
        """Every input, parameter and node that needs a gradient at a step."""
        sources = [*step.trainable, *(name for name, given in self.inputs.items() if given.requires_grad)]
        return needing_gradient(self.model, sources, lambda path: self.specs[path].is_float, cut)

    def specs_at(self, batch_size: int | None) -> Mapping[str, Spec]:
        if batch_size is None:
            return self.specs
        given = {path: self.specs[path] for path in (*self.inputs, *self.weights)}
        for name in self.inputs:
            if self.inputs[name].batched:
                given[name] = Spec((batch_size, *given[name].shape[1:]), given[name].dtype)
        return infer_specs(self.model, given)

    def initial_weights(self) -> dict[str, HostArray]:
        return {
            path: np.array(weight.source.draw(seeded(self.seed, path), spec.shape, 0), spec.dtype)
            for path, weight in self.weights.items()
            for spec in [self.specs[path]]
        }

    def on(self, device: str) -> "Case":
        """With each node's precision, which under autocast depends on the device."""
        if not self.autocast and not FLOATS[self.dtype].is_half and not self.half_dtypes and "cast" not in self.ops:
            return self
        given = {path: self.specs[path] for path in (*self.inputs, *self.weights)}
        model = with_precisions(
            self.model, given, self.dtype, Autocast(self.autocast, device) if self.autocast else None
        )
        return dataclasses.replace(self, model=model, specs=infer_specs(model, given))

    def in_float64(self) -> "Case":
        """The same case, with the very same weights and data, computed in float64."""
        specs = {path: Spec(spec.shape, "float64") if spec.is_float else spec for path, spec in self.specs.items()}
        return dataclasses.replace(self, dtype="float64", autocast=None, model=in_float64(self.model), specs=specs)
