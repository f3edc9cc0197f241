"""Operands for an op's proposals, and one forward and backward pass over them."""

import dataclasses
import functools
import itertools
import random

import numpy as np

from harness.ops import OPS, Call, Op, ShapeError, Spec
from harness.ops.sparse import dense
from harness.ops.specs import Draw, IndexRange

SHAPES = [
    (4, 6),
    (2, 4, 7),
    (2, 4, 6, 5),
    (2, 2, 4, 5, 4),
    (6,),
    (3, 1, 4),
    (1, 3, 5, 1),
    (4, 4),
    (3, 3, 3),
    (1, 2, 1, 3, 4),
    (5, 1),
    (),
    (2, 8, 4, 6),
]


@dataclasses.dataclass(frozen=True)
class Example:
    op: Op
    inputs: dict
    parameters: dict
    buffers: dict
    training: bool

    @property
    def operands(self):
        return self.inputs | self.parameters | self.buffers

    @property
    def specs(self):
        return [Spec(array.shape, array.dtype.name) for array in self.inputs.values()]

    @property
    def differentiable(self):
        constant = self.op.constant_inputs
        floats = [name for name, array in self.inputs.items() if array.dtype.kind == "f"]
        return [name for name in floats if name not in constant] + list(self.parameters)

    def changed(self, change):
        """The example with `change(name, array)` in place of each float operand."""

        def each(arrays):
            return {name: change(name, x) if x.dtype.kind == "f" else x for name, x in arrays.items()}

        return Example(self.op, each(self.inputs), each(self.parameters), each(self.buffers), self.training)

    def astype(self, dtype):
        return self.changed(lambda _, array: array.astype(dtype))

    def under(self, op):
        return dataclasses.replace(self, op=op)

    def __repr__(self):
        inputs = ", ".join(map(str, self.specs))
        return f"{self.op.name}({self.op}) on {inputs} in {'train' if self.training else 'eval'} mode"


def _floats(generator, shape, domain):
    normal = generator.standard_normal(shape)
    if domain == "positive":
        return generator.uniform(0.2, 3, shape)
    if domain == "unit":
        return generator.uniform(0.05, 0.95, shape)
    if domain == "signs":
        return np.sign(normal)
    if domain == "any":
        return 1.5 * normal
    probabilities = np.exp(normal) / np.exp(normal).sum(axis=1 if len(shape) > 1 else 0, keepdims=True)
    return probabilities if domain == "probabilities" else np.log(probabilities)


def _draw(generator, draw, indices):
    if draw.dtype == "bool":
        return np.asarray(generator.random(draw.shape) < 0.7)
    if draw.dtype == "float":
        # Float32 holds these exactly, so both dtypes compute on the same numbers.
        return np.asarray(_floats(generator, draw.shape, draw.domain), np.float32).astype(np.float64)
    values = draw.integers(generator, indices)
    if indices.ignored is not None:
        values.flat[1::3] = indices.ignored
    return values


def example_of(name, proposal, shape, seed=0, training=True):
    """Float64 operands for a proposal. An op that cannot train on them is put in eval mode."""
    generator = np.random.default_rng(seed)
    op = OPS[name](**proposal.arguments)
    draws = [Draw(shape, proposal.dtype, proposal.domain), *proposal.others]
    specs = [Spec(draw.shape, "float64" if draw.dtype == "float" else draw.dtype) for draw in draws]
    op.infer(*specs)
    ranges = op.index_ranges(*specs)
    inputs = {
        key: _draw(generator, draw, draw.indices or ranges.get(key, IndexRange(9, low=-9)))
        for key, draw in zip(op.input_names(len(draws)), draws, strict=True)
    }
    parameters, buffers = {}, {}
    for key, slot in op.slots(*specs).items():
        values = np.asarray(generator.uniform(*slot.uniform, slot.shape), np.float32)
        (buffers if slot.is_buffer else parameters)[key] = values.astype(np.float64)
    try:
        op.check_training(*specs)
    except ShapeError:
        training = False
    return Example(op, inputs, parameters, buffers, training)


def stream(name, attempts=2000):
    """Examples of an op over all the shapes that it takes. Every third is in eval mode."""
    rng = random.Random(name)
    found = itertools.count()
    for shape in itertools.islice(itertools.cycle(SHAPES), attempts):
        proposal = OPS[name].propose(rng, shape)
        if proposal is not None:
            number = next(found)
            yield example_of(name, proposal, shape, number, training=number % 3 != 2)


@functools.cache
def examples(name, count=12):
    return list(itertools.islice(stream(name), count))


def harsher(example):
    """The example on values where differences hide: large, tiny, negated, tied, masked and NaN."""
    scalings = (functools.partial(np.multiply, factor) for factor in (40, 1000, 1e-6, 1e-20))
    for change in (*scalings, np.negative, np.round, _masked, _with_nan):
        yield example.changed(lambda name, x, f=change: np.asarray(f(x)) if name in example.inputs else x)


def _masked(x):
    return np.where(x < -1, -np.inf, x)


def _with_nan(x):
    return np.where(x > 2, np.nan, x)


def output_gradient(shape, dtype="float64"):
    return np.random.default_rng(1).standard_normal(shape).astype(np.float32).astype(dtype)


def forward(example, needs=()):
    call = Call(example.training, needs)
    call.output = example.op.forward(call, *example.inputs.values(), **example.parameters, **example.buffers)
    return call


def run(example, needs=None, lift=lambda array: array):
    """Every result by name: `output`, each buffer, and `NAME.grad` for each operand in `needs`.

    `lift` turns the output's gradient into the example's kind of array.
    """
    needs = example.differentiable if needs is None else needs
    call = forward(example, needs)
    results = {"output": call.output, **example.buffers, **(call.buffers or {})}
    if needs and call.output.dtype.kind == "f":
        grad = lift(output_gradient(call.output.shape, call.output.dtype))
        weights = example.parameters | example.buffers
        gradients = example.op.backward(call, grad, *example.inputs.values(), **weights)
        results |= {f"{name}.grad": dense(gradients[name]) for name in needs if gradients.get(name) is not None}
    return results


def differing(got, expected, rtol):
    """The results that differ by more than `rtol` of their largest finite element, or of 0.01."""
    names = []
    for name in {**expected, **got}:
        if name not in got or name not in expected or np.shape(got[name]) != np.shape(expected[name]):
            names.append(name)
            continue
        wanted = np.asarray(expected[name], np.float64)
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0.01)
        if not np.allclose(got[name], wanted, rtol=0, atol=rtol * scale, equal_nan=True):
            names.append(name)
    return names
