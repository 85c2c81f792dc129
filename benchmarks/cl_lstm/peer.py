"""The PyTorch side of CL-LSTM's works. Its training batches are made before the clock starts."""

import contextlib
import functools
from argparse import Namespace
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from benchmarks.cl_lstm.inputs import SETTINGS, texts, utterances
from benchmarks.cl_lstm.networks import Batch, Peer, collate, groups
from benchmarks.works import Work, median_rate
from cl_lstm_jax.tasks.utterance import slots_of as spans
from cl_lstm_jax.text.lexicon import UNKNOWN, Lexicon
from lifelong_jax.runtime import collector_paused

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BATCHES_PER_ROUND, TAGGING_BATCH = 60, 512


def _prepared(work: Work, batch: int, tuned: bool) -> tuple[Lexicon, Peer, list[Batch]]:
    rows = utterances(work.task)
    lexicon = Lexicon(subwords=False).grown(rows)
    sizes = {name: len(getattr(lexicon, name)) for name in ("words", "tags", "intents")}
    sizes |= {"width": SETTINGS.embedding_size, "hidden": SETTINGS.hidden_size}
    encoded = lexicon.encode(rows)
    batches = [collate(encoded, members) for members in groups(encoded.lengths_B, batch, tuned)]
    network = Peer(sizes, work.modules, SETTINGS.dropout, tuned).to(DEVICE)
    return lexicon, network, [batches[index] for index in np.random.default_rng(0).permutation(len(batches))]


def _fit(network: Peer, optimizers: Sequence[torch.optim.Optimizer], batches: Sequence[Batch]) -> int:
    [network.update(batch, optimizers) for batch in batches][-1].item()
    return sum(len(batch[3]) for batch in batches)


def train(work: Work, options: Namespace, tuned: bool) -> dict[str, float]:
    _, network, batches = _prepared(work, work.batch, tuned)
    run = functools.partial(_fit, network, network.optimizers(), batches[:BATCHES_PER_ROUND])
    run()
    return {"rate": median_rate([run] * options.rounds)}


def predict(work: Work, options: Namespace, tuned: bool) -> dict[str, float]:
    """From text to tokens, tags, slots and an intent. It trains first, so that it finds slots to report."""
    lexicon, network, batches = _prepared(work, 32, tuned)
    _fit(network, network.optimizers(), batches * 2)
    network.eval()
    numbers, inputs = {word: number for number, word in enumerate(lexicon.words)}, texts(work.task)

    @torch.inference_mode()
    def run() -> int:
        rows, results = [text.split() for text in inputs], {}
        lengths_B = np.array([len(row) for row in rows])
        for members in groups(lengths_B, TAGGING_BATCH, tuned):
            words = [[numbers.get(word.lower(), UNKNOWN) for word in rows[index]] for index in members]
            words_TB = torch.tensor(words).T if tuned else pad_sequence(list(map(torch.tensor, words)))
            tags_TBL, intents_BI = network(words_TB.to(DEVICE), torch.from_numpy(lengths_B[members]))
            best = zip(members, tags_TBL.argmax(2).T.tolist(), intents_BI.argmax(1).tolist(), strict=True)
            for index, tags_T, intent in best:
                tokens = rows[index]
                tags = [lexicon.tags[tag] for tag in tags_T[: len(tokens)]]
                slots = [
                    {"label": label, "text": " ".join(tokens[start:end]), "start": start, "end": end}
                    for label, start, end in spans(tags)
                ]
                results[index] = {
                    "tokens": tokens,
                    "tags": tags,
                    "slots": slots,
                    "intent": lexicon.intents[intent],
                }
        return len([results[index] for index in range(len(rows))])

    with collector_paused() if tuned else contextlib.nullcontext():
        return {"rate": median_rate([run] * options.rounds)}
