"""Large calls are cut into pieces, screened and sampled. None of that may hide an element, or misplace it."""

import copy

import numpy as np
import pytest
import torch

from harness.audit.reading import outputs_of
from support.recorded_calls import judged, recorded


def fused_step(t):
    weight = t(300, 500)
    weight.grad = t(300, 500).detach()
    torch.optim.AdamW([weight], 0.1, fused=True).step()


CALLS = {
    "aten.mm": lambda t: t(300, 64).detach() @ t(500, 64).detach().T,
    "aten.addmm": lambda t: torch.addmm(*(t(*shape).detach() for shape in ([500], [300, 64], [64, 500]))),
    "aten.addcmul": lambda t: torch.addcmul(*(t(300, 500).detach() for _ in range(3))),
    "aten._softmax": lambda t: t(300, 500).detach().softmax(1),
    "aten._fused_adamw_": fused_step,
}


@pytest.mark.parametrize("op", CALLS)
def test_one_wrong_element_is_found_and_placed(op):
    begin, end = next(call for call in recorded(CALLS[op]) if call[0].op == op)
    assert judged((begin, end))[0] == []
    for position in (0, 2, 3) if "fused" in op else (0,):
        spoiled = copy.deepcopy(end)
        values = outputs_of(spoiled)[position].values
        column = int(np.abs(values[291]).argmax())
        values[291, column] *= 1 + 2e-4
        (finding,) = judged((begin, spoiled))[0]
        assert finding.worst[0].index == [291, column]


@pytest.mark.parametrize("op", ["aten.mm", "aten._softmax"])
def test_a_slight_factor_is_named_from_a_sample(op):
    begin, end = next(call for call in recorded(CALLS[op]) if call[0].op == op)
    end.results[0].values *= 1 + 1e-5
    assert [finding.cause for finding in judged((begin, end))[0]] == ["the result is scaled by 1.00001"]


def test_a_large_slice_and_its_zeros_are_both_judged():
    begin, end = recorded(lambda t: t(300, 500)[:, :-1])[-1]
    assert (begin.op, judged((begin, end))[0]) == ("aten.slice_backward", [])
    for column in (0, -1):
        spoiled = copy.deepcopy(end)
        spoiled.results[0].values[7, column] += 1
        assert judged((begin, spoiled))[0]
