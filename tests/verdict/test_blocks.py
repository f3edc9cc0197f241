"""The short cut for large tensors passes only what the whole measure passes without a remark, with the same ratio."""

import numpy as np
import pytest

from harness.adapter.registry import load_adapter
from harness.ops.dtypes import BFLOAT16, FLOAT32
from harness.referee.blocks import clear_pass
from harness.referee.bounded import Arithmetic
from harness.referee.checks import Check
from harness.referee.replay import Replay
from harness.verdict import judge
from support.cases import adapter_running, case_from

XP = Arithmetic(FLOAT32)
VALUE = np.random.default_rng(0).uniform(1, 2, (401, 401))
BOUND = np.full(VALUE.shape, 1e-6)


def check_of(got, value=VALUE, bound=BOUND, storage=FLOAT32):
    stored = storage.rounded(got).astype(np.float32)
    return Check("forward", "y", "y", "linear", "y", stored, lambda _: XP.make(value, bound), storage=storage)


def with_last(array, number):
    changed = array.copy()
    changed[-1, -1] = number
    return changed


@pytest.mark.parametrize("storage", [FLOAT32, BFLOAT16])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("got", [VALUE + 1e-6, with_last(VALUE, VALUE[-1, -1] + 3e-6)], ids=["all", "one"])
def test_the_ratio_is_that_of_the_whole(got, order, storage):
    check = check_of(np.asarray(got, order=order), storage=storage)
    assert clear_pass(check).ratio == pytest.approx(check.against(XP.make(VALUE, BOUND)).ratio, rel=1e-12)


UNCLEAR = {
    "one wrong element": check_of(with_last(VALUE, VALUE[-1, -1] + 5e-6)),
    "a bias within each allowance": check_of(VALUE + 3e-6),
    "a NaN": check_of(with_last(VALUE, np.nan)),
    "a NaN that is due": check_of(with_last(VALUE, np.nan), with_last(VALUE, np.nan)),
    "an allowance past the values": check_of(VALUE, bound=with_last(BOUND, 1)),
    "no bound": check_of(VALUE, bound=with_last(BOUND, np.inf)),
    "a doubt about all": check_of(VALUE + 2e-5, bound=BOUND * 100),
    "a doubt about one": check_of(with_last(VALUE, VALUE[-1, -1] + 1e-4), bound=BOUND * 100),
    "another shape": check_of(VALUE[None]),
}


@pytest.mark.parametrize("name", UNCLEAR)
def test_anything_else_is_left_to_the_whole_measure(name):
    assert clear_pass(UNCLEAR[name]) is None


SELECTING = """
inputs: {x: {shape: [16, 4, 64, 128], requires_grad: true}}
model: [{op: relu, name: act}, {op: max_pool2d, name: pool, kernel_size: 2}]
"""


def test_large_selections_pass_without_float64(monkeypatch):
    replayed = []
    forward = Replay._forward
    monkeypatch.setattr(Replay, "_forward", lambda self, node: replayed.append(node.name) or forward(self, node))
    result = judge(case_from(SELECTING), load_adapter("dygraph"))
    assert (result.status, result.counts["forward"].not_judged) == ("pass", {})
    assert result.counts["backward"].judged > 2 * 16 * 4 * 64 * 128
    assert "act" not in replayed


@pytest.mark.parametrize(
    ("kind", "path", "place"),
    [("values", "pool", ("pool", "forward")), ("gradients", "x", ("act", "backward"))],
)
def test_one_wrong_element_of_a_large_selection_is_found(kind, path, place):
    def spoil(step, record):
        if path in (arrays := getattr(record.places[0], kind)):
            arrays[path] = arrays[path].copy()
            arrays[path].flat[arrays[path].argmax()] *= 1.0001

    first = judge(case_from(SELECTING), adapter_running(spoil=spoil)).findings[0]
    assert (first.node, first.phase) == place
