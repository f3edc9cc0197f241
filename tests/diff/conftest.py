import importlib.util
import shutil
from pathlib import Path

import pytest

from harness.diff.command import Diff, Options
from support.forking import fork_commands


class Scripts:
    """A folder with the scripts, in which each reference is recorded once."""

    def __init__(self, root):
        self.root, self._saved = root, {}

    def saved(self, words, steps=3):
        if (words, steps) not in self._saved:
            with Diff(f"python {words}", f"python {words}", Options(steps)) as diff:
                recording = diff.record(0, steps)
                self._saved[words, steps] = shutil.copy(recording.path, self.root / f"{len(self._saved)}.parity")
        return str(self._saved[words, steps])

    def diff(self, reference, other, steps=3, live=False, **options):
        reference = f"python {reference}" if live else self.saved(reference, max(steps, 3))
        with Diff(reference, f"python {other}", Options(steps, **options)) as diff:
            return diff.result("diff")

    def line(self, source):
        file, number = source.split(":")
        return (self.root / file).read_text().splitlines()[int(number) - 1]


@pytest.fixture(scope="session")
def script_folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("scripts")
    shutil.copytree(Path(__file__).with_name("scripts"), root, dirs_exist_ok=True)
    return Scripts(root)


@pytest.fixture
def scripts(script_folder, monkeypatch):
    if not importlib.util.find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    monkeypatch.chdir(script_folder.root)
    fork_commands(monkeypatch)
    return script_folder
