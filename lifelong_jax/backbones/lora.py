"""LoRA (Hu et al. 2021): a frozen base, and a product of two thin matrices beside a block's dense layers.

Layers that we join, such as queries, keys and values, share their first matrix. The blocks' matrices are
stacked, which leaves the optimiser a few arrays and not hundreds.

Axes: N blocks, I inputs, O outputs, R the rank.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from lifelong_jax.backbones.interface import Backbone
from lifelong_jax.backbones.layers import LORA_SCALE
from lifelong_jax.state import Tree


class Adapted(NamedTuple):
    """A model's weights in two parts. If the base is empty, all of them are trained."""

    base: Tree
    trained: Tree  # Beside a base: "lora", and for any of its tables, more rows.


def initial(base: Tree, rank: int, seed: int) -> Tree:
    """Trained weights that change nothing of `base` yet."""
    blocks, matrices, rng = sum(name.startswith("block_") for name in base), {}, np.random.default_rng(seed)
    for (*layer, leaf), weight in sorted(flatten_dict(base["block_0"]).items()):
        if leaf == "kernel":
            inputs, outputs = weight.shape
            a_NIR = rng.uniform(-1, 1, (blocks, inputs, rank)) / np.sqrt(inputs)
            matrices[*layer, "lora_a"] = a_NIR.astype(np.float32)
            matrices[*layer, "lora_b"] = np.zeros((blocks, rank, outputs), np.float32)
    return {"lora": unflatten_dict(matrices)}


def whole(params: Adapted | Tree) -> Tree:
    """The one tree that a backbone runs on. Call it inside the compiled function."""
    if not isinstance(params, Adapted):
        return params
    base, trained = params
    if not base:
        return trained
    flat = flatten_dict(base)
    for path, weight in flatten_dict(trained).items():
        if path[0] == "lora":
            flat |= {(f"block_{n}", *path[1:]): one for n, one in enumerate(jnp.unstack(weight))}
        else:
            flat[path] = jnp.concatenate([flat[path], weight])
    return unflatten_dict(flat)


def merged(params: Adapted) -> Tree:
    """The base's own layout, with each product added to its kernel."""
    flat = flatten_dict(whole(params))
    for *layer, _ in [path for path in flat if path[-1] == "lora_a"]:
        a_IR, b_RO = (np.asarray(flat.pop((*layer, leaf))) for leaf in ("lora_a", "lora_b"))
        flat[*layer, "kernel"] = np.asarray(flat[*layer, "kernel"], np.float32) + LORA_SCALE * a_IR @ b_RO
    return unflatten_dict(flat)


def for_peft(backbone: Backbone, trained: Tree) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The contents of PEFT's `adapter_config.json` and `adapter_model.safetensors`."""
    matrices, weights, modules = flatten_dict(trained["lora"], sep="/"), dict[str, np.ndarray](), set()
    for path, source in backbone.sources().items():
        block, _, layer = path.removesuffix("/kernel").partition("/")
        if f"{layer}/lora_a" in matrices:
            number, is_linear = int(block.removeprefix("block_")), source.transposed
            a_IR, b_RO = (np.asarray(matrices[f"{layer}/lora_{half}"][number]) for half in "ab")
            for name, b_OR in source.split(b_RO.T).items():
                module = f"base_model.model.{backbone.prefix}{name.removesuffix('.weight')}"
                weights |= {f"{module}.lora_A.weight": a_IR.T.copy(), f"{module}.lora_B.weight": b_OR}
                modules.add(module.rpartition(".")[2])
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "r": len(b_RO),
        "lora_alpha": LORA_SCALE * len(b_RO),
        "target_modules": sorted(modules),
        "fan_in_fan_out": not is_linear,
    }
    return config, weights
