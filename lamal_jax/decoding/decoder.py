"""Continuous batching: each row of a running batch takes the next request when its own is finished.

Axes: as in `loop`.
"""

import functools
import itertools
import math
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lamal_jax.decoding.labels import FREE, ROOT, LabelTree
from lamal_jax.decoding.loop import DecodeState, Prompts, decode, prefill, take_rows
from lifelong_jax.backbones.interface import CausalLM
from lifelong_jax.devices import REPLICATED, SHARDED, Devices, fetch
from lifelong_jax.state import Tree
from lifelong_jax.training.progress import progress_bar

FEW_ROWS = 8  # On a CPU, a step this small mostly waits for the weights to be read.


class Request(NamedTuple):
    prompt: Sequence[int]
    most_tokens: int  # To generate, EOS included.
    seed: int = 0  # A request's draws depend on this alone, not on its row or its neighbours.
    leanings_C: np.ndarray | None = None  # Added to each label's logits, when choosing among labels.

    @property
    def length(self) -> int:
        return len(self.prompt) + self.most_tokens


class Finished(NamedTuple):
    tokens: list[int]
    label: int  # These two count only for a request that chose among labels.
    probability: float


@dataclass(frozen=True)
class Decoder:
    """Generates for any number of requests, on all devices."""

    backbone: CausalLM
    outputs: int  # Only tokens below this id are generated.
    eos: int
    devices: Devices
    cache_bytes: float = math.inf  # For the KV cache on a device, though it always gets a few rows.

    def generate(
        self, params: Tree, requests: Sequence[Request], top_k: int, title: str | None = None
    ) -> list[list[int]]:
        """Each request's new tokens, which end with EOS unless it ran out of room.

        Args:
            params: The weights.
            requests: The prompts.
            top_k: Each token is drawn among this many: 1 is greedy, and 0 takes the whole distribution.
            title: Names a progress bar. Without it there is none.
        """
        return [one.tokens for one in self._finish(params, requests, top_k, FREE, title)]

    def choose(
        self, params: Tree, requests: Sequence[Request], labels: LabelTree, title: str | None = None
    ) -> list[Finished]:
        """Greedily gives each request one of the `labels`. It must have room for their `depth`."""
        return self._finish(params, requests, 1, labels, title)

    def warm_up(self, params: Tree, longest: int) -> None:
        """Compiles the programs for greedy requests of up to `longest` tokens, a few or many at a time."""
        lengths = sorted({min(longest, 1 << bits) for bits in range(6, 20)})
        for length, count in itertools.product(lengths, (1, FEW_ROWS * self.devices.count + 1)):
            self.generate(
                params, [Request([self.eos] * max(length - 2, 2), 1 + n % 2) for n in range(count)], 1
            )

    def _finish(
        self, params: Tree, requests: Sequence[Request], top_k: int, labels: LabelTree, title: str | None
    ) -> list[Finished]:
        groups = defaultdict(list)  # Short requests do not attend over the long ones' cache.
        smallest = 64 if self.devices.platform == "cpu" else 256
        for index, request in enumerate(requests):
            groups[max(smallest, 1 << (request.length - 1).bit_length())].append(index)
        params = self.devices.put(params)
        outputs: dict[int, Finished] = {}
        with progress_bar(title, len(requests), "row") as bar:
            for capacity, indices in sorted(groups.items()):
                batch = _RunningBatch(self, capacity, len(indices), top_k, labels)
                waiting = deque((index, requests[index]) for index in indices)
                while waiting or batch.occupied:
                    finished = batch.advance(params, waiting)
                    outputs |= finished
                    bar.update(len(finished))
        return [outputs[index] for index in range(len(requests))]


