"""Writes a document as a case file."""

from pathlib import Path
from typing import TYPE_CHECKING

from harness import staging
from harness.errors import InputError
from harness.yaml_text import yaml_line

from .flat import Plain

if TYPE_CHECKING:
    from .moves import Witness


def case_text(document: Plain) -> str:
    """One line for each input, node and phase."""
    lines = []
    for key, value in document.items():
        if key in ("model", "phases"):
            lines += [f"{key}:", *(f"  - {yaml_line(entry)}" for entry in value)]
        elif isinstance(value, dict):
            lines += [f"{key}:", *(f"  {yaml_line(name)}: {yaml_line(entry)}" for name, entry in value.items())]
        else:
            lines.append(f"{key}: {yaml_line(value)}")
    return "\n".join(lines) + "\n"


def witness_text(witness: "Witness") -> str:
    """The case, described by its finding."""
    description = f"On {witness.result.adapter}: {witness.finding.message}"
    return case_text({"description": description} | witness.case.origin.document)


def write_file(path: Path, text: str) -> None:
    try:
        staging.write_file(path, text.encode())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
