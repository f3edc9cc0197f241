from pathlib import Path

from click.testing import CliRunner

from harness.cli import main
from harness.ops import CLIPS, OPS, RULES, SCHEDULES


def ops(*arguments):
    return CliRunner().invoke(main, ["ops", *arguments])


def test_the_page_is_current_and_complete():
    page = (Path(__file__).parents[2] / "docs" / "ops.md").read_text()
    is_current = page == ops().output
    assert is_current, "run: parity ops > docs/ops.md"
    assert page.count("\n### ") == len(OPS) + len(RULES) + len(SCHEDULES) + len(CLIPS)


def test_an_entry_gives_maths_operands_arguments_and_variants():
    entry = " ".join(ops("linear").output.split())
    assert "y = x @ weight.T + bias" in entry
    assert "Inputs: `x`. Parameters: `bias`, `weight`." in entry
    assert "| `out_features` | integer >= 1 | required |" in entry
    assert "| `bias` | boolean | `true` |" in entry
    assert "| `bias_dropped` | the bias is not added |" in entry
    assert "relu" not in entry


def test_buffers_are_told_from_parameters():
    assert "Buffers: `running_mean`, `running_var`." in ops("batch_norm").output


def test_an_unknown_name_is_bad_input():
    result = ops("softmx")
    assert result.exit_code == 2
    assert "did you mean 'softmax'?" in result.output
