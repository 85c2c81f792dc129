"""`adapters`: a frozen base, one LoRA for each task, and a router that is made of sums over rows.

It replays nothing and stores no rows. An adapter depends on its own task's rows alone, and `state.params`
only ever holds the one that the present stage trains.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from lamal_jax import answering, export, routes
from lamal_jax.answering import Answer
from lamal_jax.learner import LamalLearner, LamalMethod
from lamal_jax.model import Description
from lamal_jax.routes import Route
from lamal_jax.tasks import Example
from lamal_jax.text import questions
from lifelong_jax.backbones import lora
from lifelong_jax.devices import Devices, fetch
from lifelong_jax.errors import UserError
from lifelong_jax.estimates import AGREEMENT, Estimate, Evaluation
from lifelong_jax.learner import USUAL_BATCHES, Contradiction, Lesson, Method, Stage
from lifelong_jax.routing import contradictions
from lifelong_jax.routing.router import Reader, Router
from lifelong_jax.state import Part, State, Tree, record
from lifelong_jax.task import Task


@record("lamal.adapters")
@dataclass(frozen=True)
class Adapters:
    parts: tuple[Part[Tree], ...] = ()  # One for each finished task, in order.


class AdapterLearner(LamalLearner):
    prompt_form = "text"

    def __init__(self, config: ConfigDict, devices: Devices, method: Method) -> None:
        super().__init__(config, devices, method)
        self._reader: Reader | None = None
        # What a finished adapter has answered to scored rows, which a later stage need not ask again.
        self._scored: dict[tuple[Part[Tree], Example], Answer] = {}

    def reader(self, state: State) -> Reader:
        self._reader = self._reader or Reader.reopen(state, self.devices)
        return self._reader

    def initial(self) -> State:
        if not self.config.lora_rank or self.config.prompt_form == "tokens":
            raise UserError("adapters needs a lora_rank, such as 16, and a prompt_form of text or chat.")
        self._reader, routed = Reader.start(self.config.encoder, self.config.encoder_prefix, self.devices)
        return super().initial().with_arrays(params={}).with_records(*routed.records.values(), Adapters())

    def prepare(self, state: State, stage: Stage) -> State:
        """Adds the task to the router, and makes it an adapter that changes nothing yet."""
        (task,), state = stage.tasks, super().prepare(state, stage)
        *earlier, new = state[Description].tasks
        new = replace(new, questions=new.questions or questions.unlabelled(task))
        router = state[Router].with_task(routes.statistics(self.reader(state), task, new.questions))
        params = lora.initial(self.model(state).base, self.config.lora_rank, self.config.seed)
        return state.with_arrays(params=params).with_records(
            router, replace(state[Description], tasks=(*earlier, new))
        )

    def lesson(self, state: State, stage: Stage) -> Lesson:
        return super().lesson(state, replace(stage, index=0))  # Its random numbers ignore its place.

    def consolidate(self, state: State, stage: Stage) -> State:
        part = Part(f"task-{stage.tasks[0].id}-adapter", fetch(state.params))
        return state.with_arrays(params={}).with_records(Adapters((*state[Adapters].parts, part)))

    def details(self, state: State, task: Task[Example], answers: Sequence[Mapping[str, Any]]) -> Evaluation:
        if all(learned.name != task.name for learned in state[Description].tasks):
            return {}
        return {"routing/accuracy": Estimate.of([100.0 * (one["task"] == task.name) for one in answers])}

    def warm_up(self, state: State) -> None:
        super().warm_up(state.with_arrays(params=state[Adapters].parts[0].value))
        for count, words in USUAL_BATCHES:
            self.reader(state).vectors([["a"] * words] * count)

    def answers(self, state: State, examples: Sequence[Example], task: str | None) -> list[dict[str, Any]]:
        tasks = state[Description].tasks
        ways = routes.of_inputs(lambda: self.reader(state), state[Router], tasks, examples)
        groups, found = defaultdict(list), {}
        for index, way in enumerate(ways):
            groups[way.task, way.question].append(index)
        for (number, question), members in groups.items():
            own = [questions.completed(examples[n], [question]) for n in members]
            answers = self._by_adapter(state, own, [ways[n] for n in members], task)
            for n, (text, confidence) in zip(members, answers, strict=True):
                confidence = confidence and round(confidence * ways[n].probability, 4)
                found[n] = {"answer": text, "confidence": confidence, "task": tasks[number].name}
        return [found[n] for n in range(len(examples))]

    def _by_adapter(
        self, state: State, examples: Sequence[Example], ways: Sequence[Route], task: str | None
    ) -> list[Answer]:
        """The answers to inputs that all go to one question of one task."""
        model, number, labels, parts = (
            self.model(state),
            ways[0].task,
            ways[0].question.labels,
            state[Adapters].parts,
        )
        part = parts[number] if number < len(parts) else Part("in training", state.params)
        described = replace(state[Description], tasks=state[Description].tasks[number : number + 1])
        alone = state.with_arrays(params=part.value).with_records(described)
        if labels:
            prompts = answering.encoded(model, alone, examples, task)
            return answering.among(
                model, alone, prompts, labels, task, routes.leanings(ways, *described.tasks)
            )
        known = self._scored if task and number < len(parts) else {}
        new = [example for example in dict.fromkeys(examples) if (part, example) not in known]
        answers = answering.among(model, alone, answering.encoded(model, alone, new, task), (), task)
        known |= {(part, example): answer for example, answer in zip(new, answers, strict=True)}
        return [known[part, example] for example in examples]

    def export(self, state: State, folder: Path) -> None:
        adapters = [part.value for part in state[Adapters].parts]
        exported = state.with_records(self.reader(state).exported(state[Router]))
        export.write_adapters(self.model(state), exported, adapters, self.config, folder)


def agreement(
    learner: LamalLearner, before: State, after: State, stage: Stage, metrics: Mapping[str, str]
) -> dict[str, Evaluation]:
    """For tasks that have no rows to score: whether the means of their rows are routed as before."""
    found = {
        task.name: routes.agreement(
            number, *((state[Router], state[Description].tasks) for state in (before, after))
        )
        for number, task in enumerate(before[Description].tasks)
        if task.name in metrics
    }
    return {name: {AGREEMENT: Estimate.of(hits)} for name, hits in found.items() if hits}


def forget(state: State, task_id: int, task: str) -> State:
    described = state[Description]
    kept = [
        (one, part)
        for one, part in zip(described.tasks, state[Adapters].parts, strict=True)
        if one.name != task
    ]
    return state.with_records(
        state[Router].without_task(task_id),
        replace(described, tasks=tuple(one for one, _ in kept)),
        Adapters(tuple(part for _, part in kept)),
    )


def contradicted(before: State, prepared: State) -> Iterable[Contradiction]:
    return contradictions.find(before[Router], prepared[Router], routes.meaning)


METHOD = LamalMethod(
    learner=AdapterLearner,
    memory=(Adapters,),
    agreement=agreement,
    transfers=False,
    forget=forget,
    contradictions=contradicted,
)
