"""`AsyncEngine`: an engine, the one thread that calls it, and its readers."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from os import PathLike
from typing import Any, Final, Self, TypeVar
from weakref import WeakSet

from thsub_engine import Changes, Delta, Engine, Query, QueryError, Stats, Table
from thsub_engine._core.errors import brief
from thsub_engine.aio.ticking import horizon
from thsub_engine.aio.watch import Backlog, Watch

LONG_LIST: Final = 5000

T = TypeVar("T")


class AsyncEngine:
    """Runs an engine's calls in order on one thread. Make no other call that changes the engine meanwhile.

    A call that has been made runs even if its task is then cancelled, and its deltas still reach every `watch` and
    `on_changes`. That is called on the event loop with the `Changes` of each call that has any, the ticker's too.
    """

    def __init__(self, engine: Engine, *, on_changes: Callable[[Changes], object] | None = None) -> None:
        self._engine, self._on_changes = engine, on_changes
        self._thread = ThreadPoolExecutor(1, "thsub")
        self._closing: asyncio.Future[None] | None = None
        self._readers: dict[str, WeakSet[Backlog]] = {}  # only the thread touches it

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
            self._thread.shutdown(wait=False)
        await asyncio.shield(self._closing)

    async def push(self, rows: Any, *, delete: Iterable[Any] | None = None) -> Changes:
        if type(rows) is list and len(rows) > LONG_LIST:
            # Compiled code would read the whole list in one hold of the GIL. Between Python's steps, the loop runs.
            rows = (row for row in rows)
        return await self._change(partial(self._engine.push, rows, delete=delete))

    async def push_one(self, row: Any) -> Changes:
        return await self._change(partial(self._engine.push_one, row))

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

    async def rows(self) -> Table:
        return await self._call(self._engine.rows)

    async def stats(self) -> Stats:
        return await self._call(self._engine.stats)

    async def save(self, path: str | PathLike[str], meta: Any = None) -> None:
        """Checkpoint the state that the calls made so far lead to."""
        await self._call(partial(self._engine.save, path, meta))

    def watch(self, name: str, *, backlog: int = 64) -> Watch:
        """A query's deltas, for `async for`. The first adds its answer as of this call, unless that is empty.

        When more than `backlog` are unread, they and all that follow are netted into one, until that is read.
        """
        if not isinstance(backlog, int) or backlog < 1:
            raise QueryError(f"backlog={brief(backlog)}; give a whole number of deltas, 1 or more")
        news = asyncio.Event()
        reader = Backlog(backlog, self._engine.key, partial(_on_loop, asyncio.get_running_loop(), news.set))
        self._submit(partial(self._start, name, reader))
        return Watch(reader, news, lambda job: self._closing or self._submit(job))

    async def run_ticker(self, every: float = 1.0, *, clock: Callable[[], Any] | None = None) -> None:
        """Every so many seconds, advance to the clock's time less the window's lateness, until closed or finished.

        The default clock gives zoned date-times, or Unix time in the window's `unit`. For times without a zone, give
        one such as `datetime.now`.
        """
        if not every > 0:
            raise QueryError(f"every={brief(every)}; give a number of seconds above 0")
        time = horizon(self._engine.window, clock)
        while not (self._closing or self._is_finished()):
            await self.advance(time())
            await asyncio.sleep(every)

    def _submit(self, job: Callable[[], T]) -> asyncio.Future[T]:
        if self._closing:
            raise RuntimeError("this AsyncEngine is closed; wrap its engine in a new one")
        return asyncio.wrap_future(self._thread.submit(job))

    async def _call(self, job: Callable[[], T]) -> T:
        outcome = self._submit(job)
        try:
            return await asyncio.shield(outcome)
        except asyncio.CancelledError:
            outcome.add_done_callback(_report_failure)
            raise

    async def _change(self, call: Callable[[], Changes]) -> Changes:
        return await self._call(partial(self._publish, call, asyncio.get_running_loop()))

    def _is_finished(self) -> bool:
        return self._engine.finished

    # The rest runs on the engine's thread.

    def _publish(self, call: Callable[[], Changes], loop: asyncio.AbstractEventLoop) -> Changes:
        changes = call()
        if changes and self._on_changes:
            _on_loop(loop, partial(self._on_changes, changes))
        if changes and self._readers:
            self._hand_out(changes)
        if self._is_finished():
            self._end_all()
        return changes

    def _hand_out(self, changes: Changes) -> None:
        watched = defaultdict(list)
        for delta in changes:
            if delta.query in self._readers:
                watched[delta.query].append(delta)
        for name, deltas in watched.items():
            for reader in self._readers[name]:
                reader.per = self._engine.queries[name].per
                reader.add(deltas)
            if not self._readers[name]:
                del self._readers[name]

    def _start(self, name: str, reader: Backlog) -> None:
        try:
            answer = self._engine.result(name)
        except Exception as error:
            reader.end(error)
            return
        if len(answer):
            added = answer.select([column for column in answer.columns if column != "_rank"])
            start, end = self._engine.closed_window or (None, None)
            reader.add([Delta(name, start, end, added.take([]), added, self._engine.key)])
        if self._is_finished():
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


def _on_loop(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    with suppress(RuntimeError):  # the loop has closed, and nobody is left to tell
        loop.call_soon_threadsafe(callback)


def _report_failure(outcome: asyncio.Future[Any]) -> None:
    if not outcome.cancelled() and (error := outcome.exception()):
        context = {"message": "an engine call failed after its caller was cancelled", "exception": error}
        outcome.get_loop().call_exception_handler(context)
