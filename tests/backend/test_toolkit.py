"""Our adapters use only the names that a third party is given, and the manual shows where those are."""

import ast
import importlib
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

import harness.adapter
from harness.fuzz.conformance import generated_cases
from harness.verdict import judge
from support.cases import case_from

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/backends.md").read_text().partition("## The toolkit")[2]
SUBMODULES = [each.name for each in pkgutil.iter_modules(harness.adapter.__path__, "harness.adapter.")]
TOOLKIT = ["harness.adapter", *(name for name in SUBMODULES if hasattr(importlib.import_module(name), "__all__"))]
PUBLIC = {name: importlib.import_module(name).__all__ for name in (*TOOLKIT, "harness.engine", "harness.engine.data")}


def used_names(source):
    """The dotted names of the harness that a source imports, or reads from a module that it imports."""
    nodes, bound = list(ast.walk(ast.parse(source))), {}
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            bound |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
    yield from bound.values()
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and bound.get(node.value.id) in PUBLIC:
            yield f"{bound[node.value.id]}.{node.attr}"


def internals(source):
    public = {*PUBLIC, *(f"{module}.{name}" for module, names in PUBLIC.items() for name in names)}
    used = {name for name in used_names(source) if name.startswith("harness.")}
    return sorted(name for name in used - public if not name.startswith("harness.errors."))


@pytest.mark.parametrize("folder", ["adapters", "examples/backend/tiny_backend"])
def test_adapters_use_only_public_names(folder):
    found = {file: internals(file.read_text()) for file in (ROOT / folder).rglob("*.py")}
    assert found
    assert {file: names for file, names in found.items() if names} == {}


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("from harness.adapter.source import Dialect, spell_layers", "harness.adapter.source.spell_layers"),
        ("from harness.adapter import driver", "harness.adapter.driver"),
        ("from harness.adapter import tf32; tf32.os", "harness.adapter.tf32.os"),
        ("def f():\n    import harness.ops", "harness.ops"),
    ],
)
def test_an_internal_name_is_noticed(source, name):
    assert internals(source) == [name]


def test_the_manual_lists_the_public_modules():
    assert sorted(re.findall(r"^\| `(harness[\w.]+)` \|", MANUAL, re.MULTILINE)) == sorted(TOOLKIT)


def test_the_toolkit_loads_no_framework_and_no_command():
    program = "; ".join([*(f"from {name} import *" for name in TOOLKIT), "import sys; print(*sys.modules)"])
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert {"torch", "paddle", "harness.engine", "harness.port", "harness.verdict"}.isdisjoint(loaded)


def example_adapter(right="", wrong=""):
    pytest.importorskip("torch")
    (source,) = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    assert right in source
    assert internals(source) == []
    exec(source.replace(right, wrong), names := {})
    adapter = names["Small"]()
    adapter.name = "small"
    return adapter


def test_the_example_conforms():
    adapter = example_adapter()
    assert [judge(case, adapter).status for case in generated_cases(adapter, 0, 4)] == ["pass"] * 8


def test_a_fault_in_the_example_is_placed():
    case = case_from("""
inputs: {x: {shape: [4, 3], requires_grad: true}}
model:
  - {op: linear, name: fc, out_features: 2}
  - {op: identity, name: copy}
""")
    (finding,) = judge(case, example_adapter("torch.clone", "1.001 * torch.clone")).findings[:1]
    assert (finding.node, finding.phase) == ("copy", "forward")
