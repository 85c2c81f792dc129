"""A closed set of labels as a tree of tokens, which decoding walks down until one label is left.

At each fork the model's probabilities are taken among the branches alone, so the labels' add up to 1.
Axes: E edges, C labels.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

ROOT = 0
_LEAST_EDGES = 1024  # Most sets of labels then have one shape, and share a program with free text.


class Edges(NamedTuple):
    parent_E: Any  # A node, or -1 on padding.
    token_E: Any
    child_E: Any  # A node, or `~label` if only that one is left.


@dataclass(frozen=True)
class LabelTree:
    edges: Edges
    below_EC: np.ndarray  # Whether a label lies beyond an edge.
    depth: int

    @classmethod
    def of(cls, labels: Sequence[Sequence[int]]) -> LabelTree:
        """From each label's tokens, with EOS. With no label, the tree leaves decoding free."""
        edges: list[tuple[int, int, int, list[int]]] = []
        nodes = [(0, list(range(len(labels))))]  # Each one's depth and labels.
        for node, (depth, members) in enumerate(nodes):
            branches = defaultdict(list)
            for member in members:
                branches[labels[member][depth]].append(member)
            for token, below in branches.items():
                is_fork = any(labels[member] != labels[below[0]] for member in below)
                edges.append((node, token, len(nodes) if is_fork else ~below[0], below))
                nodes += [(depth + 1, below)] if is_fork else []
        size = max(_LEAST_EDGES, 1 << (len(edges) - 1).bit_length())
        table, below_EC = np.full((size, 3), (-1, 0, 0), np.int32), np.zeros((len(edges), len(labels)), bool)
        for number, (*edge, below) in enumerate(edges):
            table[number], below_EC[number, below] = edge, True
        return cls(Edges(*table.T), below_EC, nodes[-1][0] + 1)

    def bias(self, leanings_C: np.ndarray) -> np.ndarray:
        """For each real edge, the most that a label beyond it adds to its logit."""
        return np.where(self.below_EC, leanings_C, -np.inf).max(axis=1)


FREE = LabelTree.of([])
