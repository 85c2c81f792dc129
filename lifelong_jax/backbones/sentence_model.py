"""A pretrained sentence encoder as a run records it: its network, its tokenizer, its pooling and its prefix.

The last two are read from the files that sentence-transformers writes. A plain encoder is mean-pooled.
"""

import re
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from lifelong_jax.backbones import huggingface
from lifelong_jax.backbones.huggingface import Base, EncoderBase
from lifelong_jax.backbones.interface import Encoder
from lifelong_jax.errors import UserError
from lifelong_jax.state import Tree, record

_POOLINGS = {"mean_tokens": "mean", "cls_token": "cls", "max_tokens": "max"}  # By their older names.


@record("sentence_model")
@dataclass(frozen=True)
class SentenceModel:
    """All of an encoder but its weights."""

    config: dict[str, Any]  # Hugging Face's.
    tokenizer: str  # As JSON.
    pooling: str  # "mean", "cls" or "max".
    prefix: str  # Stands before every text.
    lowercase: bool
    longest: int  # The tokens that are read at once.


def read(name: str, prefix: str = "") -> tuple[SentenceModel, EncoderBase, Tree]:
    """Opens an encoder by hub name or folder, with its weights. A `prefix` takes the place of its own."""
    base, config, tokenizer, backbone, params = huggingface.read(name, Encoder)
    modules, pooling = huggingface.read_json(base, "modules.json") or [], {"pooling_mode": "mean"}
    for module in modules:
        kind = module["type"].rpartition(".")[2]
        if kind == "Pooling":
            pooling = huggingface.read_json(base, f"{module['path']}/config.json") or pooling
        elif kind not in ("Transformer", "Normalize"):
            raise UserError(f"The encoder {name} has a {kind} module, which is not implemented.")
    own, prompts = (
        (huggingface.read_json(base, file) if modules else None) or {}
        for file in ("sentence_bert_config.json", "config_sentence_transformers.json")
    )
    prefix = prefix or _own_prefix(base, prompts)
    if prefix and not pooling.get("include_prompt", True):
        raise UserError(f"The encoder {name} leaves its prompt out of its pooling, which is not implemented.")
    longest = min(own.get("max_seq_length") or 512, backbone.architecture.positions)
    lowercase = bool(own.get("do_lower_case"))
    model = SentenceModel(config, tokenizer, _mode(name, pooling), prefix, lowercase, longest)
    return model, EncoderBase(**vars(base)), params


def _mode(name: str, pooling: dict[str, Any]) -> str:
    older = [key.removeprefix("pooling_mode_") for key, on in pooling.items() if on and "_mode_" in key]
    mode = pooling.get("pooling_mode") or "+".join(_POOLINGS.get(one, one) for one in older)
    if mode not in _POOLINGS.values():
        raise UserError(f"The encoder {name} pools by {mode}; only mean, cls and max are implemented.")
    return mode


def _own_prefix(base: Base, settings: dict[str, Any]) -> str:
    """The prompt for classifying, else the default one. E5 names its own only in its model card."""
    prompts = {key.lower(): text for key, text in (settings.get("prompts") or {}).items()}
    named = prompts.get("classification") or prompts.get(str(settings.get("default_prompt_name")).lower())
    return named or ("query: " if re.search(r"(^|-)e5-", PurePath(base.name).name) else "")
