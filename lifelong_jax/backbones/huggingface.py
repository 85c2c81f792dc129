"""Hugging Face models, by hub name or folder, and their weights in and out."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self
from unittest import mock

import numpy as np
from flax import traverse_util
from safetensors.numpy import load_file

from lifelong_jax.backbones import families
from lifelong_jax.backbones.interface import Backbone
from lifelong_jax.errors import UserError, first_line, is_disk_full, is_out_of_memory, unknown
from lifelong_jax.state import Tree, record

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_VOCABULARIES = (("tokenizer.json",), ("vocab.json", "merges.txt"), ("vocab.txt",))
_LFS_POINTER = b"version https://git-lfs"


@record("base")
@dataclass(frozen=True)
class Base:
    """Which pretrained model a run began from. Where its weights stay frozen, this stands in for a copy."""

    field: ClassVar[str] = "model"  # The config field that names it.

    name: str  # A hub name, or a folder's absolute path.
    revision: str | None  # The hub's commit.
    checksum: str  # The SHA-256 of its weights' files, end to end.

    @classmethod
    def find(cls, name: str, revision: str | None = None) -> tuple[Self, Path]:
        """The record of a hub name or folder, and the folder that its files are in."""
        given = Path(name).expanduser()
        if given.is_absolute() and not given.is_dir():
            raise UserError(f"There is no folder {name}.")
        folder = given.absolute() if given.is_dir() else _download(name, revision)
        if not _shards(folder) or not (folder / "config.json").is_file():
            raise UserError(
                f"The model {name} needs a config.json, and weights in {_WEIGHTS} or under {_INDEX}."
            )
        digest = hashlib.sha256()
        for shard in _shards(folder):
            _check_is_fetched(folder / shard)
            with (folder / shard).open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        name, revision = (str(folder), None) if given.is_dir() else (name, folder.name)
        return cls(name, revision, digest.hexdigest()), folder

    def moved_to(self, name: str) -> Self:
        """The same model under another hub name or folder. Raises UserError if its weights differ."""
        found, _ = self.find(name)
        if found.checksum != self.checksum:
            raise UserError(f"{name} has other weights than {self.name}, which this run began from.")
        return found

    def params(self, backbone: Backbone) -> Tree:
        """Reads the weights again."""
        try:
            found, folder = Base.find(self.name, self.revision)
            if found.checksum != self.checksum:
                raise UserError("Its weights have changed.")
        except UserError as error:
            raise UserError(
                f"This run needs the pretrained model {self.name}. {error} "
                f"Give its place as --config.{self.field}."
            ) from None
        return read_params(folder, backbone)


@record("encoder_base")
@dataclass(frozen=True)
class EncoderBase(Base):
    """The sentence encoder that a router reads texts with."""

    field: ClassVar[str] = "encoder"


BASES = (Base, EncoderBase)


class Pretrained[Kind: Backbone](NamedTuple):
    base: Base
    config: dict[str, Any]
    tokenizer: str  # As JSON.
    backbone: Kind
    params: Tree


def read[Kind: Backbone](name: str, kind: type[Kind]) -> Pretrained[Kind]:
    """Opens a pretrained model. It runs no code from the model's folder, and reads no pickle.

    Args:
        name: A hub name or a folder.
        kind: `CausalLM` or `Encoder`. A model of another kind is refused.
    """
    base, folder = Base.find(name)
    vocabulary = next((files for files in _VOCABULARIES if all((folder / f).is_file() for f in files)), None)
    if vocabulary is None:
        raise UserError(
            f"The model {name} has no tokenizer. Put its tokenizer.json beside its weights, as "
            "tokenizer.save_pretrained(FOLDER) does."
        )
    for file in vocabulary:
        _check_is_fetched(folder / file)
    with _reading(f"The config.json of {name}"):
        config = _transformers().AutoConfig.from_pretrained(folder, trust_remote_code=False).to_dict()
    config.pop("_name_or_path", None)
    backbone = families.build(config, kind)
    with _reading(f"The tokenizer of {name}"):
        loaded = _transformers().AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        tokenizer = loaded.backend_tokenizer
    if tokenizer.get_vocab_size() > config["vocab_size"]:
        raise UserError(
            f"The tokenizer of {name} has {tokenizer.get_vocab_size():,} tokens, but its weights have "
            f"{config['vocab_size']:,}. Give it the tokenizer that it was trained with."
        )
    return Pretrained(base, config, tokenizer.to_str(), backbone, read_params(folder, backbone))


def chat_frame(base: Base) -> tuple[list[int], list[int]]:
    """The tokens that the model's chat template puts before a user's message, and after it."""
    with _reading(f"The chat template of {base.name}"):
        tokenizer = _transformers().AutoTokenizer.from_pretrained(
            base.name, revision=base.revision, trust_remote_code=False
        )
        turn, options = [{"role": "user", "content": "\0"}], {"enable_thinking": False}
        text = tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True, **options)
        before, after = tokenizer(text.split("\0"), add_special_tokens=False).input_ids
    return before, after


def _transformers() -> Any:
    with mock.patch.dict(os.environ, TRANSFORMERS_NO_ADVISORY_WARNINGS="1"):  # It would ask for PyTorch.
        import transformers
    return transformers


def read_params(folder: Path, backbone: Backbone) -> Tree:
    """The weights in a Hugging Face folder, as float32."""
    weights = {}
    for shard in _shards(folder):
        with _reading(str(folder / shard)):
            for name, value in load_file(folder / shard).items():
                # The first BERT checkpoints name a norm's weights gamma and beta.
                name = (
                    name.removeprefix(backbone.prefix).replace(".gamma", ".weight").replace(".beta", ".bias")
                )
                weights[name] = value.astype(np.float32, copy=False)
    params = {}
    for path, (names, transposed, row, *_) in backbone.sources().items():
        if missing := [name for name in names if name not in weights]:
            raise UserError(f"The model's weights lack {missing[0]}, so they do not fit its config.json.")
        joined = np.concatenate([weights[name] for name in names]) if len(names) > 1 else weights[names[0]]
        params[path] = np.ascontiguousarray(
            joined.T if transposed else joined if row is None else joined[row]
        )
    return traverse_util.unflatten_dict(params, sep="/")


def read_json(base: Base, file: str) -> Any:
    """One more of the model's JSON files, or None if it has no such file."""
    if base.revision is None:
        path = Path(base.name, file) if Path(base.name, file).is_file() else None
    else:
        with _downloading(base.name):
            path = _fetch(base.name, base.revision, file)
    with _reading(f"The {file} of {base.name}"):
        return path and json.loads(path.read_bytes())


