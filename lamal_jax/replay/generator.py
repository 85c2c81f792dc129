"""Draws pseudo samples of the tasks that a model has learned, and screens them."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from lamal_jax.decoding.decoder import Request
from lamal_jax.model import Description, LanguageModel
from lamal_jax.replay.profiles import Profiles, foreignness
from lamal_jax.text.formats import Encoded
from lifelong_jax.state import State

DRAWS_PER_SAMPLE = 4  # The budget of checked replay,
LEAST_DRAWS = 64  # and the least that any task gets before its replay counts as failed.
CHAOS_NATS = 30.0  # About 1% of real validation rows look this foreign to their own task.
LEAST_SOUND = 16  # A task with fewer sound draws also takes samples that only resemble it.
CHAOS = "another task's"


class Doubtful(NamedTuple):
    """A sample in its own task's words, which another task nevertheless explains better."""

    nats: float
    sample: Encoded


@dataclass
class Share:
    """The samples asked of one earlier task, or of all of them under the shared GEN token."""

    task: int | None
    asked: int
    drawn: int = 0
    kept: list[Encoded] = field(default_factory=list)
    rejected: Counter[str] = field(default_factory=Counter)
    prompts: set[tuple[int, ...]] = field(default_factory=set)
    doubtful: list[Doubtful] = field(default_factory=list)

    @property
    def missing(self) -> int:
        return self.asked - len(self.kept)

    @property
    def sound(self) -> int:
        """How many draws were good examples of the task, whether or not they were needed."""
        return len(self.kept) + self.rejected["duplicate"] + self.rejected["surplus"]


