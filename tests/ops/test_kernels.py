"""What holds for every op, on the uses that it proposes itself."""

import functools
import itertools

import numpy as np
import pytest

from harness.ops import OPS
from harness.ops.dtypes import FLOATS
from harness.referee.bounded import Arithmetic, Bounded
from support.operands import differing, examples, forward, harsher, output_gradient, run, stream

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
each_op = pytest.mark.parametrize("name", sorted(OPS))
VARIANTS = [(name, entry) for name in sorted(OPS) for entry in OPS[name].variants()]


@each_op
def test_proposals_exist_and_set_every_argument(name):
    assert len(examples(name)) == 12
    unset = set(OPS[name].model_fields)
    for example in stream(name):
        unset -= example.op.model_fields_set
        if not unset:
            break
    assert not unset


@each_op
def test_the_maths_is_documented(name):
    assert OPS[name].__doc__


@each_op
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_results_have_the_inferred_shape_and_dtype(name, dtype):
    for example in examples(name):
        example = example.astype(dtype)
        results = run(example)
        output, spec = results.pop("output"), example.op.infer(*example.specs)
        assert output.shape == spec.shape, example
        assert output.dtype == (example.op.dtype if name == "cast" else dtype if spec.is_float else spec.dtype), example
        for key, result in results.items():
            operand = example.operands[key.removesuffix(".grad")]
            assert (result.shape, result.dtype) == (operand.shape, operand.dtype), (key, example)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@each_op
def test_operands_are_not_written_to(name):
    for example in examples(name):
        guarded = example.changed(lambda _, array: read_only(array))
        assert not differing(run(guarded, lift=read_only), run(example), rtol=0), example


@each_op
def test_a_gradient_does_not_depend_on_which_others_are_needed(name):
    for example in examples(name)[:4]:
        together = run(example)
        for operand in example.differentiable:
            key = f"{operand}.grad"
            np.testing.assert_array_equal(run(example, [operand]).get(key), together.get(key), str(example))


def slope(example, operand, direction, step=1e-7):
    """The central difference of the output, weighted by its gradient, along a direction."""
    ends = []
    for shift in (step * direction, -step * direction):
        moved = example.changed(lambda name, x, shift=shift: np.asarray(x + shift) if name == operand else x)
        ends.append(forward(moved).output)
    return np.sum((ends[0] - ends[1]) * output_gradient(np.shape(ends[0]))) / (2 * step)


@each_op
def test_gradients_match_finite_differences(name):
    generator = np.random.default_rng(2)
    for example in examples(name):
        results = run(example)
        if results["output"].dtype.kind != "f":
            assert list(results) == ["output"]
            continue
        for operand in example.differentiable:
            direction = generator.standard_normal(example.operands[operand].shape)
            if getattr(example.op, "padding_idx", None) is not None:
                # By definition that row is read, but gets no gradient.
                direction[example.op.padding_idx] = 0
            terms = results.get(f"{operand}.grad", 0) * direction
            allowed = 1e-6 * (np.abs(terms).sum() + np.abs(results["output"]).sum())
            assert abs(slope(example, operand, direction) - terms.sum()) <= allowed, (operand, example)


def lifted(value, xp):
    """An argument as the referee hands it to a kernel."""
    if isinstance(value, tuple):
        return tuple(lifted(part, xp) for part in value)
    return xp.constant(value) if isinstance(value, float) else value


def run_bounded(example):
    xp = Arithmetic(FLOATS["float32"])
    op = example.op.model_copy(update={key: lifted(value, xp) for key, value in example.op.arguments.items()})
    with np.errstate(all="ignore"):
        return run(example.changed(lambda _, array: xp.exact(array)).under(op), lift=xp.exact)


def values(results):
    return {key: result.value if isinstance(result, Bounded) else result for key, result in results.items()}


@each_op
def test_float32_rounding_lies_within_the_bound(name):
    for example in examples(name):
        bounded = run_bounded(example)
        # A few ops take a scalar as float32 stores it, because their result jumps there.
        assert not differing(values(bounded), run(example), rtol=1e-5), example
        for key, single in run(example.astype("float32")).items():
            if single.dtype.kind == "f":
                finite = np.isfinite(single)
                error = np.abs(np.where(finite, single, 0) - np.where(finite, bounded[key].value, 0))
                assert np.all(error <= 4 * bounded[key].bound()), (key, example)


@pytest.mark.parametrize(("name", "entry"), VARIANTS, ids=[f"{name}-{entry.key}" for name, entry in VARIANTS])
def test_a_variant_runs_and_differs(name, entry):
    """A variant of a family need not show in each of its ops, but must in one."""
    with np.errstate(all="ignore"):
        for example in examples(name)[:4]:
            varied = example.under(example.op.varied(entry))
            try:
                plain = run(varied)
            except ValueError:
                # It does not apply to operands of these shapes.
                continue
            assert not differing(values(run_bounded(varied)), plain, rtol=1e-5), example
        assert shows_in_its_family(entry)


@functools.cache
def shows_in_its_family(entry):
    streams = [itertools.islice(stream(name), 300) for name, same in VARIANTS if same is entry]
    candidates = itertools.chain.from_iterable(zip(*streams, strict=True))
    return any(shows(entry, each) for example in candidates for each in (example, *harsher(example)))


def shows(entry, example):
    if differs(entry, example, np.asarray, needs=example.differentiable[:1]):
        return True
    return any(differs(entry, example, lift) for lift in (np.asarray, lambda grad: grad * np.inf))


def differs(entry, example, lift, needs=None):
    try:
        varied = run(example.under(example.op.varied(entry)), needs, lift)
    except ValueError:
        return False
    expected = run(example, needs, lift)
    return differing(varied, expected, rtol=1e-9) or not all(
        np.allclose(varied[key], expected[key], rtol=1e-9, atol=0, equal_nan=True) for key in expected
    )


def test_variant_keys_are_distinct_within_an_op():
    keys = [(name, entry.key) for name, entry in VARIANTS]
    assert len(set(keys)) == len(keys)
