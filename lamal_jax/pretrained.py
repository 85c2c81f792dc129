"""Hugging Face models, by hub name or folder, and the names of their weights."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from flax import traverse_util
from safetensors.numpy import load_file

from lamal_jax.layers import ACTIVATIONS, Architecture
from lifelong_jax.errors import UserError, unknown
from lifelong_jax.step import Tree

KNOWN = (
    "distilbert/distilgpt2",
    *(f"openai-community/gpt2{size}" for size in ("", "-medium", "-large", "-xl")),
    "google-bert/bert-base-uncased",
)
_FILES = ["config.json", "model*.safetensors", "tokenizer*.json", "vocab.*", "merges.txt", "*_tokens*.json"]


class Pretrained(NamedTuple):
    config: dict[str, Any]
    tokenizer: str  # Serialised.
    weights: dict[str, np.ndarray]


def read(name: str, model_type: str, prefix: str) -> Pretrained:
    """Runs no code from the model's folder, and reads no pickle. `prefix` is cut from weights' names."""
    folder = _find(name)
    files = sorted(folder.glob("model*.safetensors"))
    if not files or not (folder / "config.json").is_file():
        raise UserError(f"The model {name} needs a config.json and weights in model.safetensors.")
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # It would ask for PyTorch.
    from transformers import AutoConfig, AutoTokenizer

    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if config.model_type != model_type:
        raise UserError(f"This method needs a {model_type} model, and {name} is a {config.model_type}.")
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False).backend_tokenizer
    weights = {
        key.removeprefix(prefix): value.astype(np.float32, copy=False)
        for file in files
        for key, value in load_file(file).items()
    }
    return Pretrained(config.to_dict(), tokenizer.to_str(), weights)


def _find(name: str) -> Path:
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=_FILES))
    except Exception as error:  # The hub's client raises its own errors and its HTTP library's.
        hint = "" if name in KNOWN else f" {unknown('model', name, KNOWN)}"
        raise UserError(
            f"{name} is not a folder, and the hub did not give it ({type(error).__name__}).{hint}"
        ) from None


def gpt2_architecture(config: Mapping[str, Any]) -> Architecture:
    usual = {
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "tie_word_embeddings": True,
    }
    for field, value in usual.items():
        if config.get(field, value) != value:
            raise UserError(f"GPT-2 models with {field}={config[field]} are not supported.")
    if config["activation_function"] not in ACTIVATIONS:
        raise unknown("activation", config["activation_function"], ACTIVATIONS)
    return Architecture(
        layers=config["n_layer"],
        width=config["n_embd"],
        heads=config["n_head"],
        hidden=config["n_inner"] or 4 * config["n_embd"],
        positions=config["n_positions"],
        activation=config["activation_function"],
        epsilon=config["layer_norm_epsilon"],
    )


def gpt2_names(layers: int) -> dict[str, str]:
    """Our path of each weight, and PyTorch's name for it. The shapes are the same."""
    parts = {
        "attention_norm": "ln_1",
        "attention/qkv": "attn.c_attn",
        "attention/out": "attn.c_proj",
        "mlp_norm": "ln_2",
        "mlp/up": "mlp.c_fc",
        "mlp/down": "mlp.c_proj",
    }
    modules = {
        f"block_{n}/{ours}": f"h.{n}.{theirs}" for n in range(layers) for ours, theirs in parts.items()
    }
    names = {"tokens": "wte.weight", "positions": "wpe.weight"}
    for ours, theirs in (modules | {"norm": "ln_f"}).items():
        names[f"{ours}/{'scale' if ours.endswith('norm') else 'kernel'}"] = f"{theirs}.weight"
        names[f"{ours}/bias"] = f"{theirs}.bias"
    return names


def gpt2_params(weights: Mapping[str, np.ndarray], layers: int) -> Tree:
    return traverse_util.unflatten_dict({k: weights[name] for k, name in gpt2_names(layers).items()}, sep="/")
