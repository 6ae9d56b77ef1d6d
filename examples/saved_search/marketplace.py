"""The service's state: the listings and the saved searches, in a durable engine."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from weakref import WeakSet

from thsub_engine import Changes, Delta, Engine, GeoDistance, Skyline, TopK
from thsub_engine.aio import AsyncEngine, Watch

SETTINGS: dict[str, Any] = {
    "key": "id",
    "columns": ["id", "changed", "gone", "ends", "title", "city", "price", "rating", "lat", "lon", "tags"],
    "version": "changed",
    "deleted": "gone",
    "expires": "ends",
    "on_error": "skip",
    "keep_changes": True,
    "max_rows": 1_000_000,
}
LIFETIME = timedelta(hours=1)  # of a listing that names no end
LONGEST_REPLAY = timedelta(days=1)  # for which a withdrawn listing's version is kept
OSLO = 59.91, 10.75
FIRST_SEARCHES = {
    "everything.skyline": Skyline(min=["price", GeoDistance(*OSLO)]),
    "everything.ranking": TopK(8, {"rating": 40, "price": -1, GeoDistance(*OSLO): -10}),
}


class Marketplace:
    """Each change is on disk when its call returns, and so is its notification until that has been sent."""

    def __init__(self, engine: Engine) -> None:
        self._has_changed = asyncio.Event()
        self._watches: WeakSet[Watch] = WeakSet()
        self.live = AsyncEngine(engine, on_changes=lambda _: self._has_changed.set())

    async def post(self, listings: list[dict[str, Any]], offset: int | None = None) -> Changes:
        """Take a part of a change feed, and store its `offset` together with it."""
        now = datetime.now(UTC)
        rows = [{"changed": now, "ends": now + LIFETIME} | listing for listing in listings]
        return await self.live.push(rows, meta=offset)

    def watch(self, name: str) -> Watch:
        self._watches.add(watch := self.live.watch(name))
        return watch

    async def end_watches(self) -> None:
        for watch in list(self._watches):
            await watch.aclose()

    async def send_notifications(self) -> None:
        """Print what a real service would mail. After a crash one may go out again, under the same number."""
        while True:
            self._has_changed.clear()
            if pending := await self.live.pending():
                lines = [f"{json.dumps(message)}\n" for changes in pending for message in notifications(changes)]
                await asyncio.to_thread(print, "".join(lines), end="", flush=True)
                await self.live.confirm(pending[-1].number or 0)
            await self._has_changed.wait()

    async def forget_old_versions(self) -> None:
        while True:
            await self.live.forget(datetime.now(UTC) - LONGEST_REPLAY)
            await asyncio.sleep(LIFETIME.total_seconds())


@asynccontextmanager
async def open_marketplace(folder: Path) -> AsyncIterator[Marketplace]:
    with Engine.open(folder, **SETTINGS) as engine:
        if not (engine.queries or engine.stats().pushed):
            engine.subscribe_many(FIRST_SEARCHES)
        market = Marketplace(engine)
        async with market.live:
            yield market


def notifications(changes: Changes) -> Iterator[dict[str, Any]]:
    for delta in changes:
        if delta.entered or delta.left:
            entered = delta.entered.tolist("id")
            yield {"number": changes.number, "search": delta.query, "entered": entered, "left": reasons_by_id(delta)}


def reasons_by_id(delta: Delta) -> dict[str, str]:
    return dict(zip(delta.left.tolist("id"), delta.reasons, strict=True))
