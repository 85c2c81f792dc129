"""Serves decoding requests from a pool of slots, each taking the next request when its own is finished.

Axes: as in `slots`.
"""

import functools
import math
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lamal_jax.gpt2 import GPT2
from lamal_jax.layers import KeyValues
from lamal_jax.slots import Prompts, Slots, decode, read_prompts, take_slots
from lifelong_jax.devices import SPLIT, WHOLE, Devices, fetch
from lifelong_jax.progress import progress_bar
from lifelong_jax.step import Tree

FEW_SLOTS = 8  # On a CPU, a step this small mostly waits for the weights to be read.


class Request(NamedTuple):
    prompt: Sequence[int]
    most_tokens: int  # To generate, EOS included.
    seed: int = 0  # A request's draws depend on this alone, not on its slot or its neighbours.

    @property
    def length(self) -> int:
        return len(self.prompt) + self.most_tokens


@dataclass(frozen=True)
class Decoder:
    model: GPT2
    outputs: int
    eos: int
    devices: Devices
    cache_bytes: float = math.inf  # For the KV cache on a device, though it always gets a few slots.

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
            few = requests <= FEW_SLOTS * devices.count
            slots = FEW_SLOTS if few else min(64, max(FEW_SLOTS, 8192 // capacity))
            self._read_shape = (1, capacity) if few else (max(256 // capacity, 1), max(capacity, 128))
        else:
            slots = max(8, 2**29 // (capacity * size.layers * size.width))
            slots = min(slots, 256)
            self._read_shape = (max(4096 // capacity, 1), capacity)
        slot_bytes = 2 * size.layers * capacity * size.width * jnp.dtype(decoder.model.dtype).itemsize
        slots = int(min(slots, max(FEW_SLOTS, decoder.cache_bytes / slot_bytes)))
        self._devices = devices
        self._read, self._take = _cache_programs(decoder.model, devices)
        self._run = _decode_program(decoder, top_k)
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
        if waiting:
            # One-token prompts cost nothing to admit, so their slots are refilled sooner.
            share = 0.05 if len(waiting[0][1].prompt) == 1 else 0.25
            until = min(len(self.occupied) - 1, int((1 - share) * self._slots.active_B.size))
        else:
            until = self._shrink()
        put = self._devices.put
        self._caches, slots = self._run(params, self._caches, put(self._slots, SPLIT), put(np.int32(until)))
        self._slots = jax.tree.map(np.array, fetch(slots))
        finished = {}
        for slot in [slot for slot in self.occupied if not self._slots.active_B[slot]]:
            index, start = self.occupied.pop(slot)
            finished[index] = self._slots.tokens_BM[slot][start : self._slots.position_B[slot] + 1].tolist()
        return finished

    def _shrink(self) -> int:
        """Moves the last few requests to fewer slots, or says how many must be left before it can."""
        if self._devices.platform != "cpu" or self._slots.active_B.shape[1] == FEW_SLOTS:
            return 0
        if len(self.occupied) > FEW_SLOTS:
            return FEW_SLOTS
        kept = np.argsort(~self._slots.active_B, axis=1, kind="stable")[:, :FEW_SLOTS]
        self._caches = self._take(self._caches, self._devices.put(kept, SPLIT))
        self._slots = Slots(*(field[np.arange(len(kept))[:, None], kept] for field in self._slots))
        self.occupied = {
            (device, kept[device].tolist().index(slot)): request
            for (device, slot), request in self.occupied.items()
        }
        return 0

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
            values = (read, request.length - 1, request.seed, True)
            for field, value in zip(slots[1:], values, strict=True):
                field[device, slot] = value
            self.occupied[device, slot] = (index, read + 1)
        if used.any():
            self._caches = self._read(params, self._caches, self._devices.put(prompts, SPLIT))
        unseated = min(slots.active_B.size - len(self.occupied), len(waiting))
        seated = len(free) - (slots.active_B.size - len(self.occupied))
        return seated > 0 and unseated > 0 and unseated >= min(seated, len(waiting))


@functools.lru_cache(maxsize=4)
def _cache_programs(model: GPT2, devices: Devices) -> tuple[Any, Any]:
    read = devices.map(functools.partial(read_prompts, model), (WHOLE, SPLIT, SPLIT), SPLIT, donate=[1])
    return read, devices.map(take_slots, (SPLIT, SPLIT), SPLIT)


@functools.lru_cache(maxsize=8)
def _decode_program(decoder: Decoder, top_k: int) -> Any:
    run = functools.partial(decode, decoder.model, decoder.outputs, decoder.eos, top_k)
    return decoder.devices.map(run, (WHOLE, SPLIT, SPLIT, WHOLE), (SPLIT, SPLIT), donate=[1])
