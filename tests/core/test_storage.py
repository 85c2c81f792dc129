"""Records, parts, and the split into trained and frozen weights."""

import json
from dataclasses import dataclass
from typing import Any

import chex
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lifelong_jax.freezing import Frozen, freeze
from lifelong_jax.state import Part, State, record
from lifelong_jax.storage import codec, parts
from lifelong_jax.storage.checkpoints import Unreadable
from lifelong_jax.storage.run_folder import RunFolder


@record("test.box")
@dataclass(frozen=True)
class Box:
    content: Any


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: (
        st.lists(inner, max_size=3).map(tuple)
        | st.dictionaries(st.sampled_from("ab"), inner)
        | inner.map(Box)
    ),
)


@given(VALUES)
def test_a_value_comes_back_from_json(value):
    content, arrays = codec.encode(value)
    assert codec.decode(json.loads(json.dumps(content)), arrays) == value


def test_what_is_no_record_is_not_stored():
    with pytest.raises(TypeError, match="cannot be stored"):
        codec.encode(Box({1, 2}))


@pytest.mark.parametrize("array", [np.float32([[1, 2], [3, 4]]).T, np.zeros((0, 3), np.uint32), np.array(7)])
def test_a_part_is_written_once_and_checked_when_read(array, tmp_path):
    folder, part = RunFolder(tmp_path), Part("task-1", Box({"é": array}))
    file = folder.parts / parts.store(folder, part)
    written = file.stat().st_ino
    loaded = parts.load(folder, file.name)
    np.testing.assert_array_equal(loaded.value.content["é"], array, strict=True)
    assert (parts.store(folder, part), parts.store(folder, loaded), file.stat().st_ino) == (
        file.name,
        file.name,
        written,
    )
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    for name in (file.name, f"../{file.name}"):
        with pytest.raises(Unreadable):
            parts.load(folder, name)


@given(
    st.lists(
        st.tuples(st.integers(0, 3), st.sets(st.sampled_from(["table", "cell/a", "cell/b"]))), max_size=4
    )
)
def test_trained_and_frozen_weights_add_up_to_the_whole(steps):
    rng = np.random.default_rng(0)
    state = State({"params": {"table": rng.random((2, 2)), "cell": {"a": rng.random(3), "b": rng.random(1)}}})
    frozen_rows, frozen_paths = 0, set()
    for added, paths in steps:
        state, table = freeze(state, "part", paths.__contains__), state.params["table"]
        frozen_rows, frozen_paths = len(table) if "table" in paths else frozen_rows, frozen_paths | paths
        state = state.with_arrays(params=state.params | {"table": np.vstack([table, rng.random((added, 2))])})
    frozen = Frozen.of(state)
    trained = frozen.trained(state.params)
    assert len(trained.get("table", ())) == len(state.params["table"]) - frozen_rows
    assert frozen.mask(state.params)["cell"] == {name: f"cell/{name}" in frozen_paths for name in "ab"}
    assert {*trained.get("cell", ())} == {name for name in "ab" if f"cell/{name}" not in frozen_paths}
    chex.assert_trees_all_equal(frozen.whole(trained), state.params)


def test_a_method_that_rewrites_frozen_weights_does_not_lose_them():
    state = freeze(State({"params": {"w": np.ones(2)}}), "part", bool).with_arrays(params={"w": np.zeros(2)})
    assert Frozen.of(state).whole({})["w"].tolist() == [0, 0]
