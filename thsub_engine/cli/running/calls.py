"""Cuts batches into the engine calls that an output needs.

Changes in a window do not depend on batching, so a batch is one call. Changes without a window are netted over a call,
so each row gets its own. A window's whole answer can be had only while it is the last closed, so calls stop at each.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from thsub_engine import CountWindow, Engine, TimeWindow
from thsub_engine.cli.arguments.job import QueryJob
from thsub_engine.cli.arguments.options import Emit
from thsub_engine.cli.reading.blocks import Values
from thsub_engine.cli.reading.reader import InputBatch


class Step(NamedTuple):
    """Push `rows`, or else advance to `time`, or else finish. `end` holds the end of the window that this closes."""

    rows: InputBatch | None = None
    time: Any = None
    end: Values | None = None


class Steps:
    def through(self, batch: InputBatch) -> Iterator[Step]:
        """Each step must be taken, and `taken` told of it, before the next is asked for."""
        yield Step(batch)

    def to_the_end(self) -> Iterator[Step]:
        yield Step()

    def taken(self, step: Step) -> None:
        pass

    def clock(self) -> list[int] | None:
        """What `choose_steps` needs to go on from here."""
        return None


def choose_steps(engine: Engine, job: QueryJob, emit: Emit | None, clock: list[int] | None) -> Steps:
    if job.window is None:
        return _EachRow() if emit is Emit.CHANGES else Steps()
    if emit is not Emit.ANSWERS:
        return Steps()
    if isinstance(job.window, CountWindow):
        return _EachCountWindow(engine, job.window.slide)
    return _EachTimeWindow(engine, job.window, clock)


class _EachRow(Steps):
    def through(self, batch: InputBatch) -> Iterator[Step]:
        return (Step(batch[at : at + 1]) for at in range(len(batch)))


class _EachCountWindow(Steps):
    def __init__(self, engine: Engine, slide: int) -> None:
        self._engine = engine
        self._slide = slide

    def through(self, batch: InputBatch) -> Iterator[Step]:
        while len(batch):
            pushed = self._engine.stats().pushed
            room = self._slide - pushed % self._slide
            yield Step(batch[:room], end=np.array([pushed + room]) if room <= len(batch) else None)
            batch = batch[room:]

    def to_the_end(self) -> Iterator[Step]:
        pushed = self._engine.stats().pushed
        yield Step(end=np.array([pushed]) if pushed % self._slide else None)


class _EachTimeWindow(Steps):
    """Closes each window itself, just before the row that would. Times here are the window's ticks."""

    def __init__(self, engine: Engine, window: TimeWindow, saved: list[int] | None) -> None:
        self._engine = engine
        self._window = window
        self._ticks = window.ticks()
        self._clock = window.clock()  # only to turn times into ticks and back
        self._started = saved is not None
        self._next_end, self._greatest = saved or (0, 0)

    def through(self, batch: InputBatch) -> Iterator[Step]:
        reach = np.maximum.accumulate(batch.columns[self._window.on])
        start = 0
        while start < len(batch):
            first = self._clock.ticks(reach[start])
            if self._started and first - self._greatest > self._ticks.get("max_jump", math.inf):
                yield Step(batch[start:])  # for the engine to refuse, which it would not after advancing
            if not self._started or not self._engine.stats().held:
                end = self._end_after(first - self._ticks["lateness"])  # the windows before it are empty
                self._next_end = max(self._next_end, end) if self._started else end
            stop = bisect_left(reach, self._next_end + self._ticks["lateness"], lo=start, key=self._clock.ticks)
            yield Step(batch[start:stop]) if stop > start else self._close()
            start = stop

    def to_the_end(self) -> Iterator[Step]:
        while self._started and self._next_end <= self._greatest:
            yield self._close()
        yield Step(end=self._close().end if self._started else None)

    def taken(self, step: Step) -> None:
        if step.rows is not None:
            latest = self._clock.ticks(step.rows.columns[self._window.on].max())
            self._greatest = max(self._greatest, latest) if self._started else latest
            self._started = True
        elif step.time is not None:
            self._next_end += self._ticks["slide"]

    def clock(self) -> list[int] | None:
        return [self._next_end, self._greatest] if self._started else None

    def _close(self) -> Step:
        time = self._clock.time_at(self._next_end)
        return Step(time=time, end=np.array([time], dtype="datetime64[ns]" if self._window.dated else None))

    def _end_after(self, time: int) -> int:
        slide, offset = self._ticks["slide"], self._ticks["offset"]
        return ((time - offset) // slide + 1) * slide + offset
