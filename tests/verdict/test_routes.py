"""Any choice among tied elements is right, and any other choice is a fault, whether it is in sight or not."""

import numpy as np
import pytest

from harness.adapter.job import Job
from harness.ops import OPS
from harness.verdict import judge
from support.cases import adapter_running, case_from, node

ROW = np.array([[1.0, 3.0, 3.0, 2.0, np.nan, 2.0]])


@pytest.mark.parametrize(
    ("name", "arguments", "got", "is_valid"),
    [
        ("topk", {"k": 4, "output": "indices"}, [[4, 2, 1, 5]], True),
        ("topk", {"k": 4, "output": "indices"}, [[4, 1, 2, 0]], False),
        ("topk", {"k": 3, "output": "indices"}, [[4, 2, 2]], False),
        ("topk", {"k": 4, "output": "indices"}, [[4, 1, 2, -1]], False),
        ("topk", {"k": 4, "output": "indices"}, [[4, 1, 2, 6]], False),
        ("argsort", {}, [[0, 5, 3, 2, 1, 4]], True),
        ("argsort", {}, [[0, 5, 2, 3, 1, 4]], False),
        ("argsort", {"stable": True}, [[0, 5, 3, 2, 1, 4]], False),
        ("argmax", {"dim": 1}, [1], False),
    ],
)
def test_indices_may_name_any_equal_element_once(name, arguments, got, is_valid):
    assert np.array_equal(OPS[name](**arguments).nearest_output(np.array(got), ROW), got) == is_valid


@pytest.mark.parametrize(
    ("got", "is_valid"),
    [([0, 7, 5, 0, 0, 1], True), ([0, 5, 5, 1, 0, 0], False), ([0, 5, 7, 1, 0, 1], False), ([1, 5, 7, 0, 0, 0], False)],
)
def test_equal_elements_may_swap_their_gradients(got, is_valid):
    got, x = np.array([got], float), np.nan_to_num(ROW, nan=0)
    assert np.array_equal(OPS["topk"](k=3).nearest_subgradient("x", got, np.array([[5.0, 7, 1]]), x), got) == is_valid


def routed(scores, choice="{op: topk, name: chosen, k: 1, output: indices}"):
    return case_from(f"""
    inputs:
      scores: {{values: {scores}, requires_grad: true}}
      table: {{shape: [{len(scores)}, 3], requires_grad: true}}
    model:
      - {{op: tanh, inputs: [scores]}}
      - {choice}
      - {{op: gather, name: picked, inputs: [table, chosen], dim: 1}}
      - {{op: square, name: loss}}
    """)


def leaning(monkeypatch, kind, by, spoil=None, when=lambda job: True):
    """An adapter whose op `kind` ranks x + `by` in float32. The referee's arrays are never float32."""
    method, jobs = ("chosen" if kind == "topk" else "forward"), []
    real = getattr(OPS[kind], method)

    def ranking(self, *arguments):
        *others, x = arguments
        return real(self, *others, x + np.array(by) if x.dtype == np.float32 and when(jobs[-1]) else x)

    monkeypatch.setattr(OPS[kind], method, ranking)
    return adapter_running(spoil=spoil, when=lambda job: jobs.append(job) or when(job))


def hide_routes(monkeypatch):
    monkeypatch.setattr(Job, "outputs", lambda job, objective: (job.stage.objectives[objective].loss,))


def is_plain(job):
    return not job.recorded


def exempt(result):
    return {reason for count in result.counts.values() for reason in count.not_judged}


