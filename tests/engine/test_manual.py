import re
import subprocess
import sys
from pathlib import Path


def test_the_examples_in_the_manual_run(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "engine.md").read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert examples
    (tmp_path / "examples.py").write_text("\n".join(examples), encoding="utf-8")
    subprocess.run([sys.executable, "examples.py"], cwd=tmp_path, check=True)
