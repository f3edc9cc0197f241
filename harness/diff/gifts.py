"""Gives the second run the first one's starting weights and batches."""

import collections
import json
from pathlib import Path

import numpy as np

from harness.ops.arrays import HostArray
from parity_recorder.meeting.events import Asking, Model
from parity_recorder.meeting.gifts import BATCHES, INDEX, slot_of

from .recording import Recording
from .weights import Match, held_by, pairings


class Giver:
    def __init__(self, reference: Recording, folder: Path, same_weights: bool, same_data: bool) -> None:
        """Without `same_weights`, a weight that is the reference's in another precision only starts from its shadow."""
        self._reference, self.folder, self._overwrites = reference, folder, same_weights
        self._given: dict[str, list[Model]] = collections.defaultdict(list)
        """For each process, the reference's models that it has taken."""
        folder.mkdir()
        if same_data:
            self._lay_out_batches()

    def answer(self, asking: Asking) -> None:
        answer, names = self.folder / asking.ticket, list[str]()
        answer.mkdir()
        ours, theirs = held_by(self._reference.summary.models), held_by([asking.model])
        dtypes = {held.dtype for both in (ours, theirs) for held, _ in both.values()}
        by_name: dict[str, list[Match]] = collections.defaultdict(list)
        for match in self._matches(asking) if self._overwrites or len(dtypes) > 1 else ():
            by_name[match.name()].append(match)
        for name, matches in by_name.items():
            if (values := self._converted(matches, theirs[name][0].shape)) is not None:
                np.save(answer / f"{len(names)}.npy", values)
                names.append(name)
        (answer / "draft").write_text(json.dumps({"names": names, "overwrite": self._overwrites}))
        (answer / "draft").replace(answer / INDEX)

    def _matches(self, asking: Asking) -> list[Match]:
        """With the model that fits best. Of two alike, the first goes to the one that runs first."""
        given, models = self._given[asking.ticket.partition("-")[0]], self._reference.summary.models
        free = [model for model in models if not any(model is each for each in given)]
        choices = [[model] for model in free] + [free] * (len(free) > 1)
        fits = [(next(pairings(choice, [asking.model]), []), choice) for choice in choices]
        matches, choice = max(fits, key=lambda fit: len(fit[0]), default=([], []))
        given += choice if len(matches) >= len(held_by(choice)) else []
        return matches

    def _converted(self, matches: list[Match], shape: list[int]) -> HostArray | None:
        """None unless the reference has all of it."""
        values = np.full(shape, np.nan, np.float32)
        for match in matches:
            part = match.pieces[0].take(self._reference.weight(match.name(0)))
            values = values.astype(np.promote_types(values.dtype, part.dtype), copy=False)
            match.pieces[1].put(values, part)
        return None if np.isnan(values).any() else values

    def _lay_out_batches(self) -> None:
        (self.folder / BATCHES).mkdir()
        for index in range(len(self._reference)):
            batches: dict[str, list[HostArray]] = collections.defaultdict(list)
            for each in (each for meeting in self._reference.meetings(index) for each in meeting.passes):
                turns = collections.Counter[str]()
                for values in (given.values for given in each.inputs):
                    slot = slot_of(values.shape, values.dtype.kind == "f")
                    batches[f"{slot}.{turns[slot]}"].append(
                        values.reshape(len(values), values.size // max(len(values), 1))
                    )
                    turns[slot] += 1
            for key, parts in batches.items():
                np.save(self.folder / BATCHES / f"{index}.{key}.npy", np.concatenate(parts))
