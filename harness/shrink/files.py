"""Writes a shrunken case as a file."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from harness.errors import InputError
from harness.support import staging
from harness.support.yaml_text import case_text

if TYPE_CHECKING:
    from .moves import Witness


def witness_text(witness: "Witness") -> str:
    """The case, described by its finding."""
    description = f"On {witness.result.adapter}: {witness.finding.message}"
    return case_text({"description": description} | witness.case.origin.document)


def numbered(path: Path) -> Iterator[Path]:
    """`a.yaml`, `a_2.yaml`, `a_3.yaml` and so on."""
    yield path
    yield from (path.with_stem(f"{path.stem}_{number}") for number in itertools.count(2))


def is_free(path: Path, text: str | None = None) -> bool:
    """Whether nothing is lost by writing there: there is no file, or it has this very text."""
    try:
        return not os.path.lexists(path) or (text is not None and path.is_file() and path.read_bytes() == text.encode())
    except OSError:
        return False


def write_file(path: Path, text: str) -> None:
    try:
        staging.write_file(path, text.encode())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
