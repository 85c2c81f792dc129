"""Slot F1, intent accuracy and semantic accuracy, from 0 to 100."""

from collections.abc import Sequence

from cl_lstm_jax.tasks import Utterance
from lifelong_jax.estimates import Estimate, Evaluation


def spans(tags: Sequence[str]) -> list[tuple[str, int, int]]:
    """(label, start, end) of each slot, with `end` exclusive, so its words are `tokens[start:end]`.

    As in conlleval, an I- tag that continues nothing starts a slot. E- and S- tags end theirs.
    """
    found = []
    label, start = None, 0
    for position, tag in enumerate(tags):
        if label is not None and (tag[0] not in "IE" or tag[2:] != label):
            found.append((label, start, position))
            label = None
        if tag == "O":
            continue
        if label is None:
            label, start = tag[2:], position
        if tag[0] in "ES":
            found.append((label, start, position + 1))
            label = None
    if label is not None:
        found.append((label, start, len(tags)))
    return found


def estimate(
    gold: Sequence[Utterance], tags: Sequence[Sequence[str]], intents: Sequence[str | None]
) -> Evaluation:
    """Each metric counts the rows that have its labels, and is left out if none has.

    Semantic accuracy needs the intent and every tag to be right. Rows with intents whose tags are all O
    have no slot F1.
    """
    matched, slots, expected = [], [], 0  # For each row: 200 times its right slots, and gold plus given ones.
    intent_hits, semantic_hits = [], []
    for row, row_tags, intent in zip(gold, tags, intents, strict=True):
        if row.intent is not None:
            intent_hits.append(100.0 * (intent == row.intent))
        if row.tags is None:
            continue
        same = tuple(row_tags) == tuple(row.tags)
        wanted = spans(row.tags)
        given = wanted if same else spans(row_tags)
        matched.append(200.0 * (len(wanted) if same else len(set(wanted).intersection(given))))
        slots.append(len(wanted) + len(given))
        expected += len(wanted)
        if row.intent is not None:
            semantic_hits.append(100.0 * (same and intent == row.intent))
    found = {}
    if expected or (gold and not intent_hits):
        found["slot_f1"] = Estimate.of(matched, slots)
    for metric, hits in (("intent_accuracy", intent_hits), ("semantic_accuracy", semantic_hits)):
        if hits:
            found[metric] = Estimate.of(hits)
    return found
