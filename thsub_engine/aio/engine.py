"""`AsyncEngine`: an engine, the one thread that calls it, and its readers."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, Final, Self, TypeVar, cast
from weakref import WeakSet

from thsub_engine import Changes, Engine, Query, QueryError, Stats, Table
from thsub_engine._core.errors import short_repr
from thsub_engine._core.placement import Placement
from thsub_engine.aio.ticker import watermarks
from thsub_engine.aio.watch import Backlog, Watch
from thsub_engine.aio.worker import EngineThread, result_of
from thsub_engine.queries.kinds import Dominance

if TYPE_CHECKING:
    from thsub_engine.durable import DurableEngine

FEW_ROWS: Final = 16  # or keys; a call with more goes to the thread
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
    """Runs an engine's calls in order, the slow ones on a thread. Make no other call that changes the engine meanwhile.

    A call that has been made runs even if its task is then cancelled, and its deltas still reach every `watch` and
    `on_changes`. That is called on the event loop with the `Changes` of each call that has any, the ticker's too.

    By default, a call with a few rows runs on the loop itself if it is expected to be quick, which spares it the hop
    between threads. With `inline=False` none does. With `inline=True` all do, and hold the loop up while they run,
    except `save` and the calls made during it.
    """

    def __init__(
        self, engine: Engine, *, on_changes: Callable[[Changes], object] | None = None, inline: bool | None = None
    ) -> None:
        self._engine, self._on_changes, self._inline = engine, on_changes, inline
        self._worker = EngineThread()
        self._is_durable = hasattr(engine, "_without_waiting")
        chooses = inline is None and type(engine) is Engine  # a subclass, durable or not, may wait in any call
        self._placement = Placement(engine._pipeline, engine.columns, engine.queries) if chooses else None
        self._note_queries(engine.queries.values())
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
            self._closing = self._start(self._end_all)
            self._worker.stop()
        await asyncio.shield(self._closing)

    async def push(self, rows: Any, *, delete: Iterable[Any] | None = None, meta: Any = None) -> Changes:
        few_rows = rows if _is_few(rows) and (delete is None or _is_few(delete)) else None
        return await self._write(few_rows, _with(self._engine.push, delete=delete, meta=meta), self._yielding(rows))

    async def push_one(self, row: Any) -> Changes:
        return await self._write((row,), self._engine.push_one, row)

    async def update(self, rows: Any, add: str | Iterable[str] = (), *, meta: Any = None) -> Changes:
        few_rows = rows if _is_few(rows) else None
        return await self._write(few_rows, _with(self._engine.update, meta=meta), self._yielding(rows), add)

    async def update_one(self, row: Any, add: str | Iterable[str] = ()) -> Changes:
        return await self._write((row,), self._engine.update_one, row, add)

    async def delete(self, keys: Iterable[Any]) -> Changes:
        return await self._write(() if _is_few(keys) else None, self._engine.delete, keys)

    async def advance(self, time: Any) -> Changes:
        return await self._write(None, self._engine.advance, time)

    async def forget(self, before: Any) -> None:
        await self._write(None, self._engine.forget, before)

    async def finish(self) -> Changes:
        """As `Engine.finish`. Each watch ends after its last delta."""
        return await self._change(self._engine.finish)

    async def subscribe(self, name: str, query: Query) -> Changes:
        return await self._change(partial(self._subscribe, self._engine.subscribe, name, query))

    async def subscribe_many(self, queries: Mapping[str, Query]) -> Changes:
        return await self._change(partial(self._subscribe, self._engine.subscribe_many, queries))

    async def unsubscribe(self, name: str) -> None:
        """As `Engine.unsubscribe`. Each watch of the query ends after its last delta."""
        await self._call(partial(self._unsubscribe, name))

    async def result(self, name: str) -> Table:
        return await self._call(partial(self._engine.result, name))

    async def rank(self, name: str, key: Any) -> int | None:
        return await self._look_up(self._engine.rank, name, key)

    async def page(self, name: str, start: int | None, stop: int | None, group: Any = None) -> Table:
        return await self._call(partial(self._engine.page, name, start, stop, group))

    async def around(self, name: str, key: Any, n: int = 2) -> Table:
        return await self._call(partial(self._engine.around, name, key, n))

    async def rows(self) -> Table:
        return await self._call(self._engine.rows)

    async def get(self, key: Any) -> dict[str, Any] | None:
        return await self._look_up(self._engine.get, key)

    async def stats(self) -> Stats:
        return await self._call(self._engine.stats)

    async def explain(self, name: str) -> str:
        return await self._call(partial(self._engine.explain, name))

    async def pending(self) -> list[Changes]:
        return await self._call(self._durable("pending").pending)

    async def confirm(self, number: int) -> None:
        await self._write(None, self._durable("confirm").confirm, number)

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
        self._start(partial(self._add_reader, name, reader, loop))
        return Watch(reader, woken, lambda job: self._closing or self._submit(job))

    async def run_ticker(
        self, every: float = 1.0, *, clock: Callable[[], Any] | None = None, grace: float | None = None
    ) -> None:
        """Call `advance` by a clock every so many seconds, until the engine is closed or finished.

        It stays behind the clock by the window's lateness, and by at least `grace` seconds, for rows on their way. That
        is 1 by default, and 0 with `expires=`, where no row can be late.
        The default clock gives zoned date-times, or Unix time in the window's `unit`. For times without a zone, give
        one such as `datetime.now`.
        """
        if not every > 0:
            raise QueryError(f"every={short_repr(every)}; give a number of seconds above 0")
        if grace is not None and not 0 <= grace < math.inf:
            raise QueryError(f"grace={short_repr(grace)}; give a number of seconds, 0 or more")
        watermark = watermarks(self._engine, clock, grace)
        while not (self._closing or self._engine.finished):
            if (time := watermark()) is not None:
                await self.advance(time)
            await asyncio.sleep(every)

    def _yielding(self, rows: Any) -> Any:
        return _RowByRow(rows) if type(rows) is list and len(rows) > LONG_LIST and not self._inline else rows

    def _durable(self, call: str) -> "DurableEngine":
        if not self._is_durable:
            raise QueryError(f"{call}() needs an engine from Engine.open(folder, keep_changes=True)")
        return cast("DurableEngine", self._engine)

    def _check_open(self) -> None:
        if self._closing:
            raise RuntimeError("this AsyncEngine is closed; wrap its engine in a new one")

    def _submit(self, job: Callable[[], T]) -> asyncio.Future[T]:
        self._check_open()
        return self._worker.submit(job)

    def _is_idle(self) -> bool:
        return not (self._worker.unfinished or self._closing)

    def _start(self, job: Callable[[], None]) -> asyncio.Future[None]:
        """Start a job that cannot fail. In a small engine it runs at once, so that one may never need the thread."""
        if not (self._placement and self._is_idle() and self._placement.is_small()):
            return self._submit(job)
        done = asyncio.get_running_loop().create_future()
        with self._worker.running:
            job()
            done.set_result(None)
            self._worker.send_callbacks(done.get_loop())
        return done

    def _call(self, job: Callable[[], T]) -> Awaitable[T]:
        return self._call_inline(job) if self._inline and self._is_idle() else result_of(self._submit(job))

    async def _call_inline(self, job: Callable[[], T]) -> T:
        result = job()
        self._inline_calls += 1
        if self._worker.send_callbacks(asyncio.get_running_loop()) or self._inline_calls >= MOST_INLINE_CALLS:
            self._inline_calls = 0
            await asyncio.sleep(0)
        return result

    async def _look_up(self, call: Callable[..., T], *arguments: Any) -> T:
        """Read what belongs to one key."""
        placement = self._placement
        if not (placement and self._is_idle() and placement.suits_loop(())):
            return await self._call(partial(call, *arguments))
        result = placement.call_on_loop(call, arguments)
        if placement.ends_turn(False):
            await asyncio.sleep(0)
        return result

    def _change(self, call: Callable[[], Changes]) -> Awaitable[Changes]:
        """Make a call whose changes also go to `on_changes` and the readers."""
        return self._call(partial(self._publish, call, asyncio.get_running_loop()))

    async def _write(self, few_rows: Sequence[Any] | None, call: Callable[..., Any], *arguments: Any) -> Changes:
        """Make a change that leaves the queries as they are. `few_rows` are all that it pushes; None if it is large."""
        placement, worker = self._placement, self._worker
        if (
            not placement
            or few_rows is None
            or worker.unfinished
            or self._closing
            or not placement.suits_loop(few_rows)
        ):
            return await self._write_elsewhere(partial(call, *arguments), few_rows is not None)
        has_woken = False
        with worker.running:
            changes: Changes = placement.call_on_loop(call, arguments)
            if changes:
                self._hand_out(changes, loop := asyncio.get_running_loop())
                has_woken = worker.send_callbacks(loop)
        if placement.ends_turn(has_woken):
            await asyncio.sleep(0)
        return changes

    def _write_elsewhere(self, call: Callable[[], Changes], is_few: bool) -> Awaitable[Changes]:
        if self._is_durable and not self._inline:
            self._check_open()
            return result_of(self._worker.submit_in_halves(partial(self._log_later, call, asyncio.get_running_loop())))
        return self._change(partial(self._placement.call_on_thread, call) if self._placement and is_few else call)

    # The rest runs in jobs, one at a time.

    def _log_later(self, call: Callable[[], Changes], loop: asyncio.AbstractEventLoop) -> Callable[[], Changes]:
        """Make a call. The function that this returns waits for the log, and only then lets anyone see the changes."""
        return partial(self._publish, cast("DurableEngine", self._engine)._without_waiting(call), loop)

    def _subscribe(self, call: Callable[..., Changes], *arguments: Any) -> Changes:
        changes = call(*arguments)
        self._note_queries(arguments[1:] or arguments[0].values())
        return changes

    def _note_queries(self, queries: Iterable[Query]) -> None:
        if self._placement:
            self._placement.note_queries(any(isinstance(query, Dominance) for query in queries))

    def _publish(self, call: Callable[[], Changes], loop: asyncio.AbstractEventLoop) -> Changes:
        if changes := call():
            self._hand_out(changes, loop)
        if self._engine.finished:
            self._end_all()
        return changes

    def _hand_out(self, changes: Changes, loop: asyncio.AbstractEventLoop) -> None:
        if self._on_changes:
            self._worker.call_after_job(loop, partial(loop.call_soon, self._on_changes, changes))
        if self._readers:
            self._send_to_readers(changes)

    def _send_to_readers(self, changes: Changes) -> None:
        watched = defaultdict(list)
        for delta in changes:
            if delta.query in self._readers:
                watched[delta.query].append(delta)
        for name, deltas in watched.items():
            per = self._engine.queries[name].per
            for reader in self._readers[name]:
                reader.add(deltas, per)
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


def _with(call: Callable[..., T], **options: Any) -> Callable[..., T]:
    """Give a call those options that are not None."""
    given = {name: value for name, value in options.items() if value is not None}
    return partial(call, **given) if given else call


def _is_few(items: Any) -> bool:
    return type(items) is list and len(items) <= FEW_ROWS
