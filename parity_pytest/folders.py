"""Which folders hold cases. `cases` is a common name, so it counts only if a file there is plainly one of ours."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

SUFFIXES = (".yaml", ".yml")
_KEYS = {key: re.compile(rf"\b{key}['\"]?\s*:") for key in ("inputs", "model", "op", "shape")}


def yaml_files(folder: Path) -> Iterator[Path]:
    seen = set()
    for parent, inner, names in os.walk(folder, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            inner.clear()
        else:
            seen.add(real)
            yield from (Path(parent, name) for name in names if name.lower().endswith(SUFFIXES))


def holds_a_case(folder: Path) -> bool:
    return any(map(_looks_like_a_case, yaml_files(folder)))


def _looks_like_a_case(file: Path) -> bool:
    """A typo must not hide a case, so any one key may be wrong, or the YAML itself."""
    try:
        text = file.read_text(encoding="utf-8", errors="replace") if file.is_file() else ""
    except OSError:
        return False
    keys = {key for key, pattern in _KEYS.items() if pattern.search(text)}
    if len(keys) < len(_KEYS) - 1:
        return False

    import yaml

    try:
        document = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        return True
    if not isinstance(document, dict):
        return False
    model, inputs = document.get("model"), document.get("inputs")
    if _has(model, "op"):
        return True
    has_layers = isinstance(model, list) or any(_has(each, "op") for each in [[model], *document.values()])
    return has_layers and isinstance(inputs, dict) and _has(list(inputs.values()), "shape")


def _has(items: object, key: str) -> bool:
    return isinstance(items, list) and any(isinstance(item, dict) and key in item for item in items)
