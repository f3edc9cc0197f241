"""Records the calls of a function, to be judged one at a time, as they are or spoiled."""

import copy

import torch

from harness.audit.calls import CallJudge
from harness.audit.reading import defined_ops
from harness.audit.tally import Tally
from parity_recorder.events import Begin, End, Orders
from parity_recorder.torch.recorder import Recorder


class Kept:
    def __init__(self):
        self.calls, self._begun = [], {}

    def send(self, event):
        if isinstance(event, Begin):
            self._begun[event.id] = copy.deepcopy(event)
        elif isinstance(event, End):
            self.calls.append((self._begun.pop(event.id), copy.deepcopy(event)))


class Drawing:
    def __init__(self, dtype, recorder, seed):
        self.dtype, self._recorder, self._generator = dtype, recorder, torch.Generator().manual_seed(seed)

    def __call__(self, *shape, dtype=None):
        with self._recorder.calls.aside():
            return torch.randn(shape, generator=self._generator).to(dtype or self.dtype).requires_grad_()


def recorded(function, dtype=torch.float32, seed=0):
    """Those of its forward pass, and of a backward pass from whatever it returns."""
    torch.manual_seed(seed)
    with Recorder(kept := Kept(), Orders(defined=defined_ops("torch", "aten"))) as recorder:
        draw = Drawing(dtype, recorder, seed)
        results = function(draw)
        roots = [each for each in (results if isinstance(results, list) else [results]) if each is not None]
        if roots := [each for each in roots if each.requires_grad]:
            torch.autograd.backward(roots, [draw(*each.shape, dtype=each.dtype).detach() for each in roots])
    return kept.calls


def judged(*calls):
    """The findings, and the tally."""
    referee = CallJudge(tally := Tally())
    for begin, end in calls:
        referee.judge("torch", begin, end)
    return [defect.finding for defect in referee.defects], tally