@pytest.mark.parametrize("kind", ["topk", "argmax"])
@pytest.mark.parametrize("run", ["recorded", "plain", "hidden"])
@pytest.mark.parametrize("second", [0.5, 0.49999997, 0.499], ids=["tie", "near_tie", "no_tie"])
def test_another_choice_is_right_only_at_a_tie(kind, run, second, monkeypatch):
    choice = {"topk": "k: 1, output: indices", "argmax": "dim: 1, keepdim: true"}[kind]
    case = routed([[0.5, second, 0.1], [0.2, 0.1, 0.9]], f"{{op: {kind}, name: chosen, {choice}}}")
    if run == "hidden":
        hide_routes(monkeypatch)
    result = judge(
        case, leaning(monkeypatch, kind, [0, 0.01, 0], when=is_plain if run != "recorded" else lambda _: True)
    )
    # Where the ranked values are in sight, a near tie is none.
    if second == 0.5 or (second > 0.4999 and run != "recorded"):
        assert (result.status, exempt(result)) == ("pass", {"hidden_choice" if run == "hidden" else "tie"})
    else:
        assert result.status == "fail"
        assert run == "hidden" or result.findings[0].node == "chosen", result.findings[0].message


@pytest.mark.parametrize("rows", [1, 12])
@pytest.mark.parametrize("is_hidden", [False, True])
@pytest.mark.parametrize("factor", [1, 1.001, 3])
def test_a_fault_is_seen_beside_routes_that_go_either_way(rows, is_hidden, factor, monkeypatch):
    def spoil(step, record):
        record.places[0].gradients["table"] = record.places[0].gradients["table"] * np.float32(factor)

    if is_hidden:
        hide_routes(monkeypatch)
    scores = [[0.5, 0.5, 0.1]] * rows + [[0.2, 0.1, 0.9]]
    lean = [[0, 0.01 * (row % 3 == 0), 0] for row in range(rows + 1)]
    result = judge(routed(scores), leaning(monkeypatch, "topk", lean, spoil, is_plain))
    assert [each.tensor for each in result.findings] == ["table.grad"] * (factor != 1)


@pytest.mark.parametrize("has_indices", [False, True])
@pytest.mark.parametrize("second", [0.49999997, 0.499], ids=["near_tie", "no_tie"])
def test_the_gradient_of_the_values_follows_the_choice(has_indices, second, monkeypatch):
    case = case_from(f"""
    inputs: {{scores: {{values: {[[0.5, second, 0.1]] * 6}, requires_grad: true}}}}
    model:
      - {{op: tanh, name: ranked}}
      - {{op: topk, k: 1, output: {"indices" if has_indices else "values"}}}
      - {{op: topk, inputs: [ranked], k: 1}}
      - square
    """)
    lean = [[0, 0.01 * (row % 2), 0] for row in range(6)]
    result = judge(case, leaning(monkeypatch, "topk", lean, when=is_plain))
    if second > 0.4999:
        assert (result.status, exempt(result)) == ("pass", {"tie" if has_indices else "hidden_choice"})
    else:
        assert result.status == "fail"


WRITES = """
inputs:
  x: {values: [1.0, 2.0, 3.0], requires_grad: true}
  src: {values: [4.0, 5.0, 6.0], requires_grad: true}
  index: {values: [2, 0, 2], dtype: int64}
model:
  - {op: sin, name: terms, inputs: [src]}
  - {op: scatter, name: written, inputs: [x, index, terms], dim: 0}
  - square
"""


@pytest.mark.parametrize("when", [lambda job: True, is_plain], ids=["recorded", "plain"])
@pytest.mark.parametrize("way", range(3))
def test_any_of_several_writes_may_win(way, when, monkeypatch):
    other = type(OPS["scatter"](dim=0).other_ways()[way])

    class Otherwise(type(adapter_running())):
        def start(self, job):
            with monkeypatch.context() as patch:
                patch.setitem(OPS, "scatter", other if when(job) else OPS["scatter"])
                return adapter_running(lambda document: None).start(job)

    result = judge(case_from(WRITES), Otherwise())
    assert result.status == "pass"
    assert exempt(result) & {"tie", "hidden_choice"}


@pytest.mark.parametrize("when", [lambda job: True, is_plain], ids=["recorded", "plain"])
def test_writes_to_one_place_may_not_add_up(when):
    def add(document):
        node(document, "written")["op"] = "scatter_add"

    assert judge(case_from(WRITES), adapter_running(add, when=when)).status == "fail"
