"""Writes plain data as YAML that `Document` reads back unchanged."""

import math
import re
from collections.abc import Mapping
from typing import Any

import yaml

_BARE = re.compile(r"(?!(true|false|null)$)[a-z_][\w.-]*", re.IGNORECASE)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, value: str) -> yaml.ScalarNode:
        # PyYAML would leave `1e-3` bare, and a case file reads that as a number.
        quote = "'" if "\\" in value and value.isprintable() else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", value, None if _BARE.fullmatch(value) else quote)


_Dumper.add_representer(str, _Dumper.text)


def yaml_line(value: Any) -> str:
    listed = yaml.dump([value], Dumper=_Dumper, default_flow_style=True, sort_keys=False, width=math.inf)
    return listed.strip()[1:-1]


def case_text(document: Mapping[str, Any]) -> str:
    """A case file, with one line for each input, node and phase."""
    lines = []
    for key, value in document.items():
        if key in ("model", "phases"):
            lines += [f"{key}:", *(f"  - {yaml_line(entry)}" for entry in value)]
        elif isinstance(value, dict):
            lines += [f"{key}:", *(f"  {yaml_line(name)}: {yaml_line(entry)}" for name, entry in value.items())]
        else:
            lines.append(f"{key}: {yaml_line(value)}")
    return "\n".join(lines) + "\n"
