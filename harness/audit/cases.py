"""Writes recorded calls as case files: each one that failed, or every distinct one."""

import contextlib
import hashlib
import io
import os
from collections.abc import Hashable, Iterator
from pathlib import Path

import numpy as np
import safetensors.numpy

from harness.adapter.calls import Claim, UpdateClaim
from harness.case.load import load_cases
from harness.errors import InputError
from harness.graph import CallSite
from harness.results import Result
from harness.shrink.files import numbered
from harness.support import staging
from harness.support.yaml_text import case_text

from .calls import CallJudge
from .documents import CaseDraft, draft_of, signature

FAILED_FOLDER = "failing-calls"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]


@contextlib.contextmanager
def _writing(folder: Path) -> Iterator[staging.StagingArea]:
    try:
        with staging.staged(folder, sync=False) as stage:
            yield stage
    except OSError as error:
        raise InputError(f"cannot write cases to {folder}: {error.strerror}") from None


def _files(draft: CaseDraft, path: Path, description: str) -> dict[str, bytes]:
    """By name. The case comes last."""
    document, files = {"description": description, "tags": ["recorded"]} | draft.document, {}
    if draft.inputs:
        np.savez_compressed(archive := io.BytesIO(), allow_pickle=False, **draft.inputs)
        files[name := f"{path.stem}.npz"] = archive.getvalue()
        document["inputs"] = {
            key: keys | ({"file": name} if key in draft.inputs else {})
            for key, keys in draft.document["inputs"].items()
        }
    if draft.weights:
        files[name := f"{path.stem}.safetensors"] = safetensors.numpy.save(draft.weights)
        document["weights"] = name
    return files | {path.name: case_text(document).encode()}


def _put(stage: staging.StagingArea, files: dict[str, bytes]) -> str | None:
    """Says why not, if a case cannot hold this call."""
    paths = [stage.path(name) for name in files]
    for path, content in zip(paths, files.values(), strict=True):
        path.write_bytes(content)
    try:
        load_cases(paths[-1])
    except InputError as error:
        for path in paths:
            path.unlink()
        return str(error).partition(": ")[2]
    return None


def _is_free(path: Path, content: bytes) -> bool:
    return not os.path.lexists(path) or (path.is_file() and path.read_bytes() == content)


def write_failed(calls: CallJudge, out: Path) -> None:
    """Each finding that is not excused gets a case, and names it."""
    folder = out / FAILED_FOLDER
    for defect in calls.defects:
        finding, claim = defect.finding, calls.failed[defect].claim
        if claim is None or finding.known:
            continue
        draft = draft_of(claim, is_exact=True)
        with _writing(folder) as stage:
            for path in numbered(folder / f"{finding.op.strip('_')}_{finding.phase}.yaml"):
                files = _files(draft, path, finding.message)
                if all(_is_free(folder / name, content) for name, content in files.items()):
                    break
            problem = _put(stage, files)
        finding.message += f" A case cannot hold this call: {problem}" if problem else f" The call is the case {path}."


class CaseCollector:
    """Collects every distinct call."""

    def __init__(self, calls: CallJudge, folder: Path) -> None:
        """Raises `InputError` at once if the folder cannot be written."""
        with _writing(folder):
            pass
        self._folder, self._drafts = folder, dict[Hashable, tuple[CaseDraft, CallSite]]()
        calls.watchers.append(self._take)

    def _take(self, claim: Claim | UpdateClaim, site: CallSite) -> None:
        # A copy tests nothing, and no case shows what a kernel saves for its backward pass.
        if isinstance(claim, Claim) and (claim.expression.op.name == "identity" or "saved" in claim.subject):
            return
        if (key := signature(claim)) not in self._drafts:
            self._drafts[key] = draft_of(claim, is_exact=False), site

    def write(self, result: Result) -> None:
        """A case that is there already stays as it is."""
        problems = []
        with _writing(self._folder) as stage:
            for key, (draft, site) in self._drafts.items():
                path = self._folder / f"{site.op.strip('_')}_{_digest(repr(key).encode())}.yaml"
                files = _files(draft, path, f"{site.kernel} in {site.node} ({site.phase}).")
                if os.path.lexists(path):
                    continue
                is_free = all(_is_free(self._folder / name, content) for name, content in files.items())
                if problem := _put(stage, files) if is_free else "another file has the name of its data":
                    problems.append(f"{site.kernel} is not written as a case: {problem}")
        result.scope["Cases"] = f"{len(self._drafts) - len(problems):,} in {self._folder}"
        result.scope["Cases"] += f", and {len(problems):,} that could not be written" * bool(problems)
        result.notes = [*result.notes, *dict.fromkeys(problems)]