class _RunningBatch:
    """The host's view of the requests being decoded. All hosts keep the same."""

    def __init__(self, decoder: Decoder, capacity: int, requests: int, top_k: int, labels: LabelTree) -> None:
        devices, size = decoder.devices, decoder.backbone.architecture
        row_size = capacity * size.layers * size.kv_heads * size.head_width
        if devices.platform == "cpu":
            few = requests <= FEW_ROWS * devices.count
            rows = FEW_ROWS if few else min(64, max(FEW_ROWS, 8192 // capacity))
            self._read_shape = (1, capacity) if few else (max(256 // capacity, 1), max(capacity, 128))
        else:
            rows = min(max(8, 2**29 // row_size), 256)
            self._read_shape = (max(4096 // capacity, 1), capacity)
        row_bytes = 2 * row_size * jnp.dtype(decoder.backbone.dtype).itemsize
        rows = int(min(rows, max(FEW_ROWS, decoder.cache_bytes / row_bytes)))
        self._devices, self._labels, self._edges = devices, labels, devices.put(labels.edges)
        self._read, self._take = _cache_programs(decoder.backbone, devices)
        self._run = _decode_program(decoder, top_k)
        zeros = functools.partial(np.zeros, (devices.count, rows))
        self._state = DecodeState(
            tokens_BM=np.zeros((devices.count, rows, capacity), np.int32),
            position_B=zeros(np.int32),
            last_B=zeros(np.int32),
            seed_B=zeros(np.uint32),
            active_B=zeros(bool),
            node_B=zeros(np.int32),
            log_probability_B=zeros(np.float32),
            bias_BE=np.zeros((devices.count, rows, len(labels.edges.parent_E)), np.float32),
        )
        self._kv_cache = decoder.backbone.empty_kv_cache(
            (devices.count, rows), capacity, device=devices.sharding(SHARDED)
        )
        # From (device, row) to the request's index and its prompt's length.
        self.occupied: dict[tuple[int, int], tuple[int, int]] = {}

    def advance(self, params: Tree, waiting: deque[tuple[int, Request]]) -> dict[int, Finished]:
        """Fills the free rows, then decodes until a good share is free again."""
        while self._admit(params, waiting):
            pass
        if waiting:
            # One-token prompts cost nothing to admit, so their rows are refilled sooner.
            share = 0.05 if len(waiting[0][1].prompt) == 1 else 0.25
            until = min(len(self.occupied) - 1, int((1 - share) * self._state.active_B.size))
        else:
            until = self._shrink()
        put = self._devices.put
        self._kv_cache, state = self._run(
            params, self._kv_cache, put(self._state, SHARDED), self._edges, put(np.int32(until))
        )
        self._state = jax.tree.map(np.array, fetch(state))
        finished = {}
        for row in [row for row in self.occupied if not self._state.active_B[row]]:
            index, start = self.occupied.pop(row)
            own = DecodeState(*(field[row] for field in self._state))
            tokens = own.tokens_BM[start : own.position_B + 1].tolist()
            finished[index] = Finished(tokens, ~int(own.node_B), math.exp(own.log_probability_B))
        return finished

    def _shrink(self) -> int:
        """Moves the last few requests to fewer rows, or says how many must be left before it can."""
        if self._devices.platform != "cpu" or self._state.active_B.shape[1] == FEW_ROWS:
            return 0
        if len(self.occupied) > FEW_ROWS:
            return FEW_ROWS
        kept = np.argsort(~self._state.active_B, axis=1, kind="stable")[:, :FEW_ROWS]
        self._kv_cache = self._take(self._kv_cache, self._devices.put(kept, SHARDED))
        self._state = DecodeState(*(field[np.arange(len(kept))[:, None], kept] for field in self._state))
        self.occupied = {
            (device, kept[device].tolist().index(row)): request
            for (device, row), request in self.occupied.items()
        }
        return 0

    def _admit(self, params: Tree, waiting: deque[tuple[int, Request]]) -> bool:
        """Seats the requests whose prompts fit in one packed read. Says whether another read is worth it."""
        state, (read_rows, length) = self._state, self._read_shape
        devices, count = state.active_B.shape
        prompts = Prompts(
            *(np.full((devices, read_rows, length), value, np.int32) for value in (0, 0, count))
        )
        used = np.zeros((devices, read_rows), int)
        free = [
            (device, row)
            for row in range(count)
            for device in range(devices)
            if not state.active_B[device, row]
        ]
        for device, row in free:
            read_row = used[device].argmin()
            room = length - used[device, read_row]
            fitting = (n for n in range(min(len(waiting), 16)) if len(waiting[n][1].prompt) - 1 <= room)
            if (chosen := next(fitting, None)) is None:
                continue
            index, request = waiting[chosen]
            del waiting[chosen]
            read = len(request.prompt) - 1  # The last token is read by the first decoding step.
            at = (device, read_row, slice(used[device, read_row], used[device, read_row] + read))
            prompts.tokens_RL[at], prompts.positions_RL[at] = request.prompt[:-1], range(read)
            prompts.batch_rows_RL[at] = row
            used[device, read_row] += read
            state.tokens_BM[device, row, : read + 1] = request.prompt
            values = (read, request.length - 1, request.seed, True, ROOT, 0, 0)
            for field, value in zip(state[1:], values, strict=True):
                field[device, row] = value
            if request.leanings_C is not None:
                state.bias_BE[device, row, : len(self._labels.below_EC)] = self._labels.bias(
                    request.leanings_C
                )
            self.occupied[device, row] = (index, read + 1)
        if used.any():
            self._kv_cache = self._read(params, self._kv_cache, self._devices.put(prompts, SHARDED))
        unseated = min(state.active_B.size - len(self.occupied), len(waiting))
        seated = len(free) - (state.active_B.size - len(self.occupied))
        return seated > 0 and unseated > 0 and unseated >= min(seated, len(waiting))


@functools.lru_cache(maxsize=4)
def _cache_programs(backbone: CausalLM, devices: Devices) -> tuple[Any, Any]:
    read = devices.map(
        functools.partial(prefill, backbone), (REPLICATED, SHARDED, SHARDED), SHARDED, donate=[1]
    )
    return read, devices.map(take_rows, (SHARDED, SHARDED), SHARDED)


@functools.lru_cache(maxsize=8)
def _decode_program(decoder: Decoder, top_k: int) -> Any:
    run = functools.partial(decode, decoder.backbone, decoder.outputs, decoder.eos, top_k)
    return decoder.devices.map(
        run, (REPLICATED, SHARDED, SHARDED, REPLICATED, REPLICATED), (SHARDED, SHARDED), donate=[1]
    )
