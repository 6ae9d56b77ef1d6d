"""The time by which rows expire under `--expires`: the rows' own, `--now`, or this machine's."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

import numpy as np

from thsub_engine._core.errors import InputError, short_repr
from thsub_engine.cli.arguments.job import QueryJob
from thsub_engine.cli.errors import UsageError
from thsub_engine.cli.reading.dates import comparable
from thsub_engine.cli.reading.reader import InputBatch
from thsub_engine.cli.running.calls import CallPlanner, EngineCall
from thsub_engine.cli.running.results import ResultRows
from thsub_engine.windows import TIME_UNITS


class ExpiringCalls(CallPlanner):
    """Advances the engine before each of another planner's pushes, and while a pipe is quiet."""

    def __init__(self, pushes: CallPlanner, job: QueryJob, results: ResultRows) -> None:
        self._pushes = pushes
        self._job = job
        self._results = results  # which knows what the columns have held
        self._field = job.field(job.settings["expires"])

    def calls(self, batch: InputBatch) -> Iterator[EngineCall]:
        for call in self._pushes.calls(batch):
            if call.rows is not None and self._job.time:
                yield from self._by_own_times(call.rows, self._job.time.name)
            else:
                yield from self.idle_calls()
                yield call

    def idle_calls(self) -> Iterator[EngineCall]:
        if self._job.time is None and (now := self._now()) is not None:
            yield EngineCall(time=now)

    def _by_own_times(self, rows: InputBatch, column: str) -> Iterator[EngineCall]:
        zoned = self._results.zoned
        if zoned.keys() >= {column, self._field.name} and zoned[column] != zoned[self._field.name]:
            raise InputError("only one of the columns in --time and --expires has time zones; give both one, or none")
        times = comparable(rows.columns[column])
        # A key's total and its version depend on whether it had expired when its next row came.
        is_stepwise = self._job.add or "version" in self._job.settings
        starts = (np.flatnonzero(times[1:] != times[:-1]) + 1).tolist() if is_stepwise else []
        for start, stop in pairwise([0, *starts, len(rows)]):
            yield EngineCall(time=rows.columns[column][start + times[start:stop].argmax()])
            yield EngineCall(rows[start:stop])

    def _now(self) -> Any:
        """The time, as the column has times; None until it has had one."""
        name, unit = self._field.name, self._job.unit
        if self._job.now is not None:
            return self._job.now
        if unit:
            return time.time_ns() // TIME_UNITS[unit]
        if name in self._results.zoned:
            return datetime.now(UTC if self._results.zoned[name] else None).replace(tzinfo=None)
        if name in self._results.is_text:
            advice = "pass --time COLUMN or --now NUMBER, or --unit s (or ms, us, ns) if they count from 1970"
            raise UsageError(f"--expires: {short_repr(self._field.column)} holds numbers; {advice}")
        return None
