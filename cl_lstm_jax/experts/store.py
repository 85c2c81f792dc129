"""The frozen slot experts. One that was trained from an earlier one keeps only what it changed."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from cl_lstm_jax.network.model import FrozenTagger
from lifelong_jax.state import Part, record

type Key = str | int  # Of a class: an intent, or the id of a task whose rows have none.


@record("cl_lstm.slot_expert")
@dataclass(frozen=True, eq=False)
class SlotExpert:
    name: str  # As "task-3-expert".
    task: str
    parent: str | None  # The name of the expert that it was trained from.
    classes: Sequence[Key]  # Whose rows it tags, until a later expert takes them over.
    rows: int  # How many it has learned, with the forebears whose classes it took over,
    slots: Mapping[str, int]  # and how many spans of each slot.
    # Its lexicon has only the words that its parent lacks, and its table only the `changed_V` rows.
    tagger: FrozenTagger
    changed_V: np.ndarray


def difference(tagger: FrozenTagger, parent: FrozenTagger | None) -> tuple[FrozenTagger, np.ndarray]:
    """A `SlotExpert`'s last two fields, for a whole `tagger`."""
    table_VE = tagger.params["embedding"]
    old_VE = parent.params["embedding"] if parent else table_VE[:0]
    moved_V = np.flatnonzero((table_VE[: len(old_VE)] != old_VE).any(1))
    changed_V = np.concatenate([moved_V, np.arange(len(old_VE), len(table_VE))]).astype(np.int32)
    lexicon = replace(tagger.lexicon, words=tagger.lexicon.words[len(old_VE) :])
    return FrozenTagger(tagger.params | {"embedding": table_VE[changed_V]}, lexicon, tagger.shape), changed_V


@record("cl_lstm.slot_experts")
@dataclass(frozen=True)
class SlotExperts:
    stored_text: ClassVar[str] = "The names of slots, and the buckets that tagged rows' words hash to."

    parts: tuple[Part[SlotExpert], ...] = ()

    def with_experts(self, experts: Sequence[SlotExpert]) -> SlotExperts:
        return SlotExperts((*self.parts, *(Part(expert.name, expert) for expert in experts)))

    @functools.cached_property
    def serving(self) -> dict[Key, SlotExpert]:
        """The expert of each class that has slots."""
        return {key: part.value for part in self.parts for key in part.value.classes}

    @functools.cached_property
    def _taggers(self) -> dict[str, FrozenTagger]:
        return {}

    def tagger(self, expert: SlotExpert) -> FrozenTagger:
        """The expert whole: its own changes, on top of those of each forebear."""
        if expert.parent is None:
            return expert.tagger
        if expert.name not in self._taggers:
            named, line = {part.value.name: part.value for part in self.parts}, [expert]
            while line[0].parent:
                line.insert(0, named[line[0].parent])
            words = tuple(word for one in line for word in one.tagger.lexicon.words)
            table_VE = np.empty((len(words), expert.tagger.params["embedding"].shape[1]), np.float32)
            for one in line:
                table_VE[one.changed_V] = one.tagger.params["embedding"]
            params, lexicon = expert.tagger.params | {"embedding": table_VE}, expert.tagger.lexicon
            self._taggers[expert.name] = FrozenTagger(
                params, replace(lexicon, words=words), expert.tagger.shape
            )
        return self._taggers[expert.name]

    def _whole(self, expert: SlotExpert) -> SlotExpert:
        tagger, changed_V = difference(self.tagger(expert), None)
        return replace(expert, parent=None, tagger=tagger, changed_V=changed_V)

    def in_use(self) -> SlotExperts:
        """Only the experts that serve a class, each whole."""
        serving = self.serving.values()
        return SlotExperts().with_experts(
            [self._whole(part.value) for part in self.parts if part.value in serving]
        )

    def heirs(self, task: str) -> list[SlotExpert]:
        """Other tasks' experts that were trained from one of this task's, at any remove."""
        line: dict[str | None, SlotExpert] = {}
        for expert in (part.value for part in self.parts):
            if expert.task == task or expert.parent in line:
                line[expert.name] = expert
        return [expert for expert in line.values() if expert.task != task]

    def without(self, task: str, classes: Collection[Key]) -> SlotExperts:
        """Without a task's experts. Their children become whole, and serve only `classes` that are left."""
        gone, kept = {part.value.name for part in self.parts if part.value.task == task}, []
        for part in self.parts:
            expert = self._whole(part.value) if part.value.parent in gone else part.value
            if not {*expert.classes} <= {*classes}:
                expert = replace(expert, classes=[key for key in expert.classes if key in classes])
            if expert.name not in gone:
                kept.append(part if expert is part.value else Part(part.label, expert))
        return SlotExperts(tuple(kept))
