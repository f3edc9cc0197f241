import pytest

from harness.errors import InputError
from harness.known.record import KnownDifferences
from harness.verdict import judge
from support.cases import adapter_running, case_from, node

CASE = """
inputs: {x: {shape: [6, 4], requires_grad: true}}
model: [{op: layer_norm, name: norm}, {op: gelu, name: act}]
"""
ENTRY = {
    "id": "mine",
    "adapters": "dy*",
    "versions": "'>=0'",
    "op": "gelu",
    "variant": "'argument:approximate'",
    "reason": "It uses tanh.",
}


def tanh_gelu(document):
    node(document, "act").update(approximate="tanh")


def classified(tmp_path, adapter, **changes):
    entry = ", ".join(f"{key}: {value}" for key, value in (ENTRY | changes).items() if value)
    (tmp_path / "known.yaml").write_text(f"differences:\n  - {{{entry}}}\n")
    case = case_from(CASE)
    return KnownDifferences.load([tmp_path / "known.yaml"]).classify(judge(case, adapter), case, adapter)


def test_a_recorded_difference_is_known(tmp_path):
    result = classified(tmp_path, adapter_running(tanh_gelu), link="'https://example.org/1'")
    assert (result.status, result.reason) == ("known", "It uses tanh.")
    assert result.findings[0].known.link == "https://example.org/1"


@pytest.mark.parametrize(
    "changes",
    [
        {"adapters": "static"},
        {"versions": "'>=99'"},
        {"devices": "[cuda]"},
        {"modes": "[static]"},
        {"op": "silu"},
        {"variant": "zero"},
        {"phase": "backward"},
        {"when": "{without_gradient: [x]}"},
        {"when": "{arguments: {approximate: {not: none}}}"},
        {"when": "{features: [loader]}"},
        {"when": "{dtype: float64}"},
        {"when": "{min_axes: 3}"},
    ],
    ids=str,
)
def test_an_entry_holds_only_under_its_conditions(tmp_path, changes):
    assert classified(tmp_path, adapter_running(tanh_gelu), **changes).status == "fail"


def test_a_known_difference_hides_no_other(tmp_path):
    def edit(document):
        tanh_gelu(document)
        node(document, "norm").update(eps=0.01)

    result = classified(tmp_path, adapter_running(edit))
    assert result.status == "fail"
    assert [(finding.node, bool(finding.known)) for finding in result.findings] == [("norm", False), ("act", True)]


def test_a_known_difference_hides_no_fault_on_top_of_it(tmp_path):
    def spoil(step, record):
        trace = record.places[0]
        if "norm" in trace.gradients:
            trace.values["act"] = trace.values["act"] * trace.values["act"].dtype.type(1.001)

    assert classified(tmp_path, adapter_running(tanh_gelu, spoil)).status == "fail"


@pytest.mark.parametrize(("message", "status"), [("no kernel", "known"), ("another", "error")])
def test_a_recorded_error_must_have_the_recorded_message(tmp_path, message, status):
    def spoil(step, record):
        raise RuntimeError("no kernel for this")

    result = classified(
        tmp_path, adapter_running(spoil=spoil), op="[gelu, layer_norm]", variant=None, status="error", message=message
    )
    assert result.status == status


@pytest.mark.parametrize(
    ("message", "status", "is_given_up"),
    [
        (r"(\S+\s*)+ not implemented", "error", False),
        (r"(a|aa|\w)+\d$", "error", True),
        (r"(?<=kernel )for (a)\1", "known", False),
    ],
)
def test_the_search_for_a_message_ends_whatever_the_pattern(tmp_path, message, status, is_given_up):
    def spoil(step, record):
        raise RuntimeError(f"no kernel for {'a' * 100}")

    changes = {"op": "[gelu, layer_norm]", "variant": None, "status": "error", "message": f"'{message}'"}
    result = classified(tmp_path, adapter_running(spoil=spoil), **changes)
    assert result.status == status
    assert any("`message` of mine takes too long" in note for note in result.notes) == is_given_up


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"variant": None}, "either `variant`"),
        ({"variant": "factor"}, "needs `cause`"),
        ({"variant": "undefined"}, "fits any value"),
        ({"versions": "3.3.1"}, "3.3.1"),
        ({"reason": None}, "needs 'reason'"),
        ({"link": "'javascript:alert(1)'"}, "link"),
        ({"opp": "gelu"}, "did you mean 'op'"),
    ],
)
def test_a_bad_entry_is_refused_with_its_line(tmp_path, changes, said):
    with pytest.raises(InputError, match=r"known\.yaml:2: ") as caught:
        classified(tmp_path, adapter_running(), **changes)
    assert said in str(caught.value)
