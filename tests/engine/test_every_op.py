"""Every op and rule gives the same bits in both executors, on the stand-in device, and after saving."""

import functools
import random

import numpy as np
import pytest

from harness import engine
from harness.ops import CLIPS, OPS, RULES
from support import operands, strict_array
from support.engine_models import Dygraph, Static, assert_same_bits, word_batches, words
from support.strict_array import StandIn


def _layer(example):
    layer = engine.OpLayer(example.op, *example.specs).train(example.training)
    for name, values in (example.parameters | example.buffers).items():
        getattr(layer, name).assign(values)
    return layer


def _in_dygraph(example, place, convert=lambda layer: layer):
    layer = convert(_layer(example)).train(example.training).to(place)
    inputs = [engine.Tensor(x, x.dtype.kind == "f", place=place) for x in example.inputs.values()]
    output = layer(*inputs)
    if output.requires_grad:
        output.backward(operands.output_gradient(output.shape, output.dtype))
    weights = layer.named_weights().values()
    return [output.data, *(each.data for each in weights), *(each.grad for each in (*inputs, *weights))]


def _in_static(example, place):
    layer, main, startup = _layer(example), engine.Program(), engine.Program()
    with engine.building(main, startup):
        inputs = [
            engine.placeholder(key, x.shape, x.dtype.name, x.dtype.kind == "f") for key, x in example.inputs.items()
        ]
        output = layer(*inputs)
        gradients = engine.append_backward(output, operands.output_gradient(output.shape, output.dtype))
    executor, weights = engine.Executor(place), layer.named_weights().values()
    executor.run(startup)
    return executor.run(main, example.inputs, [output, *weights, *(gradients[each] for each in (*inputs, *weights))])


@pytest.mark.parametrize("name", sorted(OPS))
def test_op(name, tmp_path):
    def saved_and_loaded(layer):
        engine.save_layer(tmp_path, layer, list(example.inputs.values()), parameters_file="weights")
        return engine.load_layer(tmp_path)

    for position, wide in enumerate(operands.examples(name, 8)):
        example = wide.astype("float32")
        expected = _in_dygraph(example, "cpu")
        assert_same_bits(_in_static(example, "cpu"), expected)
        strict_array.reads.clear()
        on_device = _in_dygraph(example, StandIn())
        assert strict_array.reads == [], example
        assert all(isinstance(getattr(each, "values", each), strict_array.StrictArray | None) for each in on_device)
        assert_same_bits(on_device, _in_static(example, StandIn()))
        for got, wanted in zip(on_device, expected, strict=True):
            assert (got is None) == (wanted is None)
            if got is not None:
                got, wanted = (operands.dense(engine.to_host(each)) for each in (got, wanted))
                np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5, strict=True)
        if position < 2:
            assert_same_bits(_in_dygraph(example, "cpu", saved_and_loaded), expected)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("name", sorted(RULES))
def test_rule(name, sparse):
    rng, batches = random.Random(name), word_batches(3)
    for clip in [None, *CLIPS.values()]:
        rule, limit = RULES[name](**RULES[name].propose(rng)), clip and clip(**clip.propose(rng))
        runs = []
        for mode, place in [(Dygraph, "cpu"), (Static, "cpu"), (Dygraph, StandIn()), (Static, StandIn())]:
            trainer = mode(words(sparse), functools.partial(engine.Optimizer, rule, clip=limit), batches[0], [place])
            strict_array.reads.clear()
            trainer.train(batches)
            assert strict_array.reads == []
            runs.append(trainer.weights())
        assert not np.array_equal(runs[0]["table.weight"], words().named_weights()["table.weight"].data)
        for run in runs[1:]:
            assert_same_bits(run, runs[0])
