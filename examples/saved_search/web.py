"""The HTTP interface."""

import asyncio
import json
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import StreamingResponse
from fastapi.staticfiles import StaticFiles
from pydantic import AwareDatetime, BaseModel, Field

from thsub_engine import CheckpointError, Table, ThsubError, query_from_dict

from .marketplace import Marketplace, reasons_by_id

LARGEST_BODY = 4_000_000
HEARTBEAT_SECONDS = 15

routes = APIRouter()


class Listing(BaseModel):
    """One event of the feed. The engine rejects it alone if it has no `id`, or a latitude that no search can use."""

    id: str | None = Field(None, min_length=1, max_length=100)
    changed: AwareDatetime | None = None
    gone: bool = False
    ends: AwareDatetime | None = None
    title: str = Field("", max_length=200)
    city: str | None = Field(None, max_length=100)
    price: float | None = Field(None, ge=0, le=1e9)
    rating: float | None = Field(None, ge=0, le=5)
    lat: float | None = None
    lon: float | None = None
    tags: list[Annotated[str, Field(max_length=100)]] = Field([], max_length=20)


async def market_of(request: Request) -> Marketplace:
    return request.app.state.market


TheMarket = Annotated[Marketplace, Depends(market_of)]


@routes.post("/listings")
async def post_listings(listings: list[Listing], market: TheMarket, offset: int | None = None) -> Response:
    changes = await market.post([listing.model_dump(exclude_none=True) for listing in listings], offset)
    return reply(200, {"rejected": [{"position": at, "detail": str(error)} for at, error in changes.rejected]})


@routes.delete("/listings/{key:path}", status_code=204)
async def withdraw_listing(key: str, market: TheMarket) -> None:
    await market.post([{"id": key, "gone": True}])


@routes.put("/searches/{name}", status_code=204)
async def save_search(name: str, form: Annotated[dict[str, Any], Body()], market: TheMarket) -> None:
    await market.live.subscribe(name, query_from_dict(form))


@routes.delete("/searches/{name}", status_code=204)
async def drop_search(name: str, market: TheMarket) -> None:
    await market.live.unsubscribe(name)


@routes.get("/searches/{name}")
async def answer(name: str, market: TheMarket) -> Response:
    return reply(200, json_rows(await market.live.result(name)))


@routes.get("/searches/{name}/plan")
async def plan(name: str, market: TheMarket) -> Response:
    text = await market.live.explain(name)
    return reply(200, {"query": market.live.engine.queries[name].to_dict(), "plan": text})


@routes.get("/stats")
async def stats(market: TheMarket) -> Response:
    return reply(200, asdict(await market.live.stats()) | {"offset": market.live.engine.meta})


@routes.get("/searches/{name}/events")
async def events(name: str, market: TheMarket) -> StreamingResponse:
    await market.live.result(name)  # raises for a bad name while an error status can still be sent
    return StreamingResponse(
        stream(market, name), media_type="text/event-stream", headers={"Cache-Control": "no-cache"}
    )


async def stream(market: Marketplace, name: str) -> AsyncIterator[str]:
    """Send the whole answer and then its deltas, so that a client that reconnects can start afresh."""
    watch = market.watch(name)
    yield "retry: 500\n\n"
    while True:
        try:
            async with asyncio.timeout(HEARTBEAT_SECONDS):
                delta = await anext(watch, None)
        except TimeoutError:
            yield ":\n\n"  # proxies close a silent connection
            continue
        if delta is None:
            return
        event = {"removed": json_rows(delta.removed), "added": json_rows(delta.added), "left": reasons_by_id(delta)}
        yield f"data: {as_json(event)}\n\n"


def json_rows(table: Table) -> list[dict[str, Any]]:
    """The rows as dicts. An infinite score becomes None, since JSON has no infinity."""
    return [
        {name: None if isinstance(value, float) and not math.isfinite(value) else value for name, value in row.items()}
        for row in table
    ]


def as_json(content: object) -> str:
    return json.dumps(content, default=lambda moment: moment.isoformat())


def reply(status: int, content: object) -> Response:
    return Response(as_json(content), status, media_type="application/json")


async def refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return reply(422, {"detail": f"{'.'.join(map(str, first['loc']))}: {first['msg']}"})
    status = 503 if isinstance(error, CheckpointError) else 404 if isinstance(error, KeyError) else 422
    return reply(status, {"detail": str(error)})


async def guard(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    if "transfer-encoding" in request.headers or int(request.headers.get("content-length", 0)) > LARGEST_BODY:
        return reply(413, {"detail": f"send at most {LARGEST_BODY:,} bytes, with a Content-Length"})
    response = await call_next(request)
    response.headers["Content-Security-Policy"] = "default-src 'self'"
    return response


def make_app(market: Marketplace) -> FastAPI:
    app = FastAPI(title="Saved searches", docs_url=None, redoc_url=None)
    app.state.market = market
    app.middleware("http")(guard)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    app.add_exception_handler(ThsubError, refuse)
    app.add_exception_handler(RequestValidationError, refuse)
    app.include_router(routes)
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app
