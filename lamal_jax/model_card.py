"""An export's README, with PyTorch code that builds the prompt and answers as we do."""

from lamal_jax.model import Description, LanguageModel

_CARD = """\
---
library_name: transformers
pipeline_tag: text-generation
---

# A {family} model trained with lifelong-jax

{summary}

Each text is tokenised on its own, after a space. Prompt and answer together take at most {length} tokens; a
longer context is cut at its end.

```python
{imports}import torch
{peft}from transformers import AutoModelForCausalLM, AutoTokenizer


def answer(folder, context, question{task}):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder){adapter}

    def encode(text, space=" "):
        tokens = tokenizer(space + text, add_special_tokens=False, split_special_tokens=True).input_ids
        return tokens if text else []
{labels}
    context, question = encode(context), encode(question)
    context = context[: max({room} - len(question), 0)]
    prompt = {prompt}
    most = min({most}, {length} - len(prompt))
    output = model.generate(torch.tensor([prompt]), max_new_tokens=most{confined})
    return tokenizer.decode(output[0, len(prompt) :], skip_special_tokens=True).strip()
```
"""
_LABELS = """
    labels = json.loads(Path({place}, "labels.json").read_bytes()).get(question, [])
    labels = [[*encode(label, {space!r}), tokenizer.eos_token_id] for label in labels]

    def allowed(_, tokens):
        written = tokens[len(prompt) :].tolist()
        return [label[len(written)] for label in labels if label[: len(written)] == written]
"""
_ONE_MODEL = "One model for {count} task(s). It answers greedily, and is not told an input's task."
_ADAPTERS = """\
A base model, and in `adapters/` a PEFT adapter for each of {count} task(s). The code below is told which
one to use. `lifelong predict` on this folder chooses by a router, which also has a say among labels."""


def text(model: LanguageModel, described: Description, has_adapters: bool, has_labels: bool) -> str:
    form, most = model.form, described.longest_answer
    lead = form.asking([])[: -len(form.frame.cue)]
    texts = ["question", "context"] if form.question_first else ["context", "question"]
    place = 'folder, "adapters", task' if has_adapters else "folder"
    return _CARD.format(
        family=described.config["model_type"],
        summary=(_ADAPTERS if has_adapters else _ONE_MODEL).format(count=len(described.tasks)),
        imports="import json\nfrom pathlib import Path\n\n" if has_labels else "",
        peft="from peft import PeftModel\n" if has_adapters else "",
        task=", task" if has_adapters else "",
        adapter='\n    model = PeftModel.from_pretrained(model, f"{folder}/adapters/{task}")'
        if has_adapters
        else "",
        labels=_LABELS.format(place=place, space=form.frame.space) if has_labels else "",
        confined=", prefix_allowed_tokens_fn=allowed if labels else None" if has_labels else "",
        prompt=" + ".join([*([str(lead)] if lead else []), *texts, str(list(form.frame.cue))]),
        length=form.max_length,
        room=form.text_length - min(most, form.max_length // 2),
        most=most,
    )
