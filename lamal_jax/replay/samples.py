"""Pseudo samples: before a new task, the model writes examples of the earlier ones (section 3.2)."""

import itertools
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ml_collections import ConfigDict

from lamal_jax.config import repeats
from lamal_jax.model import Description, LanguageModel
from lamal_jax.replay.generator import Generator, Share
from lamal_jax.tasks import Example
from lamal_jax.tasks.metrics import estimate
from lamal_jax.text.formats import Encoded
from lifelong_jax.errors import UserError
from lifelong_jax.estimates import AGREEMENT, Evaluation
from lifelong_jax.learner import Stage
from lifelong_jax.state import State

LEAST_RATIO = 0.2  # Checked replay repeats a lower γ's samples until they weigh as much as the paper's.
PROBES = 64  # Samples of a task on which two models are compared,
LEAST_SOUND_PROBES = 8  # and the fewest sound draws that show that the model can write the task at all.

logger = logging.getLogger(__name__)


def share_size(config: ConfigDict, ratio: float, stage: Stage, shares: int) -> int:
    """γ|T| / (i - 1), rounded up so that no task goes without. |T| counts a repeated row each time."""
    rows = len(stage.tasks[0].train)
    return math.ceil(round(ratio * rows * repeats(config, rows) / shares, 6))


def pseudo_samples(
    model: LanguageModel, state: State, stage: Stage, config: ConfigDict
) -> list[tuple[int, list[Encoded]]]:
    """γ samples for each of the new task's rows, as (opening token, samples) for each earlier task."""
    tasks = list(range(stage.index)) if config.task_tokens else [None]
    shares = [Share(task, share_size(config, config.gamma, stage, len(tasks))) for task in tasks]
    earlier = state.with_records(replace(state[Description], tasks=state[Description].tasks[: stage.index]))
    generator = Generator(model, earlier, config, stage.rng("replay"))
    generator.fill(shares, config.checked_replay)
    _publish(generator, shares, stage, config.keep_samples and stage.public)
    for share in shares:
        if not share.kept:
            problem = (
                f"None of {share.drawn} pseudo samples of {generator.name(share) or 'the earlier tasks'} was "
                f"valid ({dict(+share.rejected)}), so it would be forgotten."
            )
            if not config.allow_forgetting:
                raise UserError(
                    f"{problem} The model never learned to write that task: train it in a new --workdir, "
                    "with more epochs. To go on without it, add --config.allow_forgetting."
                )
            logger.warning(problem)
        elif config.checked_replay:  # A task with too few distinct samples still gets its weight.
            shown = share_size(config, max(config.gamma, LEAST_RATIO), stage, len(tasks))
            share.kept = list(itertools.islice(itertools.cycle(share.kept), shown))
    return [(generator.opening(share), share.kept) for share in shares if share.kept]


def _publish(generator: Generator, shares: Sequence[Share], stage: Stage, with_text: bool) -> None:
    """A model recites names and whole rows, so by default only the counts are written."""
    counts = []
    for share in shares:
        numbers = {"asked": share.asked, "drawn": share.drawn, "kept": len(share.kept)}
        counts.append({"task": generator.name(share), **numbers, "rejected": dict(+share.rejected)})
        summary = ", ".join(f"{number} {name}" for name, number in numbers.items())
        logger.info("Pseudo samples of %s: %s.", generator.name(share) or "earlier tasks", summary)
    stage.publish(f"replay/counts/{stage.file_name}", counts)
    if with_text:
        rows = [generator.readable(share, sample) for share in shares for sample in share.kept]
        stage.publish(f"replay/{stage.file_name}", rows)


def agreement(
    model: LanguageModel,
    before: State,
    after: State,
    stage: Stage,
    config: ConfigDict,
    metrics: Mapping[str, str],
) -> dict[str, Evaluation]:
    """The new model's score on each task in `metrics`, if the earlier model's samples and answers were true.

    The samples are drawn afresh: on those that it was trained on, the new model would agree whatever it lost.
    """
    names = [task.name for task in before[Description].tasks]
    generator = Generator(model, before, config, stage.rng("agreement"))
    if config.task_tokens:
        shares = [Share(names.index(name), PROBES) for name in metrics]
    else:
        shares = [Share(None, PROBES * len(names))]
    generator.fill(shares, checked=True)
    probes: dict[str, list[Encoded]] = {name: [] for name in names}
    for share in shares:
        for sample in share.kept if share.sound >= LEAST_SOUND_PROBES else ():
            probes[names[generator.likeliest_task(sample) if share.task is None else share.task]].append(
                sample
            )

    found: dict[str, Evaluation] = {name: {} for name in metrics}
    for name in filter(probes.get, metrics):
        old, new = (
            [*map(model.vocabulary.decode, model.answer(one, probes[name]))] for one in (before, after)
        )
        # A sample has no dialogue and no table, so dsem and lfem become exact matches.
        metric = "nf1" if metrics[name] == "nf1" else "em"
        found[name][AGREEMENT] = estimate(metric, new, [Example("", "", (answer,)) for answer in old])
    return found
