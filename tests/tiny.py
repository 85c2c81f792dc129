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
    (folder / "config.json").write_text(json.dumps({"vocab_size": VOCABULARY} | config))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"}))
    return folder


def _weights_and_biases(modules, bias_axis):
    return {
        f"{name}.{kind}": shape if kind == "weight" else (shape[bias_axis],)
        for name, shape in modules.items()
        for kind in ("weight", "bias")
    }


def _byte_tokenizer():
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
    return tokenizer


def write_gpt2(folder, layers=2):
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
    return _write(folder, config | {"eos_token_id": 0, "bos_token_id": 0}, _byte_tokenizer(), shapes)


def write_llama(folder, layers=2, **changes):
    """Or with another `model_type`, a Qwen. Its table has rows that no token has, as Qwen's do."""
    config = {
        "model_type": "llama",
        "num_hidden_layers": layers,
        "hidden_size": WIDTH,
        "intermediate_size": 48,
    }
    config |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256}
    config |= {"tie_word_embeddings": True, "eos_token_id": 0, "bos_token_id": 0} | changes
    head = config.get("head_dim", WIDTH // 4)
    dense = {
        "self_attn.q_proj": (4 * head, WIDTH),
        **{f"self_attn.{name}_proj": (config["num_key_value_heads"] * head, WIDTH) for name in "kv"},
        "self_attn.o_proj": (WIDTH, 4 * head),
        **{f"mlp.{name}_proj": (48, WIDTH) for name in ("gate", "up")},
        "mlp.down_proj": (WIDTH, 48),
    }
    biased = [name for name in dense if config.get("mlp_bias" if "mlp" in name else "attention_bias")]
    biased += list(dense)[:3] if config["model_type"] == "qwen2" else []
    weights = dense | {"input_layernorm": (WIDTH,), "post_attention_layernorm": (WIDTH,)}
    if config["model_type"] == "qwen3":
        weights |= {f"self_attn.{name}_norm": (head,) for name in "qk"}
    block = {f"{name}.weight": shape for name, shape in weights.items()}
    block |= {f"{name}.bias": dense[name][:1] for name in biased}
    shapes = {f"model.layers.{n}.{name}": shape for n in range(layers) for name, shape in block.items()}
    shapes |= {"model.embed_tokens.weight": (VOCABULARY + 4, WIDTH), "model.norm.weight": (WIDTH,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = (VOCABULARY + 4, WIDTH)
    _write(folder, config | {"vocab_size": VOCABULARY + 4}, _byte_tokenizer(), shapes)
    turns = "{% for turn in messages %}<|endoftext|>{{ turn.role }}: {{ turn.content }}\n{% endfor %}"
    (folder / "chat_template.jinja").write_text(turns + "<|endoftext|>assistant: ")
    return folder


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
