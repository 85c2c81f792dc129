"""A trained model as a Hugging Face folder that PyTorch's `from_pretrained` loads."""

import json
from pathlib import Path
from typing import Any

from safetensors.numpy import save_file

from lamal_jax.model import Description, LanguageModel
from lamal_jax.text.vocabulary import open_tokenizer
from lifelong_jax.backbones import huggingface
from lifelong_jax.devices import fetch
from lifelong_jax.state import State

_CARD = """\
---
library_name: transformers
pipeline_tag: text-generation
---

# A {family} model trained with lifelong-jax

One model for {count} task(s). It answers greedily and is not told which task an input belongs to.

The prompt is {prompt}. Each text is tokenised on its own, after a space.
Prompt and answer together take at most {length} tokens; a longer context is cut at its end.

```python
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def answer(folder, context, question):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder)
    context, question = (
        tokenizer(" " + text, add_special_tokens=False, split_special_tokens=True).input_ids if text else []
        for text in (context, question)
    )
    context = context[: max({room} - len(question), 0)]
    prompt = {expression}
    output = model.generate(torch.tensor([prompt]), max_new_tokens=min({most}, {length} - len(prompt)))
    return tokenizer.decode(output[0, len(prompt) :], skip_special_tokens=True).strip()
```
"""


def write(model: LanguageModel, state: State, folder: Path) -> None:
    """Fills `folder`. The model keeps ANS and GEN; task tokens serve only replay, and are left out."""
    vocabulary, form = model.vocabulary, model.form
    described, backbone = state[Description], model.backbone
    params = backbone.map_token_tables(lambda table_VD: table_VD[: vocabulary.gen + 1], fetch(state.params))
    weights = huggingface.named_weights(backbone, params)
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})

    tokenizer = open_tokenizer(vocabulary.serialised)
    added = ["__ans__", "__gen__"]
    while any(tokenizer.token_to_id(token) is not None for token in added):  # Its base was itself an export.
        added = [f"{token}_" for token in added]
    tokenizer.add_special_tokens(added)
    tokenizer.save(str(folder / "tokenizer.json"))

    eos, most = vocabulary.eos, described.longest_answer
    files: dict[str, dict[str, Any]] = {
        "config.json": described.config
        | {"vocab_size": vocabulary.gen + 1, "architectures": [backbone.torch_class], "dtype": "float32"},
        "generation_config.json": {
            "do_sample": False,
            "eos_token_id": eos,
            "pad_token_id": eos,
            "max_new_tokens": most,
            "suppress_tokens": [vocabulary.gen],
        },
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "eos_token": tokenizer.id_to_token(eos),
            "model_max_length": form.max_length,
            "clean_up_tokenization_spaces": False,
            # Else transformers 4 also gives `token_type_ids`, which some families add to their input.
            "model_input_names": ["input_ids", "attention_mask"],
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=1), encoding="utf-8")

    texts = ["question", "context"] if form.question_first else ["context", "question"]
    card = _CARD.format(
        count=len(described.tasks),
        family=described.config["model_type"],
        prompt=", ".join([*([f"`{added[1]}`"] if form.one_pass else []), *texts, f"`{added[0]}`"]),
        expression=" + ".join(
            [*([f"[{vocabulary.gen}]"] if form.one_pass else []), *texts, f"[{vocabulary.ans}]"]
        ),
        length=form.max_length,
        room=form.max_length - 2 - min(most, form.max_length // 2),
        most=most,
    )
    (folder / "README.md").write_text(card, encoding="utf-8")
