"""Requests that arrive while the model is busy are answered together. A lone one waits for nothing."""

import asyncio
import logging
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from lifelong_cli.model import Model
from lifelong_jax.errors import UserError

MOST_AT_ONCE = 256  # Inputs in one batch, unless a single request has more.
MOST_WAITING = 2048

logger = logging.getLogger(__name__)


class Overloaded(Exception):
    """Too many inputs are waiting."""


class Failed(Exception):
    """The model raised an error. Its message might quote an input, so it is not kept."""


class _Request(NamedTuple):
    model: Model  # The one that has read the inputs.
    inputs: Sequence[Any]
    answered: asyncio.Future[list[dict[str, Any]]]


class Batcher:
    def __init__(self) -> None:
        self._waiting: deque[_Request] = deque()
        self._count = 0  # Of the inputs that are waiting.
        self._worker: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1, "predict")

    async def predict(self, model: Model, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        """`model.predict_read(inputs)`."""
        if self._count + len(inputs) > MOST_WAITING:
            raise Overloaded
        request = _Request(model, inputs, asyncio.get_running_loop().create_future())
        self._waiting.append(request)
        self._count += len(inputs)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await request.answered

    async def _work(self) -> None:
        while self._waiting:
            batch = [self._waiting.popleft()]
            size = len(batch[0].inputs)
            while (
                self._waiting
                and self._waiting[0].model is batch[0].model
                and size + len(self._waiting[0].inputs) <= MOST_AT_ONCE
            ):
                batch.append(self._waiting.popleft())
                size += len(batch[-1].inputs)
            self._count -= size
            await self._answer(batch)

    async def _answer(self, batch: Sequence[_Request]) -> None:
        inputs, loop = [one for request in batch for one in request.inputs], asyncio.get_running_loop()
        try:
            outputs = iter(await loop.run_in_executor(self._thread, batch[0].model.predict_read, inputs))
        except Exception as error:
            if len(batch) > 1:  # One request's fault is not the others'.
                for request in batch:
                    await self._answer([request])
            elif not batch[0].answered.done():
                logger.error("A prediction failed with %s.", type(error).__name__)
                batch[0].answered.set_exception(error if isinstance(error, UserError) else Failed())
            return
        for request in batch:
            own = [next(outputs) for _ in request.inputs]
            if not request.answered.done():
                request.answered.set_result(own)
