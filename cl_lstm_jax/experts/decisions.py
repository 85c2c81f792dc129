"""From the classifier's verdicts to each text's intent, its slot expert, and the fields of a prediction.

Axes: B texts, C classes.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cl_lstm_jax.experts.store import Key, SlotExpert
from lifelong_jax.names import Names
from lifelong_jax.routing.classifier import Verdicts
from lifelong_jax.routing.merging import Class

RANKED = 5
BLANK: Mapping[str, Any] = {
    "task": None,
    "confidence": None,
    "ranking": [],
    "out_of_scope": True,
    "scope": None,
}


class Decision(NamedTuple):
    intent: str | None
    expert: SlotExpert | None
    fields: dict[str, Any]  # As in BLANK.


def decide(
    verdicts: Verdicts, classes: Sequence[Class], serving: Mapping[Key, SlotExpert], names: Names
) -> Iterator[Decision]:
    """Each text goes to its likeliest class.

    Rows with slots alone and rows with intents alone may be the same kind of text, which then gets both: what
    its likeliest class lacks comes from the likeliest one that has it, if the text is familiar to that class.
    """
    probability_BC, scope_B, familiar_BC = verdicts
    shown, is_merged_BC = [names.shown(one.label) for one in classes], np.zeros(probability_BC.shape, bool)
    for name in {*names.present.values()}:
        # Intents that a user has merged pool their probability in the likeliest of them.
        if len(members := np.flatnonzero([one == name for one in shown])) > 1:
            own_BM = probability_BC[:, members]
            is_merged_BC[:, members] = np.arange(len(members)) != own_BM.argmax(1)[:, None]
            probability_BC[:, members] = ~is_merged_BC[:, members] * own_BM.sum(1, keepdims=True)
    experts = [serving.get(one.key) for one in classes]
    has_intent_C = np.array([one.label is not None for one in classes])
    best_B, text_B = probability_BC.argmax(1), np.arange(len(scope_B))

    def likeliest_among(chosen_C: np.ndarray) -> np.ndarray:
        found_B = np.where(chosen_C, probability_BC, -1).argmax(1)
        return np.where(chosen_C[found_B] & familiar_BC[text_B, found_B], found_B, best_B)

    named_B = likeliest_among(has_intent_C)
    tagged_B = likeliest_among(~has_intent_C & np.array([expert is not None for expert in experts]))
    # Once a text has an intent, the classes without one are no rivals.
    gain_B = probability_BC.sum(1) / np.maximum(probability_BC @ has_intent_C, 1e-300)
    shown_BC = (probability_BC * np.where(has_intent_C[named_B], gain_B, 1)[:, None]).round(4)
    order_BC = np.argsort(np.where(has_intent_C & ~is_merged_BC, -probability_BC, 1), axis=1)
    ranked_BC = order_BC[:, : min(RANKED, len({*shown} - {None}))]

    for text, (named, scope) in enumerate(zip(named_B.tolist(), scope_B.tolist(), strict=True)):
        shown_C = shown_BC[text]
        fields = {
            "task": classes[named].task,
            "confidence": shown_C.item(named),
            "ranking": [
                {"intent": shown[n], "confidence": shown_C.item(n)} for n in ranked_BC[text].tolist()
            ],
            "out_of_scope": scope < 0,
            "scope": round(scope, 4),
        }
        yield Decision(
            classes[named].label, experts[best_B[text]] or experts[tagged_B[text]] or experts[named], fields
        )
