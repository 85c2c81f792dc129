"""Decides which experts a task's tagged rows train, and from which earlier expert each one starts."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from cl_lstm_jax.experts.store import Key, SlotExpert, SlotExperts
from cl_lstm_jax.tasks import Utterance
from cl_lstm_jax.tasks.utterance import slots_of

_SAME_SLOTS = 0.5  # A new class starts from an expert that knows the slots of this share of its spans.
_ALL_SLOTS = 0.9  # Rows with the slots of this share of an expert's spans are more rows of its kind,
_FEW = 0.1  # and so are fewer rows than this share of its own.


@dataclass(frozen=True)
class Pupil:
    """An expert that a stage trains."""

    parent: SlotExpert | None
    members: list[int]  # Its rows, as places among the task's.
    classes: list[Key]
    slots: Counter[str]  # Its rows' spans of each slot.
    succeeds: bool  # Whether it takes over classes of its parent, and so must keep what that one knows.


def assign(rows: Sequence[Utterance], keys: Sequence[Key], experts: SlotExperts) -> list[Pupil]:
    """Rows go on training the expert of their class. New classes that fit no expert share a new one."""
    members: dict[Key, list[int]] = defaultdict(list)
    slots: dict[Key, Counter[str]] = defaultdict(Counter)
    for index, (row, key) in enumerate(zip(rows, keys, strict=True)):
        if row.tags:
            members[key].append(index)
            slots[key].update(label for label, _, _ in slots_of(row.tags))
    families: dict[tuple[SlotExpert | None, bool], list[Key]] = defaultdict(list)
    for key in members:
        families[experts.serving.get(key) or _nearest(slots[key], experts), key in experts.serving].append(
            key
        )

    pupils = []
    for (parent, _), classes in families.items():
        own = sum((slots[key] for key in classes), Counter[str]())
        places = sorted(index for key in classes for index in members[key])
        if parent and (_share(Counter(parent.slots), own) >= _ALL_SLOTS or len(places) < _FEW * parent.rows):
            # Only intents could tell these rows from the parent's own, which so get the better expert too.
            classes += [key for key, one in experts.serving.items() if one is parent and isinstance(key, int)]
        if parent or own:
            pupils.append(Pupil(parent, places, classes, own, any(key in experts.serving for key in classes)))
    return pupils


def _share(spans: Counter[str], known: Counter[str]) -> float:
    """The share of the `spans` whose slot is `known`."""
    return sum(count for slot, count in spans.items() if slot in known) / max(spans.total(), 1)


def _nearest(slots: Counter[str], experts: SlotExperts) -> SlotExpert | None:
    """Of the experts that know most of these slots, the one that has seen the most spans of them."""
    known = {one: Counter(one.slots) for one in experts.serving.values()}
    fitting = [one for one in known if _share(slots, known[one]) > _SAME_SLOTS]
    return max(fitting, key=lambda one: sum(known[one][slot] for slot in slots), default=None)
