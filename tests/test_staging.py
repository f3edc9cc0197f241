import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.support.staging import locked, staged, write_file, write_files

OLD = {"a": b"old a", "c": b"old c", "mine": b"mine"}
NEW = {"a": b"new", "b": b"new", "c": b"new"}


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def folder(tmp_path):
    write_files(tmp_path / "out", OLD)
    return tmp_path / "out"


def interrupt_rename(monkeypatch, number, action):
    replace, calls = Path.replace, iter(range(99))

    def replacing(source, target):
        if next(calls) == number:
            action()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replacing)


def test_files_are_replaced_and_removed_and_nothing_else_is_left(folder):
    with staged(folder) as stage:
        stage.path("b").write_bytes(b"new")
        stage.path("never made")
        stage.remove("c")
        assert (folder / "c").exists()
        assert not (folder / "b").exists()
    assert contents(folder) == {"a": b"old a", "b": b"new", "mine": b"mine"}


@pytest.mark.parametrize("number", range(3))
@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failure_at_any_rename_changes_nothing(folder, monkeypatch, number, error):
    def fail():
        raise error

    interrupt_rename(monkeypatch, number, fail)
    with pytest.raises(error):
        write_files(folder, NEW)
    assert contents(folder) == OLD


@pytest.mark.parametrize("number", range(3))
@pytest.mark.parametrize("edits", [{}, {"a": b"edited since"}])
def test_the_next_writer_undoes_a_killed_one_but_keeps_later_edits(folder, tmp_path, monkeypatch, number, edits):
    killed = tmp_path / "killed"
    interrupt_rename(monkeypatch, number, lambda: shutil.copytree(folder, killed))
    write_files(folder, NEW)
    for name, content in edits.items():
        (killed / name).write_bytes(content)
    write_file(killed / "d", b"d")
    assert contents(killed) == OLD | edits | {"d": b"d"}


def test_a_folder_in_the_way_and_folders_with_similar_names_stay(folder):
    for name in (".staging", ".parity-harness-notes", "b"):
        (folder / name).mkdir()
    before = contents(folder)
    with pytest.raises(OSError, match="b is a folder"):
        write_files(folder, NEW)
    assert contents(folder) == before


def test_a_new_file_has_the_usual_mode_and_a_replaced_one_keeps_its_own(folder, tmp_path):
    (tmp_path / "usual").touch()
    (folder / "a").chmod(0o640)
    with staged(folder) as stage:
        for name in "ab":
            stage.path(name).touch(0o600)
    assert stat.S_IMODE((folder / "a").stat().st_mode) == 0o640
    assert (folder / "b").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_a_link_is_followed_and_a_pipe_is_written_to(folder):
    (folder / "link").symlink_to("a")
    write_file(folder / "link", b"through")
    assert (folder / "link").is_symlink()
    assert (folder / "a").read_bytes() == b"through"
    reading, writing = os.pipe()
    write_file(Path(f"/dev/fd/{writing}"), b"piped")
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        assert pipe.read() == b"piped"


def test_writers_that_read_first_lose_no_update(folder):
    def append(_):
        with locked(folder):
            write_files(folder, {"a": (folder / "a").read_bytes() + b"+"}, sync=False)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, range(100)))
    assert contents(folder) == OLD | {"a": b"old a" + b"+" * 100}
