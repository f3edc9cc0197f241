"""Reads a YAML file into plain data within stated limits, and words its problems with file and line."""

import copy
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from harness.errors import InputError, unknown_name

from .text import printable

MAX_BYTES = 1 << 20
MAX_DEPTH = 40
MAX_VALUES = 100_000

Location: TypeAlias = tuple[str | int, ...]
"""The keys and positions that lead to a value."""

# Scalars follow YAML 1.2, in which 1e-3 is a number and a name such as `on` is not a truth value.
_INTEGER = re.compile(r"[-+]?[0-9]+(_[0-9]+)*")
_IN_A_BASE = re.compile(r"[-+]?(0x[0-9a-fA-F]{1,200}|0o[0-7]{1,200})")
_FLOAT = re.compile(r"[-+]?([0-9]+(_[0-9]+)*\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_SPECIAL_FLOAT = re.compile(r"[-+]?\.(inf|nan)", re.IGNORECASE)
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_LONGEST_NUMBER = 400
# Inside braces, a comma ends the value: `(3, 3)` would be "(3" and a key "3)".
_TUPLE = re.compile(r"\([\w.+-]+|\([\d.e+-]+,[\d.e+, -]*\)")
_KEY_SLIPS = {":": "put a space after the colon", "=": "write `key: value`"}
_STRAYS = {
    "\t": "indent with spaces, not tabs",
    "\xa0": "replace the no-break space (U+00A0) with a plain one",
    "```": "remove the Markdown fence",
}


class DocumentError(Exception):
    """A problem with the value at `location`."""

    def __init__(self, location: Location, problem: str) -> None:
        super().__init__(problem)
        self.location = location


@dataclass
class _Open:
    """A list or mapping that is being read."""

    container: Any
    anchor: str | None
    values_before: int
    line: int
    key: str | None = None
    key_line: int = 0
    depth: int = 1
    merges: list[Any] = field(default_factory=list)


class Document:
    def __init__(self, text: str, label: str) -> None:
        self.text = text
        self.label = label
        self._lines: dict[int, dict[str | int, int]] = {}
        # Anchored values with their sizes and depths. Holding them also keeps the ids in `_lines` unique.
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._values = 0
        self._documents: list[Any] = []
        self._open = [_Open(self._documents, None, 0, 1)]
        try:
            for event in yaml.parse(text, Loader=yaml.CSafeLoader):
                self._take(event)
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark
            began = error.context_mark and f" ({error.context} from line {error.context_mark.line + 1})"
            line = mark.line + 1 if mark else 1
            raise self._refusal(line, f"not valid YAML: {error.problem}{began or ''}{_stray(text, line)}") from None
        except yaml.reader.ReaderError as error:
            line = text.encode().count(b"\n", 0, error.position) + 1
            raise self._refusal(line, f"not valid YAML: {str(error).splitlines()[0]}") from None
        documents = [document for document in self._documents if document is not None]
        if not documents:
            raise self._refusal(1, "the file is empty")
        self.data = documents[0]

    @classmethod
    def read(cls, path: Path) -> "Document":
        try:
            if (size := path.stat().st_size) > MAX_BYTES:
                raise InputError(f"{path}:1: the file has {size:,} bytes; the limit is {MAX_BYTES:,}")
            return cls(path.read_text(encoding="utf-8-sig"), str(path))
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise InputError(f"{path}:{line}: the file is not UTF-8 text; save it as UTF-8") from None
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror}") from None

    @contextmanager
    def locating(self, context: str = "") -> Iterator[None]:
        """Turn a `DocumentError` into an `InputError` that names the file and the line."""
        try:
            yield
        except DocumentError as error:
            raise self.located(error, context) from None

    def located(self, error: DocumentError, context: str = "") -> InputError:
        return self._refusal(self._line_of(error.location), f"{context}{error}")

    def _refusal(self, line: int, problem: str) -> InputError:
        return InputError(printable(f"{self.label}:{line}: {problem}"))

    def _line_of(self, location: Location) -> int:
        line, value = 1, self.data
        for part in location:
            if part in (lines := self._lines.get(id(value), {})):
                line, value = lines[part], value[part]
        return line

    def _take(self, event: Any) -> None:
        line, parent = event.start_mark.line + 1, self._open[-1]
        awaits_key = isinstance(parent.container, dict) and parent.key is None
        if isinstance(event, yaml.CollectionEndEvent):
            self._close()
        elif not isinstance(event, yaml.NodeEvent):
            return
        elif tag := getattr(event, "tag", None):
            raise self._refusal(line, f"YAML tags such as {tag} are not supported")
        elif awaits_key:
            if not isinstance(event, yaml.ScalarEvent):
                raise self._refusal(line, "a key must be a plain name")
            if event.value in parent.container:
                first = self._lines[id(parent.container)][event.value]
                raise self._refusal(line, f"the key {event.value!r} is repeated (first on line {first})")
            parent.key, parent.key_line = event.value, line
        elif isinstance(event, yaml.ScalarEvent):
            if not event.style and _TUPLE.fullmatch(event.value):
                raise self._refusal(line, "write a list in square brackets, as in [3, 3], not in round ones")
            self._add(event.value if event.style else _scalar(event.value), event.anchor, line, 1, 0)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._refusal(line, unknown_name("anchor", event.anchor, self._anchors))
            value, size, depth = self._anchors[event.anchor]
            self._add(value, None, line, size, depth)
        else:
            container: Any = {} if isinstance(event, yaml.MappingStartEvent) else []
            self._lines[id(container)] = {}
            self._open.append(_Open(container, event.anchor, self._values, line))
            self._check_depth(line, 0)

    def _close(self) -> None:
        closed = self._open.pop()
        for merged in closed.merges:
            if not isinstance(merged, dict):
                raise self._refusal(closed.line, "<< takes a mapping, or a list of them")
            for key in merged:
                if key not in closed.container:
                    closed.container[key] = merged[key]
                    self._lines[id(closed.container)][key] = self._lines[id(merged)][key]
        size, self._values = self._values - closed.values_before + 1, closed.values_before
        self._add(closed.container, closed.anchor, closed.line, size, closed.depth)

    def _check_depth(self, line: int, below: int) -> None:
        if len(self._open) - 1 + below > MAX_DEPTH:
            raise self._refusal(line, f"the nesting is deeper than the limit of {MAX_DEPTH} levels")

    def _add(self, value: Any, anchor: str | None, line: int, size: int, depth: int) -> None:
        self._values += size
        if self._values > MAX_VALUES:
            raise self._refusal(line, f"the file holds more than the limit of {MAX_VALUES:,} values, aliases expanded")
        self._check_depth(line, depth)
        if anchor is not None:
            self._anchors[anchor] = value, size, depth
        parent = self._open[-1]
        parent.depth = max(parent.depth, depth + 1)
        if parent.container is self._documents:
            if value is not None and any(document is not None for document in self._documents):
                raise self._refusal(line, "a second YAML document starts here; a file holds one")
            self._documents.append(value)
        elif parent.key is None:
            self._lines[id(parent.container)][len(parent.container)] = line
            parent.container.append(value)
        elif parent.key == "<<":
            parent.merges += value if isinstance(value, list) else [value]
        else:
            self._lines[id(parent.container)][parent.key] = parent.key_line
            parent.container[parent.key] = value
        parent.key = None


