"""A large convolution goes line by line. It must give the values and the bounds of the one product."""

import functools

import numpy as np
import pytest

from harness.adapter.registry import load_adapter
from harness.ops import unfolding
from harness.ops.dtypes import FLOAT32
from harness.referee.bounded import Arithmetic
from harness.verdict import judge
from support.cases import case_from
from support.operands import differing, examples, forward, run
from support.strict_array import StandIn

each_filter = pytest.mark.parametrize("name", ["conv1d", "conv2d", "conv3d", "conv_transpose2d", "conv_transpose3d"])


def both_ways(monkeypatch, compute):
    results = []
    for long_line in (np.inf, 1):
        monkeypatch.setattr(unfolding, "_LONG_LINE", long_line)
        results.append(compute())
    return results


@each_filter
@pytest.mark.parametrize("inherited", [None, 1e-6])
def test_values_and_bounds_are_the_same(name, inherited, monkeypatch):
    xp = Arithmetic(FLOAT32)

    def lift(array):
        return xp.make(array, inherited and inherited * np.abs(array))

    for example in examples(name, 60):
        bounded = example.changed(lambda _, array: lift(array))
        whole, by_lines = both_ways(monkeypatch, functools.partial(run, bounded, lift=lift))
        for part in ("value", "error"):
            first, second = ({key: getattr(each[key], part) for key in each} for each in (whole, by_lines))
            assert first.keys() == second.keys()
            assert all(np.allclose(first[key], second[key], 1e-9, 1e-13) for key in first), example


@each_filter
def test_it_uses_only_what_a_gpu_has(name, monkeypatch):
    put = StandIn().put
    for example in examples(name, 20):
        monkeypatch.setattr(unfolding, "_LONG_LINE", 1)
        on_device = run(example.changed(lambda _, array: put(array)), lift=put)
        assert not differing({key: each.get() for key, each in on_device.items()}, run(example), rtol=1e-9), example


def test_the_examples_go_both_ways(monkeypatch):
    def kinds():
        return {type(forward(each).saved[1]) for each in examples("conv2d", 60)}

    assert both_ways(monkeypatch, kinds) == [{unfolding.Columns}, {unfolding.Columns, unfolding.Lines}]


def test_an_inlined_plan_gives_the_bits_of_dygraph(monkeypatch):
    monkeypatch.setattr(unfolding, "_LONG_LINE", 1)
    case = case_from("""
    inputs: {x: {shape: [2, 2, 5, 4]}}
    model:
      - {op: conv2d, out_channels: 2, kernel_size: 2}
      - {op: conv2d, out_channels: 1, kernel_size: 3, padding: 1}
      - mean
    train: {steps: 70, optimizer: sgd}
    """)
    assert judge(case, load_adapter("static")).status == "pass"
