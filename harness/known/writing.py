"""Writes entries into a record of known differences, and leaves every character that is there."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from harness.errors import InputError
from harness.support.documents import Document
from harness.support.staging import locked, write_file
from harness.support.yaml_text import yaml_line

from .difference import Difference
from .record import FORMAT, differences_in

_HEAD = f"format: {FORMAT}\ndifferences:"


def record_text(entries: Sequence[Difference]) -> str:
    return f"{_HEAD}\n{_block(entries, 2)}" if entries else f"{_HEAD} []\n"


def append(path: Path, entries: Sequence[Difference]) -> list[Difference]:
    """Add the entries that the file does not have yet, and give them. The file is changed whole or not at all."""
    try:
        with locked(path.resolve().parent.resolve(strict=True)):
            return _append(path, entries)
    except UnicodeDecodeError:
        raise InputError(f"{path}: the file is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot add to {path}: {error.strerror}") from None


def _append(path: Path, entries: Sequence[Difference]) -> list[Difference]:
    text = path.read_bytes().decode() if path.exists() else ""
    has_data = any(line.strip()[:1] not in ("", "#") for line in text.removeprefix("\ufeff").splitlines())
    present = differences_in(Document.read(path)) if has_data else []
    added = [entry for entry in entries if not any(_is_same(entry, other) for other in present)]
    if added:
        newline = "\r\n" if "\r\n" in text else "\n"
        text += newline if text and not text.endswith("\n") else ""
        start, end, addition = _insertion(text, added) if has_data else (len(text), len(text), record_text(added))
        text = text[:start] + addition.replace("\n", newline) + text[end:]
        _require_exactly([*present, *added], text, path)
        write_file(path, text.encode())
    return added


def _is_same(first: Difference, second: Difference) -> bool:
    wording = {"id", "reason", "link"}
    return first.id == second.id or first.model_dump(exclude=wording) == second.model_dump(exclude=wording)


def _keys(entry: Difference) -> dict[str, Any]:
    return entry.model_dump(exclude_defaults=True)


def _block(entries: Sequence[Difference], indent: int) -> str:
    lines = [
        f"{' ' * indent}{' ' if position else '-'} {key}: {yaml_line(value)}\n"
        for entry in entries
        for position, (key, value) in enumerate(_keys(entry).items())
    ]
    return "".join(lines)


def _insertion(text: str, entries: Sequence[Difference]) -> tuple[int, int, str]:
    """The span of the text to replace, and what with."""
    root: Any = yaml.compose(text, Loader=yaml.SafeLoader)
    listed = next((value for key, value in root.value if key.value == "differences"), root)
    start, end = listed.start_mark, listed.end_mark
    if not listed.flow_style:
        # A list in block style ends where the next key, or the file, begins.
        return end.index - end.column, end.index - end.column, _block(entries, start.column)
    if not root.flow_style and text[start.index : end.index] == "[]":
        line_end = text.index("\n", end.index) + 1
        remark = text[end.index : line_end].rstrip("\r\n")
        return (
            len(text[: start.index].rstrip(" ")),
            line_end,
            f"{remark}\n{_block(entries, root.start_mark.column + 2)}",
        )
    return start.index + 1, start.index + 1, "".join(f"\n  {yaml_line(_keys(entry))}," for entry in entries)


def _require_exactly(entries: Sequence[Difference], text: str, path: Path) -> None:
    try:
        found = differences_in(Document(text.removeprefix("\ufeff"), str(path)))
    except InputError:
        found = []
    if sorted(map(Difference.model_dump_json, found)) != sorted(map(Difference.model_dump_json, entries)):
        raise InputError(f"{path}: entries cannot be added to this layout; leave out --append, and paste them in")
