"""Runs one op through a framework's row, in a process of its own: some valid calls crash Paddle."""

import concurrent.futures
import importlib
import multiprocessing
import operator
import os
import warnings

import numpy as np

from harness.adapter.table import WeightLayout

from .operands import output_gradient


class Torch:
    def __init__(self):
        self.module = importlib.import_module("torch")
        self.module.set_default_dtype(self.module.float64)
        self.module.set_num_threads(1)

    def tensor(self, array, needs_gradient=False):
        return self.module.tensor(array, requires_grad=needs_gradient)

    def load(self, tensor, array):
        tensor.data.copy_(self.tensor(array))

    def array(self, tensor):
        return tensor.detach().to_dense().numpy().copy()

    def needs_gradient(self, tensor):
        return tensor.requires_grad


class Paddle:
    def __init__(self):
        os.environ["GLOG_minloglevel"] = "2"  # noqa: SIM112
        self.module = importlib.import_module("paddle")
        self.module.set_default_dtype("float64")
        self.module.disable_signal_handler()

    def tensor(self, array, needs_gradient=False):
        return self.module.to_tensor(array, stop_gradient=not needs_gradient)

    def load(self, tensor, array):
        tensor.set_value(array)

    def array(self, tensor):
        if not tensor.is_selected_rows():
            return np.array(tensor.numpy())
        rows = tensor.value().get_selected_rows()
        values = np.array(rows.get_tensor())
        table = np.zeros((rows.height(), *values.shape[1:]))
        np.add.at(table, rows.rows(), values)
        return table

    def needs_gradient(self, tensor):
        return not tensor.stop_gradient


def _build(framework, spelling, weights, training):
    """The layer, and for each weight its tensors and whether they are transposed."""
    if spelling.make is None:
        return None, {}
    layer = eval(spelling.make, {framework.module.__name__: framework.module})
    layer.train() if training else layer.eval()
    places = {}
    for name, array in weights.items():
        stored = spelling.stored.get(name, WeightLayout((name,)))
        tensors = [operator.attrgetter(attribute)(layer) for attribute in stored.attributes]
        for tensor, part in zip(tensors, np.split(np.atleast_1d(array), len(tensors)), strict=True):
            framework.load(tensor, np.array(part.T if stored.transposed else part, order="C").reshape(tensor.shape))
        places[name] = tensors, stored.transposed
    return layer, places


def _run(framework_class, spelling, inputs, parameters, buffers, needs, training):
    warnings.simplefilter("ignore")
    framework = framework_class()
    layer, places = _build(framework, spelling, parameters | buffers, training)
    tensors = {name: framework.tensor(array, name in needs) for name, array in inputs.items()}
    places |= {name: ([tensor], False) for name, tensor in tensors.items()}
    source = spelling.call.format(*tensors, layer="layer", training=training)
    output = eval(source, {framework.module.__name__: framework.module, "layer": layer, **tensors})
    results = {"output": framework.array(output)}

    def joined(name, parts):
        arrays = [np.atleast_1d(framework.array(part)) for part in parts]
        whole = np.concatenate([array.T if places[name][1] else array for array in arrays])
        return whole.reshape((inputs | parameters | buffers)[name].shape)

    if results["output"].dtype.kind == "f" and framework.needs_gradient(output):
        output.backward(framework.tensor(output_gradient(results["output"].shape, results["output"].dtype)))
    for name in needs:
        gradients = [tensor.grad for tensor in places[name][0]]
        if all(gradient is not None for gradient in gradients):
            results[f"{name}.grad"] = joined(name, gradients)
    return results | {name: joined(name, places[name][0]) for name in buffers}


class CrashError(Exception):
    """The framework took its process down."""


class Reference:
    def __init__(self, name):
        self.name = name
        self.rows = importlib.import_module(f"parity_adapters.{name}.rows").ROWS
        self._pool = None

    def run(self, example):
        """The same results as `support.operands.run`, from the framework."""
        spelling = self.rows[example.op.name].spell(example.op, *example.specs)
        operands = example.inputs, example.parameters, example.buffers
        framework = {"torch": Torch, "paddle": Paddle}[self.name]
        if self._pool is None:
            self._pool = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            job = self._pool.submit(_run, framework, spelling, *operands, example.differentiable, example.training)
            return job.result()
        except concurrent.futures.BrokenExecutor:
            self.close()
            raise CrashError(f"{self.name} crashed on {example}") from None

    def close(self):
        if self._pool is not None:
            self._pool.shutdown()
            self._pool = None
