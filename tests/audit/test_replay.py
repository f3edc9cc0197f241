"""An op without a definition is held to its own float64 kernel."""

import copy

import pytest
import torch
from torch.nn import functional

from support.recorded_calls import judged, recorded


def ctc(t):
    targets = torch.randint(1, 20, (2, 30))
    return functional.ctc_loss(t(200, 2, 20).log_softmax(2), targets, [200, 150], [30, 20], reduction="sum")


def positive_definite(t):
    x = t(24, 48).detach()
    return x @ x.T


SMOOTH = {
    "sinh": lambda t: (t(300) * 4).sinh(),
    "lgamma": lambda t: (t(300).abs() * 9 + 0.1).lgamma(),
    "erfinv": lambda t: (t(300).tanh() * 0.9).erfinv(),
    "atan2": lambda t: t(300).atan2(t(300)),
    "logcumsumexp": lambda t: t(3, 200).logcumsumexp(1).detach(),
    "round": lambda t: ((t(300) * 40).floor() / 16).round(),
    "grid_sampler_2d": lambda t: functional.grid_sample(t(1, 2, 6, 6), t(1, 9, 9, 2) / 2, align_corners=False),
    "_cdist_forward": lambda t: torch.cdist(t(9, 300), t(8, 300), p=3),
    "_embedding_bag": lambda t: functional.embedding_bag(torch.randint(40, (4, 300)), t(40, 16)),
}
OTHERS = {
    "ctc": ctc,
    "long_sum": lambda t: torch.nansum(t(200_000).abs()),
    "logspace": lambda t: torch.logspace(-9, 9, 100),
    "window": lambda t: torch.hann_window(400),
    "inverse": lambda t: torch.linalg.inv(t(40, 40)),
    "cholesky": lambda t: torch.linalg.cholesky(positive_definite(t)),
    "eigh": lambda t: torch.linalg.eigh(positive_definite(t))[0],
    "svd": lambda t: torch.linalg.svd(t(40, 30).detach())[1],
    "qr": lambda t: torch.linalg.qr(t(40, 30).detach())[0],
    "antialias": lambda t: functional.interpolate(t(1, 2, 90, 90), size=37, mode="bicubic", antialias=True),
}


@pytest.mark.parametrize("name", SMOOTH | OTHERS)
def test_a_right_op_passes(name):
    findings, tally = judged(*recorded((SMOOTH | OTHERS)[name]))
    assert [finding.message for finding in findings] == []
    assert tally.replayed_ops or "many right values" in tally.unjudged[0].reason


@pytest.mark.parametrize("name", SMOOTH)
def test_a_small_factor_is_found(name):
    begin, end = next(call for call in recorded(SMOOTH[name]) if call[0].op == f"aten.{name}")
    end = copy.deepcopy(end)
    end.results[0].values *= 1 + 1e-5
    assert [finding.op for finding in judged((begin, end))[0]] == [name]


def test_an_erratic_kernel_does_not_excuse_itself():
    def sinh(x):
        noise = torch.rand(x.shape) * 0.01 if x.dtype == torch.float32 else 0
        return (x.exp() - (-x).exp()) / 2 + noise

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("sinh", sinh, "CPU")
        calls = recorded(lambda t: t(300).detach().sinh())
    assert [finding.op for finding in judged(*calls)[0]] == ["sinh"]
