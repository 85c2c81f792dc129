"""CL-LSTM's runs and exports in format version 1, where all that they remembered was under string keys."""

from typing import Any

from cl_lstm_jax.methods.lwf import Teacher
from cl_lstm_jax.network.model import FrozenTagger, Shape
from cl_lstm_jax.text.exemplars import Exemplars
from cl_lstm_jax.text.lexicon import Lexicon
from lifelong_jax.consolidation import Anchor
from lifelong_jax.routing.bigrams import Bigrams, Expert, Experts
from lifelong_jax.state import State, Tree


def from_version_1(
    arrays: Tree, facts: dict[str, Any], config: dict[str, Any]
) -> tuple[State, dict[str, Any]]:
    """The state and its settings. What a user's own method kept stays under its names.

    Nothing is marked as frozen: the next stage freezes all that earlier ones trained.
    """
    arrays, facts = dict(arrays), dict(facts)
    records: list[Any] = [Lexicon(**facts.pop("lexicon")), Shape(**facts.pop("cell"))]
    facts.pop("frozen_words", None)
    if "exemplars" in facts:
        records.append(Exemplars().with_rows("exemplars", facts.pop("exemplars")))
    if "router" in arrays:
        counts, weights, experts = arrays.pop("router"), arrays.pop("experts"), Experts[FrozenTagger]()
        for number, (task, own) in enumerate(zip(facts.pop("routes"), facts.pop("experts"), strict=True)):
            tagger = FrozenTagger(weights[str(number)], Lexicon(**own["lexicon"]), Shape(**own["cell"]))
            experts = experts.with_expert(Expert(number + 1, task, Bigrams(**counts[str(number)]), tagger))
        records.append(experts)
    if config["method"] in ("ewc", "cl_lstm_ewc") and "anchor" in arrays:
        records.append(Anchor(arrays.pop("anchor"), arrays.pop("importance")))
    if config["method"] == "lwf" and "teacher" in arrays:
        records.append(Teacher(arrays.pop("teacher")))
    later = {"allow_forgetting": config["method"] != "routed"}  # Only the `cl_lstm` preset has `routed`.
    return State(arrays, facts).with_records(*records), later | config
