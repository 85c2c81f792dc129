"""LAMAL's models in format version 1, where all that they remembered was under string keys."""

from typing import Any

from lamal_jax.config import OWN_DATA_UPDATES
from lamal_jax.methods.mbpa import Episodes, Memory
from lamal_jax.model import Description, LearnedTask
from lamal_jax.replay.memory import StoredRows
from lamal_jax.replay.profiles import Profile, Profiles
from lamal_jax.tasks import Example
from lifelong_jax.consolidation import Anchor
from lifelong_jax.state import Part, State, Tree


def from_version_1(
    arrays: Tree, facts: dict[str, Any], config: dict[str, Any]
) -> tuple[State, dict[str, Any]]:
    """The state and its settings. What a user's own method kept stays under its names."""
    arrays, facts = dict(arrays), dict(facts)
    model_config, tokenizer = facts.pop("model_config"), Part("tokenizer", facts.pop("tokenizer"))
    records: list[Any] = []
    if "key_network" in arrays:
        episodes = (Part("episodes", Episodes(**arrays.pop("memory"))),)
        key_network = Part("key-network", arrays.pop("key_network"))
        records.append(Memory(model_config, tokenizer, tuple(facts.pop("classes")), episodes, key_network))
        arrays["params"] = {"encoder": arrays["params"]["bert"], "head": arrays["params"]["head"]}
    else:
        tasks = tuple(
            LearnedTask(one["name"], one["longest"], one["longest_answer"]) for one in facts.pop("tasks")
        )
        records.append(Description(model_config, tokenizer, tasks))
    if counts := arrays.pop("profiles", None):
        profiles = Profiles()
        for number in range(len(counts)):
            profiles = profiles.with_task(number + 1, Profile(counts[str(number)]["ngrams"]))
        records.append(profiles)
    if config["method"] == "real_replay":
        stored = StoredRows()
        for task_id, rows in enumerate(facts.pop("memory"), 1):
            stored = stored.with_task(task_id, [Example(*row) for row in rows])
        records.append(stored)
    if config["method"] in ("ewc", "mas"):
        records.append(Anchor(arrays.pop("anchor"), arrays.pop("importance")))
    own_data = config["checked_replay"]  # As the `lamal` preset has it, and the paper's do not.
    later = {
        "allow_forgetting": not own_data,
        "min_updates": OWN_DATA_UPDATES if own_data else 0,
        "keep_samples": not own_data,
    }
    return State(arrays, facts).with_records(*records), later | config
