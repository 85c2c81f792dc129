"""The model families by Hugging Face's `model_type`. A new one is a file, and a line here."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp

from lifelong_jax.backbones.bert import BERT
from lifelong_jax.backbones.gpt2 import GPT2
from lifelong_jax.backbones.interface import Backbone
from lifelong_jax.backbones.llama import Llama, Qwen2, Qwen3
from lifelong_jax.backbones.mpnet import MPNet
from lifelong_jax.errors import UserError

FAMILIES: dict[str, type[Backbone]] = {
    "gpt2": GPT2,
    "llama": Llama,
    "qwen2": Qwen2,
    "qwen3": Qwen3,
    "bert": BERT,
    "mpnet": MPNet,
}
# Hub names to suggest for one that is misspelt.
KNOWN_MODELS = (
    "distilbert/distilgpt2",
    *(f"openai-community/gpt2{size}" for size in ("", "-medium", "-large", "-xl")),
    *(
        f"HuggingFaceTB/SmolLM2-{size}{kind}"
        for size in ("135M", "360M", "1.7B")
        for kind in ("", "-Instruct")
    ),
    "google-bert/bert-base-uncased",
    "intfloat/e5-small-v2",
    *(f"sentence-transformers/all-{size}-v2" for size in ("MiniLM-L6", "MiniLM-L12", "mpnet-base")),
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
)


def build[Kind: Backbone](config: Mapping[str, Any], kind: type[Kind], dtype: Any = jnp.float32) -> Kind:
    """The network that a Hugging Face `config` describes.

    Args:
        config: The content of its `config.json`.
        kind: `CausalLM` or `Encoder`. A model of another kind is refused.
        dtype: The dtype to compute in.
    """
    family = FAMILIES.get(config["model_type"])
    if family is None or not issubclass(family, kind):
        names = " or ".join(name for name, one in FAMILIES.items() if issubclass(one, kind))
        raise UserError(f"This method needs a {names} model, not a {config['model_type']}.")
    return family(family.architecture_of(config), dtype)
