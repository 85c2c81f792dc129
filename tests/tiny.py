"""Tiny models with seeded random weights, as Hugging Face folders."""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from lamal_jax import tasks
from lamal_jax.config import defaults

WIDTH, VOCABULARY = 32, 700


def _texts():
    rows = (row for name in tasks.DEMO for row in tasks.load(name, defaults()).train)
    return [f" {row.context} {row.question} {row.answers[0]}" for row in rows]


def _write(folder, config, tokenizer, shapes):
    rng = np.random.default_rng(0)
    weights = {}
    for name, shape in shapes.items():
        is_scale = name.endswith("weight") and len(shape) == 1
        weights[name] = (rng.normal(size=shape) * 0.1 + is_scale).astype(np.float32)
    folder.mkdir(parents=True, exist_ok=True)
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(json.dumps(config | {"vocab_size": VOCABULARY}))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"}))
    return folder


def _weights_and_biases(modules, bias_axis):
    return {
        f"{name}.{kind}": shape if kind == "weight" else (shape[bias_axis],)
        for name, shape in modules.items()
        for kind in ("weight", "bias")
    }


def write_gpt2(folder, layers=2):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        initial_alphabet=alphabet,
        special_tokens=["<|endoftext|>"],
        show_progress=False,
    )
    tokenizer.train_from_iterator(_texts(), trainer)
    assert tokenizer.get_vocab_size() == VOCABULARY
    block = {
        "ln_1": (WIDTH,),
        "attn.c_attn": (WIDTH, 3 * WIDTH),
        "attn.c_proj": (WIDTH, WIDTH),
        "ln_2": (WIDTH,),
        "mlp.c_fc": (WIDTH, 4 * WIDTH),
        "mlp.c_proj": (4 * WIDTH, WIDTH),
    }
    modules = {f"h.{n}.{name}": shape for n in range(layers) for name, shape in block.items()}
    shapes = {"wte.weight": (VOCABULARY, WIDTH), "wpe.weight": (256, WIDTH)}
    shapes |= _weights_and_biases(modules | {"ln_f": (WIDTH,)}, -1)
    config = {"model_type": "gpt2", "n_layer": layers, "n_embd": WIDTH, "n_head": 2, "n_positions": 256}
    return _write(folder, config | {"eos_token_id": 0, "bos_token_id": 0}, tokenizer, shapes)


def write_bert(folder, layers=1, family="bert"):
    tokenizer = Tokenizer(models.WordLevel(unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    special = ["[UNK]", "[CLS]", "[SEP]"] if family == "bert" else ["[UNK]", "[PAD]", "[SEP]", "[CLS]"]
    tokenizer.train_from_iterator(
        _texts(), trainers.WordLevelTrainer(special_tokens=special, show_progress=False)
    )
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", special.index("[CLS]")))
    block = {
        **{f"attention.self.{name}": (WIDTH, WIDTH) for name in ("query", "key", "value")},
        "attention.output.dense": (WIDTH, WIDTH),
        "attention.output.LayerNorm": (WIDTH,),
        "intermediate.dense": (2 * WIDTH, WIDTH),
        "output.dense": (WIDTH, 2 * WIDTH),
        "output.LayerNorm": (WIDTH,),
    }
    tables = {"word": VOCABULARY, "position": 32, "token_type": 2}
    if family == "mpnet":
        names = [*(f"attention.attn.{name}" for name in "qkvo"), "attention.LayerNorm", *list(block)[5:]]
        block, tables = dict(zip(names, block.values(), strict=True)), {"word": VOCABULARY, "position": 202}
    modules = {f"encoder.layer.{n}.{name}": shape for n in range(layers) for name, shape in block.items()}
    shapes = {f"embeddings.{name}_embeddings.weight": (rows, WIDTH) for name, rows in tables.items()}
    shapes |= _weights_and_biases(modules | {"embeddings.LayerNorm": (WIDTH,)}, 0)
    if family == "mpnet":
        shapes["encoder.relative_attention_bias.weight"] = (32, 2)
    config = {
        "model_type": family,
        "num_hidden_layers": layers,
        "hidden_size": WIDTH,
        "num_attention_heads": 2,
        "intermediate_size": 2 * WIDTH,
        "max_position_embeddings": tables["position"],
    }
    return _write(folder, config, tokenizer, shapes)
