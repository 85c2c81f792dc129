"""The tensorflow-datasets builders, against a server on loopback."""

import dataclasses
import hashlib
import io
import json
import socket
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import tensorflow_datasets as tfds
from pyarrow import parquet

from cl_lstm_jax import tasks as cl_lstm
from lamal_jax import tasks as lamal
from lifelong_jax.errors import UserError
from lifelong_jax.files import builders
from lifelong_jax.files.catalogue import catalogue

# More rows than the library's Parquet writer puts in a batch.
SST = {
    f"{split}_binary_sent.csv": "".join(
        ["label,sentence\n", *(f"{i % 2},Café {split} {i}!\n" for i in range(350))]
    ).encode()
    for split in ("train", "dev", "test")
}


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch, tmp_path):
    """Gives each test an empty cache, and fails it if any other host is so much as looked up."""
    monkeypatch.delenv("LIFELONG_DATA_DIR", raising=False)
    monkeypatch.setenv("LIFELONG_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("no_proxy", "*")
    others, look_up = [], socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        if host != "127.0.0.1":
            others.append(host)
            raise OSError(f"{host} is not loopback")
        return look_up(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    yield
    assert others == []


@pytest.fixture
def publish(monkeypatch):
    """Points a catalogue entry at a local server that has these files, and returns the server."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = server.files.get(self.path[1:])
            if body is None:
                self.send_error(404)
                return
            self.send_response(200)
            self.send_header("Content-Length", str(len(body) + server.missing_bytes))
            self.end_headers()
            self.wfile.write(body)
            if server.stalls:
                self.wfile.flush()
                self.rfile.read(1)  # Until the client hangs up.

        def log_message(self, *args):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def publish_files(name, files):
        server.files, server.missing_bytes, server.stalls = dict(files), 0, False
        sums = {file: hashlib.sha256(body).hexdigest() for file, body in files.items()}
        address = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setitem(
            catalogue(), name, dataclasses.replace(catalogue()[name], address=address, sha256=sums)
        )
        return server

    yield publish_files
    server.shutdown()
    server.server_close()


def test_a_download_gives_the_rows_of_data_dir_and_is_cached(publish, write, settings, capsys):
    server = publish("sst", SST)
    downloaded = lamal.load("sst", settings())
    folder = write({f"sst/{name}": body for name, body in SST.items()})
    assert downloaded == lamal.load("sst", settings(data_dir=folder))
    assert downloaded.valid[11] == (
        "café dev 11 !",
        "is this review negative or positive?",
        ("positive",),
        "",
        "",
    )
    server.files.clear()
    assert lamal.load("sst", settings()) == downloaded
    assert capsys.readouterr().out == ""


def test_a_build_that_lost_rows_is_refused(publish, settings, tmp_path):
    publish("sst", SST)
    lamal.load("sst", settings())
    (shard,) = (tmp_path / "cache").rglob("*test.parquet*")
    parquet.write_table(parquet.read_table(shard)[:5], shard)
    with pytest.raises(UserError, match="holds 5 of its 350 test rows"):
        lamal.load("sst", settings())


def test_utterances_survive_the_builder(publish, settings):
    publish(
        "movie",
        dict.fromkeys(("train", "valid", "test"), b"at:O :O 7:30:B-time <=> <NULL>\nhi:O <=> greet\n"),
    )
    rows = cl_lstm.load("movie", settings()).test
    assert rows == [(("at", "", "7:30"), ("O", "O", "B-time"), None), (("hi",), ("O",), "greet")]


def test_an_archive_is_unpacked(publish, settings):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, body in {"train": b'"1","bad"\n"2","poor"\n', "test": b'"5","great"\n'}.items():
            member = tarfile.TarInfo(f"yelp_review_full_csv/{name}.csv")
            member.size = len(body)
            archive.addfile(member, io.BytesIO(body))
    publish("yelp", {"yelp_review_full_csv.tgz": packed.getvalue()})
    assert [(row.context, row.answers) for row in lamal.load("yelp", settings()).test] == [
        ("great", ("very positive",))
    ]


@pytest.mark.parametrize("cause", ["wrong checksum", "cut off", "sent nothing", "404", "refused"])
def test_a_bad_download_says_what_to_fetch_and_leaves_nothing(
    publish, settings, tmp_path, monkeypatch, cause
):
    server = publish("sst", SST)
    if cause == "wrong checksum":
        server.files["dev_binary_sent.csv"] += b"1,one more\n"
    elif cause == "cut off":
        server.missing_bytes = 100
    elif cause == "sent nothing":
        server.missing_bytes, server.stalls = 100, True
        monkeypatch.setattr(builders, "STALL_SECONDS", 0.5)
    elif cause == "404":
        server.files.clear()
    else:
        server.shutdown()
        server.server_close()
    with pytest.raises(UserError, match=cause) as caught:
        lamal.load("sst", settings(data_dir=tmp_path / "raw"))
    assert f"{server.server_port}/dev_binary_sent.csv" in str(caught.value)
    assert str(tmp_path / "raw" / "sst") in str(caught.value)
    assert not list((tmp_path / "cache").rglob("*.csv*"))
    if cause != "refused":
        publish("sst", SST)
        assert len(lamal.load("sst", settings()).train) == 350


def test_nothing_is_downloaded_without_a_checksum(settings):
    with pytest.raises(UserError, match=r"not downloaded automatically.*train.csv, test.csv.*yahoo"):
        lamal.load("yahoo", settings())


def test_a_builder_reads_data_dir(write, tmp_path):
    folder = write({f"sst/{name}": body for name, body in SST.items()})
    built = builders.builder(lamal.dataset("sst", str(folder)), tmp_path / "built")
    builders.prepare(built)
    assert built.as_data_source("train")[3]["context"] == "café train 3 !".encode()


class ToyReviews(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "review": {"body": tfds.features.Text()},
            "label": tfds.features.ClassLabel(names=["bad", "good"]),
        }
        return tfds.core.DatasetInfo(
            builder=self, features=tfds.features.FeaturesDict(features), disable_shuffling=True
        )

    def _split_generators(self, manager):
        return {split: self._generate_examples(split) for split in ("train", "validation", "test")}

    def _generate_examples(self, split):
        for i in range(10):
            yield i, {"review": {"body": f"{split} {i}"}, "label": -1 if split == "test" else i % 2}


def test_a_tfds_source_maps_fields_and_splits(settings):
    source = "tfds:toy_reviews?context_column=review.body&question=Good or bad?"
    with pytest.raises(UserError, match="test, row 1: no answer"):
        lamal.load(source, settings())
    task = lamal.load(source + "&test_split=validation", settings())
    assert (task.name, len(task.train), len(task.valid)) == ("toy_reviews", 10, 0)
    assert task.test[1] == lamal.Example("validation 1", "Good or bad?", ("good",))
    assert lamal.load(task.source, settings()) == task


def test_an_unknown_tfds_name_suggests_the_nearest(settings):
    with pytest.raises(UserError, match="Did you mean 'imdb_reviews'"):
        lamal.load("tfds:imdb_review", settings())


def test_the_librarys_own_squad_builder(publish, settings, monkeypatch):
    """The example in docs/data.md."""
    answers = [{"text": text, "answer_start": 0} for text in ("In York", "In")]
    questions = [{"id": str(i), "question": f"Where {i}?", "answers": answers} for i in range(250)]
    body = json.dumps({"data": [{"title": "t", "paragraphs": [{"context": "In York.", "qas": questions}]}]})
    server = publish("squad", dict.fromkeys(("train-v1.1.json", "dev-v1.1.json"), body.encode()))
    module = sys.modules[tfds.builder_cls("squad").__module__]
    monkeypatch.setattr(module, "_URL", f"http://127.0.0.1:{server.server_port}/")
    task = lamal.load("tfds:squad/v1.1?answer_column=answers.text&test_split=validation", settings())
    assert (len(task.train), len(task.valid), task.metric) == (250, 0, "em")
    assert sorted(task.test) == sorted(
        lamal.Example("In York.", f"Where {i}?", ("In York", "In")) for i in range(250)
    )
