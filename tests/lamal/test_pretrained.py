"""Model folders as people come by them."""

import hashlib
import json
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import chex
import pytest
from safetensors.numpy import load_file, save_file

from lamal_jax.model import initial_state
from lifelong_jax.backbones.huggingface import Base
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


@pytest.fixture
def use_hub(tmp_path, monkeypatch):
    """Points the hub's client at a port on loopback, with an empty cache and little patience."""

    def use(port):
        address = f"http://127.0.0.1:{port}"
        settings = {
            "constants.ENDPOINT": address,
            "constants.HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "constants.HF_HUB_CACHE": str(tmp_path / "cache"),
            "constants.HF_HUB_OFFLINE": False,
            "file_download._ETAG_RETRY_TIMEOUT": 0.1,
            "utils._http.time.sleep": lambda seconds: None,
        }
        for name, value in settings.items():
            monkeypatch.setattr(f"huggingface_hub.{name}", value)

    return use


def test_a_hub_that_never_answers_is_given_up_on(use_hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        use_hub(silent.getsockname()[1])
        with pytest.raises(UserError, match="the hub did not give it"):
            initial_state("distilbert/distilgpt2")


@pytest.mark.parametrize("absent", [{"X-Error-Code": "EntryNotFound"}, {}], ids=["hub", "mirror"])
def test_a_download_needs_no_optional_file_and_records_its_revision(absent, folder, use_hub):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            file = folder / self.path.rpartition("/")[2]
            body = file.read_bytes() if file.exists() else b""
            self.send_response(200 if body else 404)
            found = {"ETag": hashlib.sha256(body).hexdigest(), "X-Repo-Commit": "a" * 40}
            for name, value in ((found if body else absent) | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        use_hub(server.server_port)
        try:
            state = initial_state("someone/tiny")
        finally:
            server.shutdown()
    local = initial_state(str(folder))
    assert state[Base] == Base("someone/tiny", "a" * 40, local[Base].checksum)
    chex.assert_trees_all_equal(state.params, local.params)
