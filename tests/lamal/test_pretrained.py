"""Model folders as people come by them."""

import json
import shutil
import socket

import chex
import pytest
from safetensors.numpy import load_file, save_file

from lamal_jax.model import initial_state
from lifelong_jax.errors import UserError

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 548105171\n"


@pytest.fixture
def folder(tiny_gpt2, tmp_path):
    return shutil.copytree(tiny_gpt2, tmp_path / "model")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tokenizer.json", None, "has no tokenizer"),
        ("tokenizer.json", POINTER, "tokenizer.json is a Git LFS pointer"),
        ("tokenizer.json", "{", "The tokenizer of .* cannot be read"),
        ("model.safetensors", None, "needs a config.json, and weights"),
        ("model.safetensors", POINTER, "model.safetensors is a Git LFS pointer"),
        ("model.safetensors", "cut short", "model.safetensors cannot be read"),
        ("config.json", "{", "The config.json of .* cannot be read"),
        ("config.json", {"eos_token_id": 50256}, "50256 as its end token, and its tokenizer has 700"),
        ("config.json", {"eos_token_id": None}, "None as its end token"),
        ("config.json", {"vocab_size": 500}, "has 700 tokens, but its weights have 500"),
        ("config.json", {"n_layer": 3}, "weights lack h.2"),
    ],
)
def test_a_broken_folder_is_refused_by_its_cause(folder, name, content, message):
    if isinstance(content, dict):
        content = json.dumps(json.loads((folder / name).read_text()) | content)
    (folder / name).write_text(content) if content else (folder / name).unlink()
    with pytest.raises(UserError, match=message):
        initial_state(str(folder))


def test_shards_are_those_that_the_index_names(folder, tiny_gpt2):
    weights = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    shard_of = {name: f"part-{number % 2}.safetensors" for number, name in enumerate(weights)}
    for shard in set(shard_of.values()):
        save_file({name: weights[name] for name in weights if shard_of[name] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    save_file({"wte.weight": 0 * weights["wte.weight"]}, folder / "model.old.safetensors")
    chex.assert_trees_all_equal(initial_state(str(folder)).params, initial_state(tiny_gpt2).params)
    (folder / "part-1.safetensors").unlink()
    with pytest.raises(UserError, match=r"part-1.safetensors is missing"):
        initial_state(str(folder))


def test_a_hub_that_never_answers_is_given_up_on(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        settings = {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_ETAG_TIMEOUT": 0.1,
            "HF_HUB_OFFLINE": False,
        }
        for name, value in settings.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        monkeypatch.setattr("huggingface_hub.file_download._ETAG_RETRY_TIMEOUT", 0.1)
        monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda seconds: None)
        with pytest.raises(UserError, match="the hub did not give it"):
            initial_state("distilbert/distilgpt2")
