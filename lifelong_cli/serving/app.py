"""The routes, and their limits."""

import hmac
import ipaddress
from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from lifelong_cli.serving.batching import Batcher, Failed, Overloaded
from lifelong_cli.serving.current import Current
from lifelong_jax.errors import UserError

MOST_BYTES, MOST_INPUTS = 1_000_000, 1000  # In one request.
_LATER = {"Retry-After": "1"}


class Inputs(BaseModel):
    model_config = ConfigDict(json_schema_extra={"examples": [{"inputs": ["where is my card?"]}]})

    inputs: list[str | dict[str, Any]] = Field(
        description="Texts, or objects like JSONL rows without labels."
    )


class Outputs(BaseModel):
    outputs: list[dict[str, Any]] = Field(description="What `lifelong predict` gives for each input.")


class Message(BaseModel):
    text: str


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def build(current: Current, token: str) -> FastAPI:
    """Without a `token`, it answers only requests that are addressed to the loopback."""
    app, batcher = (
        FastAPI(title="lifelong-jax", version=metadata.version("lifelong-jax"), redoc_url=None),
        Batcher(),
    )

    async def read[Body: BaseModel](request: Request, kind: type[Body]) -> Body:
        """Not left to FastAPI, which would read any size, and quote the text in its errors."""
        _authorise(request, token)
        body, declared = bytearray(), int(request.headers.get("content-length", 0))
        if declared <= MOST_BYTES:
            async for chunk in request.stream():
                if len(body := body + chunk) > MOST_BYTES:
                    break
        if max(declared, len(body)) > MOST_BYTES:
            raise HTTPException(413, f"A request may have {MOST_BYTES:,} bytes.")
        try:
            return kind.model_validate_json(body)
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            raise HTTPException(
                422, f"{'.'.join(map(str, first['loc'][:2])) or 'The body'}: {first['msg']}."
            ) from None

    async def answer(given: Sequence[Any]) -> list[dict[str, Any]]:
        if len(given) > MOST_INPUTS:
            raise HTTPException(413, f"A request may have {MOST_INPUTS:,} inputs.")
        if (model := current.model) is None:
            raise HTTPException(503, "The model is compiling.", _LATER)
        try:
            return await batcher.predict(model, list(map(model.system.as_input, given))) if given else []
        except UserError as error:
            raise HTTPException(422, str(error)) from None
        except Overloaded:
            raise HTTPException(503, "Too many inputs are waiting.", _LATER) from None
        except Failed:
            raise HTTPException(500, "The model failed on this request.") from None

    @app.get("/health")
    async def health() -> JSONResponse:
        """200 once the model has compiled. `stale` says that the folder's newer one does not load."""
        if current.model is None:
            return JSONResponse({"status": "compiling"}, 503, _LATER)
        saved = current.model.saved
        return JSONResponse(
            {"status": "ok", "events": saved and len(saved.history), "stale": bool(current.problem)}
        )

    @app.post("/predict", response_model=Outputs, openapi_extra=_takes(Inputs, token))
    async def predict(request: Request) -> JSONResponse:
        """One output for each input, in order."""
        return JSONResponse({"outputs": await answer((await read(request, Inputs)).inputs)})

    @app.post("/model/parse", openapi_extra=_takes(Message, token))
    async def parse(request: Request) -> JSONResponse:
        """One message's intent and entities, in the shape that Rasa's server gives them."""
        text = (await read(request, Message)).text
        return JSONResponse(_as_rasa(text, *await answer([text])))

    plain = app.openapi
    schemes = {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
    app.openapi_schema = plain() | {"components": plain()["components"] | schemes}
    return app


def _takes(body: type[BaseModel], token: str) -> dict[str, Any]:
    content = {"application/json": {"schema": body.model_json_schema()}}
    return {
        "requestBody": {"required": True, "content": content},
        "security": [{"token": []}] if token else [],
    }


def _authorise(request: Request, token: str) -> None:
    if not token:
        # Else a web page could reach it, under a name of its own that resolves to the loopback.
        if not is_loopback(request.url.hostname or ""):
            raise HTTPException(403, "Set LIFELONG_TOKEN to answer under any name but the loopback's.")
        return
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    given = given if scheme.lower() == "bearer" else request.query_params.get("token", "")  # As Rasa has it.
    if not hmac.compare_digest(given.encode(), token.encode()):
        raise HTTPException(
            401, "Send the token as Authorization: Bearer TOKEN.", {"WWW-Authenticate": "Bearer"}
        )


def _as_rasa(text: str, found: Mapping[str, Any]) -> dict[str, Any]:
    """A model that gives no probability has 1, as Rasa's own keyword classifier does."""
    confidence = found.get("confidence")
    name = found.get("intent", found.get("answer"))
    intent = {"name": name, "confidence": float(name is not None) if confidence is None else confidence}
    entities = [
        {
            "entity": slot["label"],
            "value": slot["value"],
            "start": slot["start_char"],
            "end": slot["end_char"],
        }
        | {"extractor": "lifelong-jax"}
        for slot in found.get("slots", ())
    ]
    ranking = [{"name": one["intent"], "confidence": one["confidence"]} for one in found.get("ranking", ())]
    more = {"out_of_scope": found["out_of_scope"]} if "out_of_scope" in found else {}
    return {
        "text": text,
        "intent": intent,
        "entities": entities,
        "intent_ranking": ranking or [intent],
        **more,
    }
