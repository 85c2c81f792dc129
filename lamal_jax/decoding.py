"""Compiled decoding with a KV cache, in slots that take a new request as soon as theirs is finished.

Axes: B slots on one device, M positions in a slot, R and L the packed rows that prompts are read in.
"""

import functools
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lamal_jax import head
from lamal_jax.gpt2 import GPT2
from lamal_jax.layers import KeyValues
from lamal_jax.sampling import choose
from lifelong_jax.devices import SPLIT, WHOLE, Devices, fetch
from lifelong_jax.progress import progress_bar
from lifelong_jax.step import AXIS, Tree


class Request(NamedTuple):
    prompt: Sequence[int]
    most_tokens: int  # To generate, EOS included.
    seed: int = 0  # A request's draws depend on this alone, not on its slot or its neighbours.

    @property
    def length(self) -> int:
        return len(self.prompt) + self.most_tokens


class Slots(NamedTuple):
    tokens_BM: Any  # Prompt, then output.
    position_B: Any  # Of the newest token, which the model has yet to read.
    last_B: Any  # The position at which to stop.
    seed_B: Any
    active_B: Any


class Prompts(NamedTuple):
    tokens_RL: Any
    positions_RL: Any
    slots_RL: Any  # Out of range on padding.


@dataclass(frozen=True)
class Decoder:
    model: GPT2
    outputs: int
    eos: int
    devices: Devices

    def generate(
        self, params: Tree, requests: Sequence[Request], top_k: int, title: str | None = None
    ) -> list[list[int]]:
        """Each request's new tokens, which end with EOS unless it ran out of room."""
        groups = defaultdict(list)  # Short requests do not attend over the long ones' cache.
        smallest = 64 if self.devices.platform == "cpu" else 256
        for index, request in enumerate(requests):
            groups[max(smallest, 1 << (request.length - 1).bit_length())].append(index)
        params = self.devices.put(params)
        outputs: dict[int, list[int]] = {}
        with progress_bar(title, len(requests), "row") as bar:
            for capacity, indices in sorted(groups.items()):
                pool = _Pool(self, capacity, len(indices), top_k)
                waiting = deque((index, requests[index]) for index in indices)
                while waiting or pool.occupied:
                    finished = pool.advance(params, waiting)
                    outputs |= finished
                    bar.update(len(finished))
        return [outputs[index] for index in range(len(requests))]


