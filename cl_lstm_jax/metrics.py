"""Slot F1, intent accuracy and semantic accuracy, from 0 to 100."""

from collections.abc import Sequence

from cl_lstm_jax.tasks import Utterance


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


def score(
    gold: Sequence[Utterance], tags: Sequence[Sequence[str]], intents: Sequence[str | None]
) -> dict[str, float]:
    """Each metric counts the rows that have its labels, and is left out if none has.

    Semantic accuracy needs the intent and every tag to be right. Rows with intents whose tags are all O
    have no slot F1.
    """
    matched = expected = predicted = 0
    intent_hits, semantic_hits = [], []
    for row, row_tags, intent in zip(gold, tags, intents, strict=True):
        if row.intent is not None:
            intent_hits.append(intent == row.intent)
        if row.tags is None:
            continue
        same = tuple(row_tags) == tuple(row.tags)
        wanted = spans(row.tags)
        given = wanted if same else spans(row_tags)
        matched += len(wanted) if same else len(set(wanted).intersection(given))
        expected += len(wanted)
        predicted += len(given)
        if row.intent is not None:
            semantic_hits.append(same and intent == row.intent)
    scores = {}
    if expected or (gold and not intent_hits):
        scores["slot_f1"] = 200 * matched / max(expected + predicted, 1)
    for metric, hits in (("intent_accuracy", intent_hits), ("semantic_accuracy", semantic_hits)):
        if hits:
            scores[metric] = 100 * sum(hits) / len(hits)
    return scores
