"""`AsyncEngine`: an engine, the one thread that calls it, and its readers."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from functools import partial
from os import PathLike
from typing import Any, Final, Self, TypeVar
from weakref import WeakSet

from thsub_engine import Changes, Engine, Query, QueryError, Stats, Table
from thsub_engine._core.errors import short_repr
from thsub_engine.aio.ticker import watermarks
from thsub_engine.aio.watch import Backlog, Watch
from thsub_engine.aio.worker import EngineThread, result_of

LONG_LIST: Final = 5000  # rows that take about a millisecond to read
MOST_INLINE_CALLS: Final = 32  # in a row, before other tasks get a turn

T = TypeVar("T")


class _RowByRow:
    """A list that is read through Python, so that the loop gets the GIL: 2,000,000 rows stall it 30 ms, not 140."""

    def __init__(self, rows: list[Any]) -> None:
        self._rows = rows

    def __len__(self) -> int:  # without a length, the limit on iterators would apply
        return len(self._rows)

    def __iter__(self) -> Iterator[Any]:
        return (row for row in self._rows)


class AsyncEngine:
    """Runs an engine's calls in order on one thread. Make no other call that changes the engine meanwhile.

    A call that has been made runs even if its task is then cancelled, and its deltas still reach every `watch` and
    `on_changes`. That is called on the event loop with the `Changes` of each call that has any, the ticker's too.

    With `inline`, calls run on the loop itself, and hold it up while they do. That spares quick calls the hop between
    threads. `save`, and the calls made while it runs, still go to the thread.
    """

    def __init__(
        self, engine: Engine, *, on_changes: Callable[[Changes], object] | None = None, inline: bool = False
    ) -> None:
        self._engine, self._on_changes, self._inline = engine, on_changes, inline
        self._worker = EngineThread()
        self._inline_calls = 0
        self._closing: asyncio.Future[None] | None = None
        self._readers: dict[str, WeakSet[Backlog]] = {}  # by query; only jobs touch it

    @property
    def engine(self) -> Engine:
        return self._engine

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Finish the calls already made, end each watch after its last delta, and stop the thread."""
        if self._closing is None:
            self._closing = self._submit(self._end_all)
            self._worker.stop()
        await asyncio.shield(self._closing)

    async def push(self, rows: Any, *, delete: Iterable[Any] | None = None) -> Changes:
        return await self._change(partial(self._engine.push, self._yielding(rows), delete=delete))

    async def push_one(self, row: Any) -> Changes:
        return await self._change(partial(self._engine.push_one, row))

    async def update(self, rows: Any, add: str | Iterable[str] = ()) -> Changes:
        return await self._change(partial(self._engine.update, self._yielding(rows), add))

    async def update_one(self, row: Any, add: str | Iterable[str] = ()) -> Changes:
        return await self._change(partial(self._engine.update_one, row, add))

    async def delete(self, keys: Iterable[Any]) -> Changes:
        return await self._change(partial(self._engine.delete, keys))

    async def advance(self, time: Any) -> Changes:
        return await self._change(partial(self._engine.advance, time))

    async def finish(self) -> Changes:
        """As `Engine.finish`. Each watch ends after its last delta."""
        return await self._change(self._engine.finish)

    async def subscribe(self, name: str, query: Query) -> Changes:
        return await self._change(partial(self._engine.subscribe, name, query))

    async def subscribe_many(self, queries: Mapping[str, Query]) -> Changes:
        return await self._change(partial(self._engine.subscribe_many, queries))

    async def unsubscribe(self, name: str) -> None:
        """As `Engine.unsubscribe`. Each watch of the query ends after its last delta."""
        await self._call(partial(self._unsubscribe, name))

    async def result(self, name: str) -> Table:
        return await self._call(partial(self._engine.result, name))

    async def rank(self, name: str, key: Any) -> int | None:
        return await self._call(partial(self._engine.rank, name, key))

    async def page(self, name: str, start: int | None, stop: int | None, group: Any = None) -> Table:
        return await self._call(partial(self._engine.page, name, start, stop, group))

    async def around(self, name: str, key: Any, n: int = 2) -> Table:
        return await self._call(partial(self._engine.around, name, key, n))

    async def rows(self) -> Table:
        return await self._call(self._engine.rows)

    async def get(self, key: Any) -> dict[str, Any] | None:
        return await self._call(partial(self._engine.get, key))

    async def stats(self) -> Stats:
        return await self._call(self._engine.stats)

    async def save(self, path: str | PathLike[str], meta: Any = None) -> None:
        """Checkpoint the state that the calls made so far lead to."""
        await result_of(self._submit(partial(self._engine.save, path, meta)))

    def watch(self, name: str, *, backlog: int = 64) -> Watch:
        """Iterate over a query's deltas with `async for`. The first adds its answer as of this call, if it has one.

        When more than `backlog` are unread, they and all that follow are netted into one, until that is read.
        """
        if not isinstance(backlog, int) or backlog < 1:
            raise QueryError(f"backlog={short_repr(backlog)}; give a whole number of deltas, 1 or more")
        woken, loop = asyncio.Event(), asyncio.get_running_loop()
        reader = Backlog(backlog, partial(self._worker.call_after_job, loop, woken.set))
        self._submit(partial(self._add_reader, name, reader, loop))
        return Watch(reader, woken, lambda job: self._closing or self._submit(job))

    async def run_ticker(
        self, every: float = 1.0, *, clock: Callable[[], Any] | None = None, grace: float = 1.0
    ) -> None:
        """Advance the window by a clock every so many seconds, until the engine is closed or finished.

        It stays behind the clock by the window's lateness, and by at least `grace` seconds, for rows on their way.
        The default clock gives zoned date-times, or Unix time in the window's `unit`. For times without a zone, give
        one such as `datetime.now`.
        """
        if not every > 0:
            raise QueryError(f"every={short_repr(every)}; give a number of seconds above 0")
        if not 0 <= grace < math.inf:
            raise QueryError(f"grace={short_repr(grace)}; give a number of seconds, 0 or more")
        watermark = watermarks(self._engine.window, clock, grace)
        while not (self._closing or self._engine.finished):
            if (time := watermark()) is not None:
                await self.advance(time)
            await asyncio.sleep(every)

    def _yielding(self, rows: Any) -> Any:
        return _RowByRow(rows) if type(rows) is list and len(rows) > LONG_LIST and not self._inline else rows

    def _submit(self, job: Callable[[], T]) -> asyncio.Future[T]:
        if self._closing:
            raise RuntimeError("this AsyncEngine is closed; wrap its engine in a new one")
        return self._worker.submit(job)

    def _call(self, job: Callable[[], T]) -> Awaitable[T]:
        if self._inline and not (self._worker.unfinished or self._closing):
            return self._call_inline(job)
        return result_of(self._submit(job))

    async def _call_inline(self, job: Callable[[], T]) -> T:
        result = job()
        self._inline_calls += 1
        if self._worker.send_callbacks(asyncio.get_running_loop()) or self._inline_calls >= MOST_INLINE_CALLS:
            self._inline_calls = 0
            await asyncio.sleep(0)
        return result

    def _change(self, call: Callable[[], Changes]) -> Awaitable[Changes]:
        """Make a call whose changes also go to `on_changes` and the readers."""
        return self._call(partial(self._publish, call, asyncio.get_running_loop()))

    # The rest runs in jobs, one at a time.

    def _publish(self, call: Callable[[], Changes], loop: asyncio.AbstractEventLoop) -> Changes:
        changes = call()
        if changes and self._on_changes:
            self._worker.call_after_job(loop, partial(loop.call_soon, self._on_changes, changes))
        if changes and self._readers:
            self._send_to_readers(changes)
        if self._engine.finished:
            self._end_all()
        return changes

    def _send_to_readers(self, changes: Changes) -> None:
        watched = defaultdict(list)
        for delta in changes:
            if delta.query in self._readers:
                watched[delta.query].append(delta)
        for name, deltas in watched.items():
            for reader in self._readers[name]:
                reader.add(deltas, self._engine.queries[name].per)
            if not self._readers[name]:
                del self._readers[name]

    def _add_reader(self, name: str, reader: Backlog, loop: asyncio.AbstractEventLoop) -> None:
        try:
            # Deltas left by a call that was cut short are in the answer already, so they must go out before it.
            self._publish(partial(self._engine.subscribe_many, {}), loop)
            first = self._engine._answer_as_delta(name)
        except Exception as error:
            reader.end(error)
            return
        if len(first.added):
            reader.add([first], ())
        if self._engine.finished:
            reader.end()
        else:
            self._readers.setdefault(name, WeakSet()).add(reader)

    def _unsubscribe(self, name: str) -> None:
        self._engine.unsubscribe(name)
        self._end(name)

    def _end(self, name: str) -> None:
        for reader in self._readers.pop(name, ()):
            reader.end()

    def _end_all(self) -> None:
        for name in list(self._readers):
            self._end(name)