class _Pool:
    """The host's view of the slots. Every host keeps the same one."""

    def __init__(self, decoder: Decoder, capacity: int, requests: int, top_k: int) -> None:
        devices, size = decoder.devices, decoder.model.architecture
        if devices.platform == "cpu":
            slots = 4 if requests <= 4 * devices.count else min(64, max(8, 8192 // capacity))
            self._read_shape = (1, capacity) if slots == 4 else (max(256 // capacity, 1), max(capacity, 128))
        else:
            slots = max(8, 2**29 // (capacity * size.layers * size.width))
            slots = min(slots, 256)
            self._read_shape = (max(4096 // capacity, 1), capacity)
        self._devices = devices
        self._read, self._run = _programs(decoder, top_k)
        zeros = functools.partial(np.zeros, (devices.count, slots))
        self._slots = Slots(
            np.zeros((devices.count, slots, capacity), np.int32),
            *map(zeros, (np.int32, np.int32, np.uint32, bool)),
        )
        shape = (devices.count, slots, size.heads, capacity, size.width // size.heads)
        blank = functools.partial(jnp.zeros, shape, decoder.model.dtype, device=devices.sharding(SPLIT))
        self._caches = [KeyValues(blank(), blank()) for _ in range(size.layers)]
        self.occupied: dict[tuple[int, int], tuple[int, int]] = {}  # Slot -> request, prompt's length.

    def advance(self, params: Tree, waiting: deque[tuple[int, Request]]) -> dict[int, list[int]]:
        """Fills the free slots, then decodes until a good share is free again."""
        while self._admit(params, waiting):
            pass
        # One-token prompts cost nothing to admit, so their slots are refilled sooner.
        share = 0.05 if waiting and len(waiting[0][1].prompt) == 1 else 0.25
        until = min(len(self.occupied) - 1, int((1 - share) * self._slots.active_B.size)) if waiting else 0
        self._caches, slots = self._run(
            params, self._caches, self._devices.put(self._slots, SPLIT), self._devices.put(np.int32(until))
        )
        self._slots = jax.tree.map(np.array, fetch(slots))
        finished = {}
        for slot in [slot for slot in self.occupied if not self._slots.active_B[slot]]:
            index, start = self.occupied.pop(slot)
            finished[index] = self._slots.tokens_BM[slot][start : self._slots.position_B[slot] + 1].tolist()
        return finished

    def _admit(self, params: Tree, waiting: deque[tuple[int, Request]]) -> bool:
        """Seats the requests whose prompts fit in one packed read. Says whether another read is worth it."""
        slots, (rows, length) = self._slots, self._read_shape
        devices, count = slots.active_B.shape
        prompts = Prompts(*(np.full((devices, rows, length), value, np.int32) for value in (0, 0, count)))
        used = np.zeros((devices, rows), int)
        free = [
            (device, slot)
            for slot in range(count)
            for device in range(devices)
            if not slots.active_B[device, slot]
        ]
        for device, slot in free:
            row = used[device].argmin()
            room = length - used[device, row]
            fitting = (n for n in range(min(len(waiting), 16)) if len(waiting[n][1].prompt) - 1 <= room)
            if (chosen := next(fitting, None)) is None:
                continue
            index, request = waiting[chosen]
            del waiting[chosen]
            read = len(request.prompt) - 1  # The last token is read by the first decoding step.
            at = (device, row, slice(used[device, row], used[device, row] + read))
            prompts.tokens_RL[at], prompts.positions_RL[at] = request.prompt[:-1], range(read)
            prompts.slots_RL[at] = slot
            used[device, row] += read
            slots.tokens_BM[device, slot, : read + 1] = request.prompt
            for field, value in zip(slots[1:], (read, request.length - 1, request.seed, True), strict=True):
                field[device, slot] = value
            self.occupied[device, slot] = (index, read + 1)
        if used.any():
            self._caches = self._read(params, self._caches, self._devices.put(prompts, SPLIT))
        unseated = min(slots.active_B.size - len(self.occupied), len(waiting))
        seated = len(free) - (slots.active_B.size - len(self.occupied))
        return seated > 0 and unseated > 0 and unseated >= min(seated, len(waiting))


@functools.lru_cache(maxsize=8)
def _programs(decoder: Decoder, top_k: int) -> tuple[Any, Any]:
    run = functools.partial(_decode, decoder, top_k)
    return _reader(decoder), decoder.devices.map(
        run, (WHOLE, SPLIT, SPLIT, WHOLE), (SPLIT, SPLIT), donate=[1]
    )


@functools.lru_cache(maxsize=4)
def _reader(decoder: Decoder) -> Any:
    def read_prompts(params: Tree, caches: list[KeyValues], prompts: Prompts) -> list[KeyValues]:
        _, seen = decoder.model.apply({"params": params}, prompts.tokens_RL, prompts.positions_RL)
        at = (prompts.slots_RL, slice(None), prompts.positions_RL)
        return jax.tree.map(
            lambda cache, new: cache.at[at].set(new.swapaxes(1, 2), mode="drop"), caches, seen
        )

    return decoder.devices.map(read_prompts, (WHOLE, SPLIT, SPLIT), SPLIT, donate=[1])


def _decode(
    decoder: Decoder, top_k: int, params: Tree, caches: list[KeyValues], slots: Slots, until: jax.Array
) -> tuple[list[KeyValues], Slots]:
    """Generates until no more than `until` slots, over all devices, are active."""
    model, each = decoder.model, jnp.arange(len(slots.active_B))
    table_VD = params["tokens"].astype(model.dtype)
    params = jax.tree.map_with_path(
        lambda path, leaf: leaf.astype(model.dtype) if path[-1].key == "kernel" else leaf, params
    )

    def draw(logits_V: jax.Array, seed: jax.Array, position: jax.Array) -> jax.Array:
        return choose(logits_V, jax.random.fold_in(jax.random.key(seed), position), top_k)

    def step(carry: tuple[Tree, Slots]) -> tuple[Tree, Slots]:
        caches, slots = carry
        newest_B1 = slots.tokens_BM[each, slots.position_B][:, None]
        hidden_B1D, written = model.apply(
            {"params": params}, newest_B1, slots.position_B[:, None], slots.tokens_BM[:, :1], caches
        )
        logits_BV = head.logits(hidden_B1D[:, 0], table_VD, decoder.outputs)
        drawn_B = jax.vmap(draw)(logits_BV, slots.seed_B, slots.position_B)
        token_B = jnp.where(slots.active_B, drawn_B, newest_B1[:, 0])
        position_B = slots.position_B + slots.active_B
        return written, slots._replace(
            tokens_BM=slots.tokens_BM.at[each, position_B].set(token_B),
            position_B=position_B,
            active_B=slots.active_B & (token_B != decoder.eos) & (position_B < slots.last_B),
        )

    return jax.lax.while_loop(
        lambda carry: jax.lax.psum(carry[1].active_B.sum(), AXIS) > until, step, (caches, slots)
    )
