"""Writes a shrunken case as a file."""

from pathlib import Path
from typing import TYPE_CHECKING

from harness import staging
from harness.errors import InputError
from harness.support.yaml_text import case_text

if TYPE_CHECKING:
    from .moves import Witness


def witness_text(witness: "Witness") -> str:
    """The case, described by its finding."""
    description = f"On {witness.result.adapter}: {witness.finding.message}"
    return case_text({"description": description} | witness.case.origin.document)


def write_file(path: Path, text: str) -> None:
    try:
        staging.write_file(path, text.encode())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
