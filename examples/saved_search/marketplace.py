"""The service's state: the listings of the last hour and the saved searches, kept in a checkpoint."""

import asyncio
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from weakref import WeakSet

from thsub_engine import Engine, Query, Skyline, TimeWindow, TopK
from thsub_engine.aio import AsyncEngine, Watch

COLUMNS = ["id", "title", "city", "price", "rating", "seen"]
FIRST_SEARCHES = {
    "everything.skyline": Skyline(min="price", max="rating"),
    "everything.ranking": TopK(8, {"rating": 40, "price": -1}),
}


def open_engine(path: Path) -> Engine:
    try:
        return Engine.load(path)
    except FileNotFoundError:
        # A listing lapses unless it is posted again. "admit" covers a wall clock that is set back.
        window = TimeWindow("seen", size="1h", slide="100ms", on_late="admit")
        engine = Engine(window, key="id", columns=COLUMNS, max_rows=1_000_000)
        engine.subscribe_many(FIRST_SEARCHES)
        return engine


class Marketplace:
    """Keeps the listings and searches. Each change is saved before its method returns, so a kill cannot lose it."""

    def __init__(self, path: Path) -> None:
        self.live = AsyncEngine(open_engine(path))
        self._path = path
        self._saving = asyncio.Lock()
        self._changes_made = self._changes_saved = 0
        self._watches: WeakSet[Watch] = WeakSet()

    async def post(self, listings: list[dict[str, Any]]) -> None:
        now = datetime.now(UTC)
        await self.live.push([{**listing, "seen": now} for listing in listings])
        await self._commit()

    async def withdraw(self, key: str) -> None:
        await self.live.delete([key])
        await self._commit()

    async def save_search(self, name: str, query: Query) -> None:
        await self.live.subscribe(name, query)
        await self._commit()

    async def drop_search(self, name: str) -> None:
        await self.live.unsubscribe(name)
        await self._commit()

    def watch(self, name: str) -> Watch:
        self._watches.add(watch := self.live.watch(name))
        return watch

    async def end_watches(self) -> None:
        for watch in list(self._watches):
            await watch.aclose()

    async def _commit(self) -> None:
        """Wait until a checkpoint holds the caller's change. Changes made during one save share the next."""
        own = self._changes_made = self._changes_made + 1
        async with self._saving:
            if self._changes_saved < own:
                covered = self._changes_made
                await self.live.save(self._path)
                self._changes_saved = covered