class Generator:
    """Fills `Share`s from the model in `state`, by the replay settings in `config`."""

    def __init__(
        self, model: LanguageModel, state: State, config: ConfigDict, rng: np.random.Generator
    ) -> None:
        self._model, self._state, self._config, self._rng = model, state, config, rng
        self._profiles = [part.value for part in state[Profiles].parts]
        self._tasks = state[Description].tasks

    def fill(self, shares: Sequence[Share], checked: bool) -> None:
        """The paper draws once and keeps what is valid. Checked replay draws until each share is full."""
        while wanted := [share for share in shares for _ in range(self._next_draws(share, checked))]:
            drawn = zip(wanted, self._draw(wanted), strict=True)
            self._keep([(share, self._screen(share, tokens, checked)) for share, tokens in drawn], checked)
        # Where two tasks are alike, every sample of one may suit the other better. They are still its replay.
        for share in shares:
            if share.sound < LEAST_SOUND:
                nearest = [one.sample for one in sorted(share.doubtful)[: LEAST_SOUND - share.sound]]
                share.rejected[CHAOS] -= len(nearest)
                self._keep([(share, sample) for sample in nearest], checked, lenient=True)

    def _keep(
        self, offered: Sequence[tuple[Share, Encoded | None]], checked: bool, lenient: bool = False
    ) -> None:
        """Adds screened samples to their shares. A greedy answer is screened in its turn."""
        waiting = [(share, sample) for share, sample in offered if sample]
        while waiting:
            chosen, spare, taken = [], [], Counter[int]()
            for share, sample in waiting:
                if checked and tuple(sample.prompt) in share.prompts:
                    share.rejected["duplicate"] += 1
                elif not share.missing:
                    share.rejected["surplus"] += 1
                elif taken[id(share)] < share.missing:
                    taken[id(share)] += 1
                    share.prompts.add(tuple(sample.prompt))
                    chosen.append((share, sample))
                else:
                    spare.append((share, sample))
            samples: list[Encoded | None] = [sample for _, sample in chosen]
            if self._config.greedy_answers:
                answers = self._answers(chosen)
                samples = [
                    self._screen(
                        share, [*sample.prompt, self._model.vocabulary.ans, *answer], checked, lenient
                    )
                    for (share, sample), answer in zip(chosen, answers, strict=True)
                ]
            for (share, drawn), answered in zip(chosen, samples, strict=True):
                if answered:
                    share.kept.append(answered)
                else:
                    share.prompts.discard(tuple(drawn.prompt))
            waiting = spare

    def _answers(self, chosen: Sequence[tuple[Share, Encoded]]) -> list[list[int]]:
        """Each sample's greedy answer, with EOS: one of its task's labels, if that has any."""
        model, groups, found = self._model, defaultdict(list), dict[int, list[int]]()
        for index, (share, _) in enumerate(chosen):
            groups[() if share.task is None else tuple(self._tasks[share.task].labels)].append(index)
        for labels, members in groups.items():
            samples = [chosen[index][1] for index in members]
            if labels:
                texts = [label for label, _ in model.choose(self._state, samples, labels)]
                answers = [[*tokens, model.vocabulary.eos] for tokens in model.vocabulary.encode(texts)]
            else:
                answers = model.answer(self._state, samples)
            found |= dict(zip(members, answers, strict=True))
        return [found[index] for index in range(len(chosen))]

    def _next_draws(self, share: Share, checked: bool) -> int:
        if not share.drawn:
            return share.asked
        if not checked:
            return 0 if share.kept else max(LEAST_DRAWS - share.drawn, 0)
        # Two deviations to spare, since another round costs more than a few draws.
        wanted = share.missing + 2 * math.sqrt(share.missing)
        expected = math.ceil(wanted * share.drawn / max(len(share.kept), 1))
        return min(expected, max(DRAWS_PER_SAMPLE * share.asked, LEAST_DRAWS) - share.drawn)

    def _draw(self, shares: Sequence[Share]) -> list[list[int]]:
        tasks, requests = self._tasks, []
        for share, seed in zip(shares, self._rng.integers(2**31, size=len(shares)), strict=True):
            # No sample may be longer than the task's longest training row.
            longest = max(task.longest for task in (tasks if share.task is None else [tasks[share.task]]))
            most = min(longest, self._model.form.max_length - 1)
            requests.append(Request([self.opening(share)], most, int(seed)))
            share.drawn += 1
        return self._model.decoder.generate(
            self._model.weights(self._state), requests, self._config.top_k, "sampling"
        )

    def opening(self, share: Share) -> int:
        vocabulary = self._model.vocabulary
        return vocabulary.gen if share.task is None else vocabulary.task_token(share.task)

    def _screen(
        self, share: Share, tokens: list[int], checked: bool, lenient: bool = False
    ) -> Encoded | None:
        """The sample that these tokens spell, or None after counting its fault."""
        ans, eos = self._model.vocabulary.ans, self._model.vocabulary.eos
        if tokens.count(ans) != 1:
            share.rejected["not one ANS"] += 1
            return None
        split, finished = tokens.index(ans), tokens[-1] == eos
        sample = Encoded(tokens[:split], tokens[split + 1 : len(tokens) - finished])
        if not checked:
            return sample
        own = self._profiles[share.task] if self._config.reject_chaos and share.task is not None else None
        if not finished:
            fault = "unfinished"
        elif not (sample.prompt and sample.answer):
            fault = "empty"
        elif own and not lenient and (nats := foreignness(tokens, own, self._profiles)) > CHAOS_NATS:
            fault = CHAOS
            if own.is_familiar(tokens):
                share.doubtful.append(Doubtful(nats, sample))
        elif not any(profile.is_familiar(tokens) for profile in ([own] if own else self._profiles)):
            fault = "garbled"
        else:
            return sample
        share.rejected[fault] += 1
        return None

    def likeliest_task(self, sample: Encoded) -> int:
        tokens = [*sample.prompt, self._model.vocabulary.ans, *sample.answer]
        return int(np.argmax([profile.log_likelihood(tokens) for profile in self._profiles]))

    def name(self, share: Share) -> str | None:
        return None if share.task is None else self._tasks[share.task].name

    def readable(self, share: Share, sample: Encoded) -> dict[str, Any]:
        decode = self._model.vocabulary.decode
        return {"task": self.name(share), "prompt": decode(sample.prompt), "answer": decode(sample.answer)}
