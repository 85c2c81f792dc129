"""A trained model as a Hugging Face folder that PyTorch's `from_pretrained` loads, and that we open too."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict
from safetensors.numpy import save_file

from lamal_jax import model_card
from lamal_jax.model import Description, LanguageModel, pretrained
from lamal_jax.text import questions
from lamal_jax.text.questions import Question
from lamal_jax.text.vocabulary import open_tokenizer
from lifelong_jax.backbones import families, huggingface, lora
from lifelong_jax.backbones.huggingface import Base, EncoderBase
from lifelong_jax.backbones.interface import CausalLM
from lifelong_jax.devices import fetch
from lifelong_jax.state import State, Tree
from lifelong_jax.storage import exports
from lifelong_jax.storage.exports import Files, Opened

FILES = Files("lifelong.json", "lifelong.safetensors")
_FOR_TORCH = {"format": "pt"}


def write(model: LanguageModel, state: State, config: ConfigDict, folder: Path) -> None:
    """Fills `folder` with one set of weights, any LoRA merged into them."""
    described, params = state[Description], fetch(state.params)
    if model.base:
        params = lora.merged(lora.Adapted(pretrained(state, model.backbone, model.vocabulary), params))
    _write_model(model, described, params, folder)
    has_labels = _write_labels(described.questions, folder)
    (folder / "README.md").write_text(model_card.text(model, described, False, has_labels), encoding="utf-8")
    exports.write(
        FILES, config.to_dict() | {"lora_rank": 0}, State({"params": {}}).with_records(described), folder
    )


def write_adapters(
    model: LanguageModel, state: State, adapters: Sequence[Tree], config: ConfigDict, folder: Path
) -> None:
    """Fills `folder` with the base, and with a folder in PEFT's format for each task's adapter."""
    described = state[Description]
    _write_model(model, described, pretrained(state, model.backbone, model.vocabulary), folder)
    for task, adapter in zip(described.tasks, adapters, strict=True):
        own = folder / "adapters" / re.sub(r"[/\\]|^\.", lambda mark: f"%{ord(mark[0]):02X}", task.name)
        own.mkdir(parents=True)
        settings, weights = lora.for_peft(model.backbone, adapter)
        save_file(weights, own / "adapter_model.safetensors", metadata=_FOR_TORCH)
        _write_json(own / "adapter_config.json", settings)
        _write_labels(task.questions, own, always=True)
    (folder / "README.md").write_text(model_card.text(model, described, True, True), encoding="utf-8")
    exports.write(FILES, config.to_dict(), state.without(Base).without(EncoderBase), folder)


def read(folder: Path) -> Opened:
    """What either of the two has written."""
    state, settings = exports.read(FILES, folder)
    base, _ = Base.find(str(folder.absolute()))
    if settings["lora_rank"]:
        return state.with_records(base), settings
    params = huggingface.read_params(folder, families.build(state[Description].config, CausalLM))
    return state.with_arrays(params=params), settings


def _write_model(model: LanguageModel, described: Description, params: Tree, folder: Path) -> None:
    """It keeps ANS and GEN if it has them. Task tokens serve only replay, and are left out."""
    vocabulary, backbone, eos = model.vocabulary, model.backbone, model.vocabulary.eos
    tokenizer, added = (
        open_tokenizer(vocabulary.serialised),
        ["__ans__", "__gen__"] if vocabulary.adds_tokens else [],
    )
    while any(tokenizer.token_to_id(token) is not None for token in added):  # Its base was itself an export.
        added = [f"{token}_" for token in added]
    tokenizer.add_special_tokens(added)
    tokenizer.save(str(folder / "tokenizer.json"))
    size = vocabulary.ans + len(added)
    weights = huggingface.named_weights(
        backbone, backbone.map_token_tables(lambda table: table[:size], params)
    )
    save_file(weights, folder / "model.safetensors", metadata=_FOR_TORCH)

    own = {"vocab_size": size, "architectures": [backbone.torch_class], "dtype": "float32"}
    if rope := described.config.get("rope_parameters"):  # Under the names that transformers 4 reads.
        own |= {
            "rope_theta": rope["rope_theta"],
            "rope_scaling": None if rope["rope_type"] == "default" else rope,
        }
    _write_json(folder / "config.json", described.config | own)
    generation = {
        "do_sample": False,
        "eos_token_id": eos,
        "pad_token_id": eos,
        "max_new_tokens": described.longest_answer,
    }
    _write_json(
        folder / "generation_config.json",
        generation | ({"suppress_tokens": [vocabulary.gen]} if added else {}),
    )
    _write_json(
        folder / "tokenizer_config.json",
        {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "eos_token": tokenizer.id_to_token(eos),
            "model_max_length": model.form.max_length,
            "clean_up_tokenization_spaces": False,
            # Else transformers 4 also gives `token_type_ids`, which some families add to their input.
            "model_input_names": ["input_ids", "attention_mask"],
        },
    )


def _write_labels(asked: Sequence[Question], folder: Path, always: bool = False) -> bool:
    """Writes the labels of each question that has only labels as answers, and says whether there is one."""
    labels: dict[str, list[str]] = {}
    for text in sorted({one.text for one in asked if one.key == questions.key_of(one.text)}):
        sets = [asked[n].labels for n in questions.meant(text, asked)]
        labels |= {text: sorted(set().union(*sets))} if all(sets) else {}
    if labels or always:
        _write_json(folder / "labels.json", labels)
    return bool(labels)


def _write_json(file: Path, content: dict[str, Any]) -> None:
    file.write_text(json.dumps(content, indent=1), encoding="utf-8")
