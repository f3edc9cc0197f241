"""Every reader of an aten kernel, on real calls: right as they are, and wrong with one element of a result spoiled."""

import copy
import functools
import warnings

import numpy as np
import pytest
import torch

from harness.adapter.calls import Kernel
from harness.audit.reading import array_of, kernel_name, kernel_table, outputs_of
from harness.ops.dtypes import FLOATS
from harness.referee import auditing
from support import device_kernels, kernel_calls
from support.recorded_calls import judged, recorded

CALLS = kernel_calls.CALLS | device_kernels.CALLS
# The allowance grows along a recurrence, and with the many terms of a resizing's gradient.
WIDE = ("rnn", "bicubic2d_backward", "linear2d_backward", "linear3d_backward")


@functools.cache
def calls_of(name, dtype):
    with warnings.catch_warnings(action="ignore"), device_kernels.on_the_cpu():
        return recorded(CALLS[name], getattr(torch, dtype))


def spoiled(begin, end, position):
    end = copy.deepcopy(end)
    output = outputs_of(end)[position]
    values, is_wide = array_of(output), any(word in begin.op for word in WIDE)
    finite = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
    place = np.unravel_index(np.abs(finite).argmax(), values.shape)
    is_half = any(getattr(each, "dtype", "") in ("bfloat16", "float16") for each in (output, *begin.arguments.values()))
    if output.dtype in FLOATS:
        values[place] = finite[place] * (1 - (0.25 if is_half else 1e-4) * (20 if is_wide else 1)) or 1
    else:
        values[place] = not values[place] if output.dtype == "bool" else values[place] + 1
    return end


def is_meant(begin, output, position):
    """Not a workspace of bytes, nor the gradient of a bias that is not there."""
    is_placeholder = begin.arguments.get("has_biases") is False and "backward" in begin.op and position in (3, 4)
    return output.values.size and output.dtype != "uint8" and not is_placeholder


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", pytest.param("float16", marks=pytest.mark.nightly)])
@pytest.mark.parametrize("name", CALLS)
def test_a_right_call_is_judged_by_definition_and_passes(name, dtype):
    findings, tally = judged(*calls_of(name, dtype))
    if name.endswith("sgd") and dtype != "float32":
        # PyTorch's own fault: on the CPU, fused SGD leaves most half-precision weights as they are.
        assert {finding.op for finding in findings} == {"sgd"}
    else:
        assert [finding.message for finding in findings] == []
    assert (tally.unjudged, tally.replayed_ops) == ([], {})
    assert tally.arithmetic["defined"]


def check_spoiled(calls):
    missed = []
    for begin, end in calls:
        if not judged((begin, end))[1].aside:
            for position, output in enumerate(outputs_of(end)):
                if is_meant(begin, output, position) and not judged((begin, spoiled(begin, end, position)))[0]:
                    missed.append((begin.op, position))
    assert missed == []


@pytest.fixture
def no_search(monkeypatch):
    """The search for a cause would take most of the time."""
    monkeypatch.setattr(auditing, "diagnose", lambda *unused: None)


def test_each_result_of_each_kernel_is_claimed(no_search):
    calls = [call for name in CALLS for call in calls_of(name, "float32") if outputs_of(call[1])[:1]]
    check_spoiled({begin.op: (begin, end) for begin, end in reversed(calls)}.values())


@pytest.mark.nightly
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", CALLS)
def test_each_result_of_each_call_is_claimed(name, dtype, no_search):
    check_spoiled(calls_of(name, dtype))


def test_every_reader_has_a_call():
    called = {kernel_name(begin.op) for name in CALLS for begin, _ in calls_of(name, "float32")}
    assert set(kernel_table("torch")) - called == set()


@pytest.mark.parametrize("read", [lambda call: [1 / 0], lambda call: []], ids=["raises", "claims_nothing"])
@pytest.mark.parametrize(("op", "how"), [("exp", "not judged"), ("erfinv", "replayed")])
def test_a_broken_reader_passes_nothing(read, op, how, monkeypatch):
    (call,) = recorded(lambda t: getattr(torch, op)(t(9).detach()))
    monkeypatch.setitem(kernel_table("torch"), op, Kernel(read))
    findings, tally = judged(call)
    assert (findings, +tally.arithmetic) == ([], {how: 1})


OPTIMIZERS = "Adadelta Adafactor Adagrad Adam Adamax AdamW ASGD LBFGS Muon NAdam RAdam RMSprop Rprop SGD".split()


@pytest.mark.nightly
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_optimizer_is_judged_by_definition(name, foreach, dtype):
    options = {"LBFGS": {"max_iter": 2}, "Muon": {}}.get(name, {"foreach": foreach})

    def train(t):
        weight = t(8, 12)
        optimizer = getattr(torch.optim, name)([weight], **options)

        def closure():
            optimizer.zero_grad()
            (loss := weight.cos().sum()).backward()
            return loss

        for _ in range(2):
            optimizer.step(closure)

    findings, tally = judged(*recorded(train, getattr(torch, dtype)))
    assert ([finding.message for finding in findings], tally.unjudged, tally.replayed_ops) == ([], [], {})
