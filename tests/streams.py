"""Small made-up tasks that tiny models of either system learn in seconds, and ways to run them."""

import itertools
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lifelong_cli import api
from lifelong_jax.devices import fetch
from lifelong_jax.storage import codec

ROOT = Path(__file__).parents[1]

# Each task's labels, and the words that may stand before one.
TOPICS = {
    "rooms": ("kitchen garage", "Turn Switch Put Keep Leave Please"),
    "cities": ("Paris Tokyo", "Anna David Emma Omar Leo Sara"),
    "gadgets": ("radio lamp", "is was and but for with"),
}


def rows(topic, split):
    """Rows with both systems' fields. No sentence is in two splits."""
    labels, fillers = (words.split() for words in TOPICS[topic])
    sentences = [[*before, label] for before in itertools.permutations(fillers, 3) for label in labels]
    order = np.random.default_rng(0).permutation(len(sentences))
    chosen = order[{"train": slice(70), "valid": slice(70, 80), "test": slice(80, 101)}[split]]
    return [
        {
            "context": " ".join(words),
            "question": "Where?",
            "answer": words[-1],
            "tokens": words,
            "tags": ["O", "O", "O", f"B-{topic}"],
            "intent": words[-1],
        }
        for words in (sentences[index] for index in chosen)
    ]


def write_rows(file, rows):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def write_tasks(folder):
    for topic, split in itertools.product(TOPICS, ("train", "valid", "test")):
        write_rows(folder / topic / f"{split}.jsonl", rows(topic, split))
    return [str(folder / topic) for topic in TOPICS]


@dataclass(frozen=True)
class Setup:
    preset: str
    settings: dict
    metric: str
    field: str  # Of a row and of a prediction.

    @classmethod
    def of(cls, name, gpt2):
        shared = {"devices": 1, "epochs": 2}
        if name == "lamal":
            own = {"model": gpt2, "epochs": 6, "learning_rate": 5e-3, "new_token_rate": 2, "gamma": 0.6}
            return cls("lamal", shared | own | {"top_k": 5, "precision": "float32"}, "score", "answer")
        own = {"embedding_size": 8, "hidden_size": 8, "min_epoch_examples": 280, "batch_size": 4}
        own |= {"method": name, "exemplars": 10 * (name != "routed"), "importance_examples": 8}
        own |= {"dropout": 0.1, "intent_weight": 1, "encoder": "none"}
        return cls("cl_lstm", shared | own, "semantic_accuracy", "intent")

    def train(self, workdir, tasks, **overrides):
        return api.train(self.preset, workdir, **self.settings | {"tasks": tasks} | overrides)

    def flags(self, workdir, tasks, **overrides):
        settings = self.settings | {"tasks": ",".join(tasks)} | overrides
        fields = (f"--config.{field}={value}" for field, value in settings.items())
        return ["train", f"--config={self.preset}", f"--workdir={workdir}", *fields]


def start(*arguments, devices=4, **options):
    """The command line in a process of its own."""
    return subprocess.Popen(
        [sys.executable, ROOT / "run.py", *arguments],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)},
        text=True,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
    )


def finish(process, given=None):
    output, errors = process.communicate(given, timeout=300)
    assert process.returncode == 0, errors
    return output


def arrays(workdir):
    """Every array of a run's model: its weights, and those in its records."""
    state = api.load(workdir, devices=1).state
    records = {kind.__name__: codec.encode(one)[1] for kind, one in state.records.items()}
    return fetch(state.arrays) | {
        name: found for name, found in records.items() if found and name != "Frozen"
    }


def losses(folder):
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [line["values"]["loss"] for line in lines if line["kind"] == "train"]
