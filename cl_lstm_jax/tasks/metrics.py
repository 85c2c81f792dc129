"""Slot F1, intent accuracy and semantic accuracy, from 0 to 100."""

from collections.abc import Sequence

from cl_lstm_jax.tasks.utterance import Utterance, slots_of
from lifelong_jax.estimates import Estimate, Evaluation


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
        wanted = slots_of(row.tags)
        given = wanted if same else slots_of(row_tags)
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