def _stray(text: str, line: int) -> str:
    """Names what is hard to see, where a line that does not parse, or the one before it, has it."""
    nearby = "\n".join(text.split("\n")[max(line - 2, 0) : line])
    return next((f"; {hint}" for stray, hint in _STRAYS.items() if stray in nearby), "")


def _scalar(text: str) -> Any:
    if len(text) > _LONGEST_NUMBER:
        return text
    if _INTEGER.fullmatch(text):
        # Past 64 bits nothing can count it, so it can only be meant as a float.
        return int(text) if abs(int(text)) < 1 << 63 else float(text)
    if _IN_A_BASE.fullmatch(text):
        return _scalar(str(int(text, 0)))
    if _FLOAT.fullmatch(text):
        return float(text)
    if _SPECIAL_FLOAT.fullmatch(text):
        return float(text.replace(".", ""))
    return _WORDS.get(text.lower(), text)


_Model = TypeVar("_Model", bound=BaseModel)


def validate(
    model: type[_Model], data: Any, location: Location = (), subject: str = "", also_valid: Sequence[str] = ()
) -> _Model:
    """Check data against a model. `subject` names what the keys are arguments of."""
    try:
        return model.model_validate(data)
    except ValidationError as failure:
        errors = failure.errors()
    # A number in quotes is a number where nothing else would do.
    quoted = {_keys_in(data, error["loc"]) for error in errors if error["type"] in ("int_type", "float_type")}
    if (unquoted := _unquoted(data, quoted)) != data:
        return validate(model, unquoted, location, subject, also_valid)
    # A misspelt key is the cause of the missing one, and of a union's errors the deepest says most.
    error = max(errors, key=lambda error: (error["type"] == "extra_forbidden", len(error["loc"])))
    path = _keys_in(data, error["loc"])
    where = ".".join(map(str, [subject, *path] if subject else path))
    if error["type"] == "extra_forbidden":
        kind = f"argument of {subject}" if subject else "key"
        problem = unknown_name(kind, path[-1], [*_keys_of(model, path[:-1]), *also_valid])
        if slip := next((hint for mark, hint in _KEY_SLIPS.items() if mark in str(path[-1])), None):
            problem = f"unknown {kind} {path[-1]!r}; {slip}"
    elif error["type"] == "missing":
        problem = f"{where or 'the file'} needs {error['loc'][-1]!r}"
    else:
        said = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
        if error["type"] in ("model_type", "dict_type"):
            said = "should be a mapping of keys to values"
        given = "" if error["type"] == "value_error" else f", but is {repr(error['input'])[:60]}"
        problem = f"{where or 'the file'}: {said}{given}"
    raise DocumentError((*location, *path), problem)


def _unquoted(data: Any, places: Iterable[Location]) -> Any:
    holder = [copy.deepcopy(data)]
    for *path, last in ((0, *place) for place in places):
        parent: Any = holder
        for part in path:
            parent = parent[part]
        if isinstance(parent[last], str) and type(number := _scalar(parent[last].strip())) in (int, float):
            parent[last] = number
    return holder[0]


def _keys_in(data: Any, loc: Location) -> Location:
    """A pydantic location without the names of union members."""
    path: list[str | int] = []
    for part in loc:
        in_list = isinstance(data, list) and isinstance(part, int) and part < len(data)
        if in_list or (isinstance(data, dict) and part in data):
            path.append(part)
            data = data[part]
    return tuple(path)


def _keys_of(model: type[BaseModel], path: Location) -> list[str]:
    """The valid keys of the mapping at `path`."""
    fields = {info.alias or name: info for name, info in model.model_fields.items()}
    for position, part in enumerate(path):
        pending = [fields[part].annotation] if part in fields else []
        while pending:
            annotation = pending.pop()
            if isinstance(annotation, type) and issubclass(annotation, BaseModel):
                return _keys_of(annotation, path[position + 1 :])
            pending += get_args(annotation)
    return list(fields)
