"""Hugging Face models, by hub name or folder, and the names of their weights."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from flax import traverse_util
from safetensors.numpy import load_file

from lamal_jax.layers import ACTIVATIONS, Architecture
from lifelong_jax.errors import UserError, first_line, is_disk_full, is_out_of_memory, unknown
from lifelong_jax.step import Tree

KNOWN = (
    "distilbert/distilgpt2",
    *(f"openai-community/gpt2{size}" for size in ("", "-medium", "-large", "-xl")),
    "google-bert/bert-base-uncased",
)
_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_VOCABULARIES = (("tokenizer.json",), ("vocab.json", "merges.txt"), ("vocab.txt",))
_LFS_POINTER = b"version https://git-lfs"


class Weights(dict[str, np.ndarray]):
    """A model's arrays by name."""

    def __missing__(self, name: str) -> np.ndarray:
        raise UserError(
            f"The model's weights lack {name}, so they are not those that its config.json describes."
        )


class Pretrained(NamedTuple):
    config: dict[str, Any]
    tokenizer: str  # Serialised.
    weights: Weights


def read(name: str, model_type: str, prefix: str) -> Pretrained:
    """Runs no code from the model's folder, and reads no pickle. `prefix` is cut from weights' names."""
    folder = Path(name).expanduser() if Path(name).expanduser().is_dir() else _download(name)
    shards = _shards(folder)
    if not shards or not (folder / "config.json").is_file():
        raise UserError(f"The model {name} needs a config.json, and weights in {_WEIGHTS} or under {_INDEX}.")
    vocabulary = next((files for files in _VOCABULARIES if all((folder / f).is_file() for f in files)), None)
    if vocabulary is None:
        raise UserError(
            f"The model {name} has no tokenizer. Put its tokenizer.json beside its weights, as "
            "tokenizer.save_pretrained(FOLDER) does."
        )
    for file in (*shards, *vocabulary):
        _check_is_fetched(folder / file)
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # It would ask for PyTorch.
    from transformers import AutoConfig, AutoTokenizer

    with _reading(f"The config.json of {name}"):
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if config.model_type != model_type:
        raise UserError(f"This method needs a {model_type} model, and {name} is a {config.model_type}.")
    with _reading(f"The tokenizer of {name}"):
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False).backend_tokenizer
    if tokenizer.get_vocab_size() > config.vocab_size:
        raise UserError(
            f"The tokenizer of {name} has {tokenizer.get_vocab_size():,} tokens, but its weights have "
            f"{config.vocab_size:,}. Give it the tokenizer that it was trained with."
        )
    weights = Weights()
    for shard in shards:
        with _reading(str(folder / shard)):
            for key, value in load_file(folder / shard).items():
                weights[key.removeprefix(prefix)] = value.astype(np.float32, copy=False)
    return Pretrained(config.to_dict(), tokenizer.to_str(), weights)


def _shards(folder: Path) -> list[str]:
    """The files that transformers would load, and none of any others that lie beside them."""
    if (folder / _WEIGHTS).is_file():
        return [_WEIGHTS]
    if not (folder / _INDEX).is_file():
        return []
    with _reading(str(folder / _INDEX)):
        return sorted(
            {Path(file).name for file in json.loads((folder / _INDEX).read_bytes())["weight_map"].values()}
        )


def _check_is_fetched(file: Path) -> None:
    if not file.is_file():
        raise UserError(f"{file} is missing, though {_INDEX} names it. Fetch the model again.")
    with file.open("rb") as opened:
        if opened.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise UserError(
                f"{file} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its folder."
            )


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each of the libraries has its own errors for a damaged file.
        if is_out_of_memory(error):
            raise
        raise UserError(f"{what} cannot be read ({first_line(error)[:200]}).") from None


def _download(name: str) -> Path:
    """File by file: unlike the client's call for a whole folder, that gives up on a stalled connection."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    def fetched(*files: str) -> bool:
        try:
            for file in files:
                hf_hub_download(name, file, revision=folder.name)
        except RemoteEntryNotFoundError:
            return False
        return True

    try:
        folder = Path(hf_hub_download(name, "config.json")).parent  # It is named by the model's commit.
        if not _shards(folder) and not fetched(_WEIGHTS):
            fetched(_INDEX)
        fetched(*_shards(folder))
        if not any(all((folder / file).exists() for file in files) for files in _VOCABULARIES):
            for file in ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"):
                fetched(file)
            any(fetched(*files) for files in _VOCABULARIES)
    except Exception as error:  # The hub's client raises its own errors and its HTTP library's.
        if is_disk_full(error):
            raise
        hint = "" if name in KNOWN else f" {unknown('model', name, KNOWN)}"
        raise UserError(
            f"{name} is not a folder, and the hub did not give it ({type(error).__name__}).{hint}"
        ) from None
    return folder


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
