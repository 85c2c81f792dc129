import heapq

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lifelong_jax.step import AXIS
from lifelong_jax.training.packing import EMPTY, deal, fill
from lifelong_jax.training.projection import project

LENGTHS = st.lists(st.integers(1, 50), min_size=1, max_size=30)


@given(LENGTHS, st.integers(1, 6), st.booleans())
def test_dealt_batches_hold_each_sequence_once_and_differ_by_at_most_one(lengths, batches, greedy):
    lengths = np.array(lengths)
    members = deal(np.arange(len(lengths)), lengths, batches, greedy)
    assert sorted(members[members != EMPTY]) == list(range(len(lengths)))
    assert np.ptp(np.where(members == EMPTY, 0, lengths[members]).sum(1)) <= lengths.max()


@given(LENGTHS, st.integers(1, 6))
def test_filling_equals_a_heap_of_rows(lengths, rows):
    ends, expected = [(0, row) for row in range(rows)], {}
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        expected[index] = end, row = ends[0]
        heapq.heapreplace(ends, (end + lengths[index], row))
    row_UB, start_UB, longest_U = fill(np.array([[1] * (len(lengths) + 2), [*lengths, 0, 0]]), rows)
    assert {index: (start_UB[1, index], row_UB[1, index]) for index in expected} == expected
    assert longest_U[1] == max(ends)[0]


@pytest.mark.parametrize(
    ("reference", "expected"),
    [([-2, 0], [0, 4]), ([-1, 0.5], [2.2, 4.4]), ([1, 0], [3, 4]), ([0, 0], [3, 4])],
)
def test_a_projection_worked_by_hand_from_two_devices_shares(reference, expected):
    shares = jnp.float32([[5, 1], [-2, 3]]), jnp.float32([[7, 7], np.subtract(reference, 7)])
    np.testing.assert_allclose(jax.vmap(project, axis_name=AXIS)(*shares).sum(0), expected, atol=1e-5)
