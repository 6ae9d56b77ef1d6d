"""Cuts batches into the engine calls that the output needs.

A window's changes do not depend on batching, so a batch is one call. Without a window the changes of a call are netted,
so each row gets its own. A window's whole answer can be read only until the next closes, so a call closes at most one.
"""

from bisect import bisect_left
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from thsub_engine import CountWindow, Engine, TimeWindow
from thsub_engine.cli.arguments.options import Emit
from thsub_engine.cli.reading.dates import comparable
from thsub_engine.cli.reading.reader import InputBatch


class EngineCall(NamedTuple):
    """Push `rows`, or else advance to `time`, or else finish."""

    rows: InputBatch | None = None
    time: Any = None


class CallPlanner:
    """Pushes each batch whole. A call must be made, and `made` told of it, before the next is asked for."""

    def calls(self, batch: InputBatch) -> Iterator[EngineCall]:
        yield EngineCall(batch)

    def idle_calls(self) -> Iterator[EngineCall]:
        """The calls to make when a batch is done, or a pipe is quiet."""
        return iter(())

    def last_calls(self) -> Iterator[EngineCall]:
        yield EngineCall()

    def made(self, call: EngineCall) -> None:
        pass

    def saved(self) -> list[int] | None:
        """What `choose_planner` needs to go on from here."""
        return None


def choose_planner(engine: Engine, emit: Emit | None, saved: list[int] | None) -> CallPlanner:
    if engine.window is None:
        return _EachRow() if emit is Emit.CHANGES else CallPlanner()
    if emit is not Emit.ANSWERS:
        return CallPlanner()
    if isinstance(engine.window, CountWindow):
        return _EachCountWindow(engine, engine.window)
    return _EachTimeWindow(engine, engine.window, saved)


class _EachRow(CallPlanner):
    def calls(self, batch: InputBatch) -> Iterator[EngineCall]:
        return (EngineCall(batch[at : at + 1]) for at in range(len(batch)))


class _EachCountWindow(CallPlanner):
    def __init__(self, engine: Engine, window: CountWindow) -> None:
        self._engine = engine
        self._clock = window.clock()

    def calls(self, batch: InputBatch) -> Iterator[EngineCall]:
        while len(batch):
            pushed, _ = self._engine._pushed_and_held()
            room = self._clock.end_after(pushed) - pushed
            yield EngineCall(batch[:room])
            batch = batch[room:]


class _EachTimeWindow(CallPlanner):
    """Advances to each window's end, just before the row that would close it. Times here are the clock's ticks."""

    def __init__(self, engine: Engine, window: TimeWindow, saved: list[int] | None) -> None:
        self._engine = engine
        self._column = window.on
        self._clock = window.clock()  # takes no rows; it only answers questions
        self._ticks = int if window.dated else self._clock.ticks  # `comparable` has turned dates into ticks
        self._next_end = saved[0] if saved else 0
        self._greatest = saved[1] if saved else None

    def calls(self, batch: InputBatch) -> Iterator[EngineCall]:
        greatest = np.maximum.accumulate(comparable(batch.columns[self._column]))
        start = 0
        while start < len(batch):
            first = self._ticks(greatest[start])
            if self._greatest is None:
                self._next_end = self._clock.first_open_end(first)
            elif not self._clock.is_plausible(first, self._greatest):
                yield EngineCall(batch[start : start + 1])  # for the engine to refuse, as it would not after advancing
                batch, start = batch[start + 1 :], 0
                greatest = np.maximum.accumulate(comparable(batch.columns[self._column]))
                continue
            elif not self._engine._pushed_and_held()[1]:
                self._next_end = max(self._next_end, self._clock.first_open_end(first))  # past the empty windows
            stop = bisect_left(greatest, self._clock.closes_at(self._next_end), lo=start, key=self._ticks)
            yield EngineCall(batch[start:stop]) if stop > start else self._close()
            start = stop

    def last_calls(self) -> Iterator[EngineCall]:
        while self._greatest is not None and self._next_end <= self._greatest:
            yield self._close()
        yield EngineCall()

    def made(self, call: EngineCall) -> None:
        if call.rows:
            latest = self._ticks(comparable(call.rows.columns[self._column]).max())
            self._greatest = latest if self._greatest is None else max(self._greatest, latest)
        elif call.time is not None:
            self._next_end = self._clock.end_after(self._next_end)

    def saved(self) -> list[int] | None:
        return None if self._greatest is None else [self._next_end, self._greatest]

    def _close(self) -> EngineCall:
        return EngineCall(time=self._clock.time_at(self._next_end))
