"""`lifelong serve`, as a process of its own on the loopback."""

import asyncio
import re
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import httpx

from lifelong_cli import api
from lifelong_cli.main import main
from lifelong_cli.serving import batching
from tests import streams

ROWS = [
    {key: row[key] for key in ("context", "question", "tokens")} for row in streams.rows("cities", "test")
]
TEXT = "Anna Leo  Sara Paris"


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@contextmanager
def served(folder):
    """A client of a healthy server. What the server has written is afterwards in its `said`."""
    with streams.start("serve", f"--workdir={folder}", "--port=0", devices=1) as process:
        try:
            address = next(
                found[0] for line in process.stderr if (found := re.search(r"http://[\d.:]+", line))
            )
            with httpx.Client(base_url=address, timeout=60, trust_env=False) as client:
                wait_for(lambda: client.get("/health").status_code == 200)
                yield client
        finally:
            process.send_signal(signal.SIGTERM)
            said = "".join(process.communicate(timeout=60))
    client.said = said


def test_it_answers_as_predict_does_follows_its_folder_and_refuses_bad_requests(finished, tasks, tmp_path):
    run = shutil.copytree(finished("routed", 2), tmp_path / "run")
    with served(run) as client:
        assert client.base_url.host == "127.0.0.1"

        def ask(*inputs):
            return client.post("/predict", json={"inputs": inputs}).raise_for_status().json()["outputs"]

        expected = api.load(run, devices=1).predict(ROWS)
        with ThreadPoolExecutor(8) as pool:
            assert [one for (one,) in pool.map(ask, ROWS)] == ask(*ROWS) == expected

        parsed, (found,) = client.post("/model/parse", content=f'{{"text": "{TEXT}"}}').json(), ask(TEXT)
        assert (
            parsed["intent"]
            == parsed["intent_ranking"][0]
            == {"name": "Paris", "confidence": found["confidence"]}
        )
        assert [(one["entity"], TEXT[one["start"] : one["end"]]) for one in parsed["entities"]] == [
            ("cities", "Paris")
        ]
        assert client.get("/docs").status_code == 200
        assert client.get("/openapi.json").json()["paths"].keys() == {"/health", "/predict", "/model/parse"}

        bad = {
            422: [
                b"{",
                b"[" * 100_000,
                b'{"inputs": "Anna"}',
                b'{"inputs": [{"x": "Anna"}]}',
                b'{"inputs": ["\xff"]}',
            ],
            413: [b" " * 1_000_001, iter([b" " * 600_000] * 2), b'{"inputs": [%s""]}' % (b'"",' * 1000)],
        }
        for status, bodies in bad.items():
            assert {client.post("/predict", content=body).status_code for body in bodies} == {status}
        assert (
            client.post("/predict", json={"inputs": []}, headers={"host": "example.org"}).status_code == 403
        )

        stop, seen = threading.Event(), []

        def keep_asking():
            while not stop.wait(0.02):
                seen.append(ask("is was and radio")[0]["intent"] == "radio")

        with ThreadPoolExecutor(1) as pool:
            asking = pool.submit(keep_asking)
            try:
                api.learn(run, tasks[2], devices=1)
                wait_for(lambda: asking.done() or seen[-1])
                api.forget(run, "gadgets", devices=1)
                wait_for(lambda: asking.done() or not seen[-1])
            finally:
                stop.set()
            asking.result()

        (run / "checkpoints/stages/99").mkdir()
        wait_for(lambda: client.get("/health").json()["stale"])
        assert ask(*ROWS) == expected
    assert "Still serving the earlier model" in client.said and not re.search("Anna|radio", client.said)


def test_a_language_models_export_is_served_behind_its_token(finished, tmp_path, monkeypatch):
    model = api.load(finished("lamal", 2), devices=1)
    model.export(tmp_path / "export")
    monkeypatch.setenv("LIFELONG_TOKEN", "sesame")
    with served(tmp_path / "export") as client:
        answers = [
            client.post("/predict", json={"inputs": ROWS}, headers=headers)
            for headers in ({}, {"authorization": "Bearer wrong"}, {"authorization": "Bearer sesame"})
        ]
    assert [one.status_code for one in answers] == [401, 401, 200]
    assert answers[2].json()["outputs"] == model.predict(ROWS)


def test_another_address_needs_a_token(tmp_path, monkeypatch, capsys):
    """It is refused before the folder is read or anything listens."""
    monkeypatch.delenv("LIFELONG_TOKEN", raising=False)
    assert main(["serve", f"--workdir={tmp_path}", "--host=0.0.0.0"]) == 1
    assert "LIFELONG_TOKEN" in capsys.readouterr().err


def test_waiting_requests_share_a_batch_fail_alone_and_are_limited():
    batches = []

    def predict_read(inputs):
        batches.append(len(inputs))
        return [1 / one for one in inputs]

    async def ask(*requests):
        batcher, model = batching.Batcher(), SimpleNamespace(predict_read=predict_read)
        return await asyncio.gather(
            *(batcher.predict(model, one) for one in requests), return_exceptions=True
        )

    assert asyncio.run(ask([1], [2, 4], [5])) == [[1], [0.5, 0.25], [0.2]] and batches == [4]
    assert list(map(type, asyncio.run(ask([1], [0], [2])))) == [list, batching.Failed, list]
    assert list(map(type, asyncio.run(ask(*[[1] * 1000] * 3)))) == [list, list, batching.Overloaded]
