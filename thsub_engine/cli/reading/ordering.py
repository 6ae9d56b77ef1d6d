"""Gives a file's rows in order of time. A sorted file streams; any other is held whole and sorted."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from thsub_engine.cli.reading.dates import comparable
from thsub_engine.cli.reading.reader import InputBatch, InputReader


def in_time_order(rows: InputBatch, time: str, stops: Sequence[int]) -> InputBatch:
    """Sort rows by time, and keep those of equal time in their order.

    No row passes one of the `stops`. Those are the file's lengths in earlier runs, whose rows come first.
    """
    sections = np.searchsorted(stops, np.arange(len(rows)), side="right")
    return rows[np.lexsort((comparable(rows.columns[time]), sections))]


class OrderedFile:
    """A file to be read any number of times. Without a `time` column, it is in order as it is."""

    def __init__(self, reader: InputReader, time: str | None, progress: Callable[[str, float], None]) -> None:
        self.reader = reader
        self._time = time or ""
        self._progress = progress
        self.is_sorted = time is None or self._check_order()

    def first_row(self) -> InputBatch | None:
        """The row that stands first in the file, whatever its time."""
        batches = self.reader.batches() if self.is_sorted else [self._whole]
        return next((batch[:1] for batch in batches), None)

    def batches(self, stops: Sequence[int] = (), skipped: Sequence[int] = ()) -> Iterator[InputBatch]:
        """Yield the rows as `in_time_order` has them, but for the `skipped` lines. An unsorted file is one batch."""
        if self.is_sorted:
            return filter(len, (batch.without(skipped) for batch in self.reader.batches()))
        return (in_time_order(rows, self._time, stops) for rows in [self._whole.without(skipped)] if len(rows))

    def stops_after(self, stops: Sequence[int], skipped: Sequence[int], taken: int) -> list[int]:
        """The `stops` with which a later run finds the same first `taken` rows, even if the file has grown."""
        return [taken] if self.is_sorted else sorted({*stops, len(self._whole) - len(skipped)})

    def _check_order(self) -> bool:
        latest = None
        for batch in filter(len, self.reader.times()):
            times = comparable(batch.columns[self._time])
            if (times[1:] < times[:-1]).any() or (latest is not None and times[0] < latest):
                return False
            latest = times[-1:].item()
            self._progress("Checking", batch.done)
        return True

    @cached_property
    def _whole(self) -> InputBatch:
        batches = []
        for batch in self.reader.batches():
            batches.append(batch)
            self._progress("Sorting", batch.done)
        return InputBatch.join(batches)
