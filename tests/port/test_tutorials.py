"""Run the code of the tutorials, and compare what it prints and writes with what the page shows."""

import re
import shlex
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytest.importorskip("paddle")

from click.testing import CliRunner

from harness.cli import main

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["porting.md", "importing.md"])
def test_tutorial(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    blocks = re.findall(r"```(\w+)\n(?:# (\S+)\n)?(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)
    assert len(blocks) >= 3
    names = {}
    for language, file, text in blocks:
        if language == "python" and file:
            Path(file).write_text(text)
        elif language == "python":
            exec(text, names)
        elif language == "sh":
            for line in text.splitlines():
                outcome = CliRunner().invoke(main, shlex.split(line)[1:])
                assert outcome.exit_code == 0, outcome.output
        else:
            assert (Path(file).read_text() if file else capsys.readouterr().out) == text
