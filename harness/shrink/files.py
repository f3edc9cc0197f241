"""Writes a document as a case file."""

import math
import re
from pathlib import Path
from typing import Any

import yaml

from harness.errors import InputError

from .flat import Plain
from .moves import Witness


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, value: str) -> yaml.ScalarNode:
        # PyYAML would leave `1e-3` bare, and a case file reads that as a number.
        style = None if re.fullmatch(r"[A-Za-z_][\w.]*", value) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", value, style)


_Dumper.add_representer(str, _Dumper.text)


def _line(value: Any) -> str:
    listed = yaml.dump([value], Dumper=_Dumper, default_flow_style=True, sort_keys=False, width=math.inf)
    return listed.strip()[1:-1]


def case_text(document: Plain) -> str:
    """One line for each input, node and phase."""
    lines = []
    for key, value in document.items():
        if key in ("model", "phases"):
            lines += [f"{key}:", *(f"  - {_line(entry)}" for entry in value)]
        elif isinstance(value, dict):
            lines += [f"{key}:", *(f"  {_line(name)}: {_line(entry)}" for name, entry in value.items())]
        else:
            lines.append(f"{key}: {_line(value)}")
    return "\n".join(lines) + "\n"


def witness_text(witness: Witness) -> str:
    """The case, described by its finding."""
    description = f"On {witness.result.adapter}: {witness.finding.message}"
    return case_text({"description": description} | witness.case.origin.document)


def write_file(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
