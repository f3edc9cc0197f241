"""Saves a pruned program with its weights, and loads it for either mode without its source."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from pydantic import ValidationError

from harness.errors import InputError
from harness.ops.arrays import HostArray
from harness.support.pytree import Nest

from ..jit.static_layer import StaticLayer
from ..jit.tracing import InputSpec, trace
from ..layer import Layer
from ..mode import GRAD_ENABLED, switched
from ..static.builder import building, placeholder
from ..static.executor import Executor, Scope, find_variable
from ..static.program import Program
from ..static.variable import Variable
from ..tensor import Buffer, Operand, Parameter, Tensor, Weight
from .files import damaged
from .folder import PROGRAM_FILE, Manifest, StoredWeight, read_model, write_model
from .graph import SavedLayer, StoredGraph, store_graph, store_inputs

PathLike: TypeAlias = str | os.PathLike[str]


class InferenceModel(NamedTuple):
    program: Program
    """In eval mode. `program.clone(training=True)` is in train mode."""
    inputs: list[Variable]
    outputs: list[Variable]


def save_inference_model(
    folder: PathLike,
    program: Program,
    inputs: Sequence[Variable | str],
    outputs: Sequence[Variable | str],
    scope: Scope,
    *,
    program_file: str = PROGRAM_FILE,
    parameters_file: str | None = None,
) -> None:
    """Save the ops that lead from `inputs` to `outputs`, with their weights as they are in `scope`.

    Each weight gets a file, unless `parameters_file` names one for all.
    """
    fed = [find_variable(program, each).name for each in inputs]
    given = [find_variable(program, each) for each in outputs]
    if not given or any(variable.block for variable in given):
        raise InputError("a saved model needs at least one output, and none from inside a branch")
    for name in fed:
        if name not in program.inputs:
            raise InputError(f"{name!r} is not an input of the program; choose from {program.inputs}")
    nest, _ = Nest.of(given[0] if len(given) == 1 else tuple(given), Variable)
    names = [variable.name for variable in given]
    evaluating, live = store_graph(program.clone(training=False), fed, names, nest)
    training, _ = store_graph(program.clone(training=True), fed, names, nest)
    weights = {name: weight for name, weight in program.named_weights().items() if name in live}
    manifest = _manifest(program, fed, evaluating, training, weights)
    write_model(Path(folder), manifest, {name: scope[name] for name in weights}, program_file, parameters_file)


def save_layer(
    folder: PathLike,
    layer: Layer,
    inputs: Sequence[InputSpec | Tensor] | None = None,
    *,
    program_file: str = PROGRAM_FILE,
    parameters_file: str | None = None,
) -> None:
    """Convert a layer as `to_static` does, in train and in eval mode, and save it with its weights.

    `inputs` are specs or example tensors. A layer that was converted with specs, or loaded, needs none.
    """
    if inputs is None and isinstance(layer, StaticLayer):
        inputs = layer.inputs
    if inputs is None:
        raise InputError("save_layer needs an InputSpec or an example for each input of the layer")
    specs = [each if isinstance(each, InputSpec) else InputSpec(each.shape, str(each.dtype)) for each in inputs]
    arguments, _ = Nest.of((tuple(specs), {}), InputSpec)
    modes = [(member, member.training) for _, member in layer.walk() if isinstance(member, Layer)]
    graphs: list[StoredGraph] = []
    weights: dict[str, Weight] = {}
    try:
        for training in (False, True):
            with switched(GRAD_ENABLED, True):
                traced = trace(layer.train(training), arguments, specs)
            program = traced.builder.main
            graph, live = store_graph(program, program.inputs, [each.name for each in traced.outputs], traced.nest)
            graphs.append(graph)
            weights |= {name: weight for name, weight in program.named_weights().items() if name in live}
    except ValidationError:
        raise InputError("a saved layer can return tensors, numbers and text, in tuples, lists and dicts") from None
    finally:
        for member, training in modes:
            member.training = training
    manifest = _manifest(program, program.inputs, graphs[0], graphs[1], weights)
    arrays = {name: weight.data for name, weight in weights.items()}
    write_model(Path(folder), manifest, arrays, program_file, parameters_file)


def load_layer(folder: PathLike, *, program_file: str = PROGRAM_FILE) -> StaticLayer:
    """A model that either function saved, as a trainable layer on the CPU. It starts in eval mode."""
    manifest, arrays = read_model(Path(folder), program_file)
    specs = [InputSpec(each.shape, each.dtype, each.name) for each in manifest.inputs]
    try:
        weights = {name: _weight(stored, arrays[name]) for name, stored in manifest.weights.items()}
        layer = SavedLayer(manifest.inputs, {False: manifest.eval, True: manifest.train}, weights)
        # Recording both graphs now refuses a bad one while its file can still be named.
        for training in (True, False):
            trace(layer.train(training), Nest.of((tuple(specs), {}), InputSpec)[0], specs)
    except (InputError, KeyError, ValueError, TypeError, StopIteration) as error:
        raise damaged(Path(folder) / program_file, f"its program cannot be built: {error}") from None
    return StaticLayer(layer, specs)


def load_inference_model(folder: PathLike, executor: Executor, *, program_file: str = PROGRAM_FILE) -> InferenceModel:
    """A model that either function saved, as a program. Its weights are put in the executor's scope."""
    layer = load_layer(folder, program_file=program_file)
    program, startup = Program(), Program()
    with building(program, startup):
        inputs = [placeholder(str(spec.name), spec.shape, spec.dtype) for spec in layer.inputs or ()]
        _, outputs = Nest.of(layer(*inputs), Operand)
    executor.run(startup)
    return InferenceModel(program, inputs, [find_variable(program, output) for output in outputs])


def _manifest(
    program: Program,
    inputs: Sequence[str],
    evaluating: StoredGraph,
    training: StoredGraph,
    weights: Mapping[str, Any],
) -> Manifest:
    stored = {
        name: StoredWeight(is_buffer=isinstance(weight, Buffer), requires_grad=weight.requires_grad)
        for name, weight in weights.items()
    }
    return Manifest(inputs=store_inputs(program, inputs), eval=evaluating, train=training, weights=stored)


def _weight(stored: StoredWeight, array: HostArray) -> Weight:
    return Buffer(array) if stored.is_buffer else Parameter(array, stored.requires_grad)