def named_weights(backbone: Backbone, params: Tree) -> dict[str, np.ndarray]:
    """`params`, or their gradients, under Hugging Face's names and in its shapes."""
    ours, weights = traverse_util.flatten_dict(params, sep="/"), dict[str, np.ndarray]()
    for path, source in backbone.sources().items():
        weight, prefix = np.asarray(ours[path]), backbone.prefix if source.prefixed else ""
        joined = weight.T if source.transposed else weight if source.row is None else weight[None]
        weights |= {prefix + name: part for name, part in source.split(joined).items()}
    return weights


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


def _download(name: str, revision: str | None) -> Path:
    """File by file: unlike the client's call for a whole folder, that gives up on a stalled connection."""
    from huggingface_hub import hf_hub_download

    def fetched(*files: str) -> bool:
        return all(_fetch(name, folder.name, file) for file in files)

    with _downloading(name):
        # The cache names a model's folder by its commit.
        folder = Path(hf_hub_download(name, "config.json", revision=revision)).parent
        if not _shards(folder) and not fetched(_WEIGHTS):
            fetched(_INDEX)
        fetched(*_shards(folder))
        if not any(all((folder / file).exists() for file in files) for files in _VOCABULARIES):
            for file in ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"):
                fetched(file)
            any(fetched(*files) for files in _VOCABULARIES)
    return folder


def _fetch(name: str, commit: str, file: str) -> Path | None:
    """One file from the hub or its cache, or None if the model has no such file."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError

    if not isinstance(try_to_load_from_cache(name, file, revision=commit), str | None):
        return None  # The cache remembers that it is absent, which serves a machine that is offline.
    try:
        return Path(hf_hub_download(name, file, revision=commit))
    except EntryNotFoundError as error:
        # A mirror's plain 404 comes as the cause of the error that an unreachable hub also gives.
        responses = (getattr(one, "response", None) for one in (error, error.__cause__))
        if not any(getattr(response, "status_code", None) == 404 for response in responses):
            raise
        return None


@contextmanager
def _downloading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub's client raises its own errors and its HTTP library's.
        if is_disk_full(error):
            raise
        hint = "" if name in families.KNOWN_MODELS else f" {unknown('model', name, families.KNOWN_MODELS)}"
        raise UserError(
            f"{name} is not a folder, and the hub did not give it ({type(error).__name__}).{hint}"
        ) from None
