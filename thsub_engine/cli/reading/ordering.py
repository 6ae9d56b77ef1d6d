"""Gives a file's rows in order of time. A sorted file streams; any other is held whole and sorted."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from thsub_engine.cli.reading.reader import InputBatch, InputReader

SORTED_BATCH_ROWS = 32_768


def is_sorted(reader: InputReader, time: str, on_progress: Callable[[float], None]) -> bool:
    latest = None
    for batch in reader.times():
        times = batch.columns[time]
        if not len(times):
            continue
        if (times[1:] < times[:-1]).any() or (latest is not None and times[0] < latest):
            return False
        latest = times[-1]
        on_progress(batch.done)
    return True


def sorted_batches(
    reader: InputReader, time: str, stops: list[int], on_progress: Callable[[float], None]
) -> Iterator[InputBatch]:
    """Rows of equal time keep their order, and no row passes one of the `stops`, which count rows.

    A stop is where the file ended in an earlier run, whose rows must come first again. This end is added.
    """
    parts = []
    for batch in reader.batches():
        parts.append(batch)
        on_progress(batch.done)
    if not parts:
        return
    columns = {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns}
    whole = InputBatch(columns, np.concatenate([part.locations for part in parts]))
    del parts
    stretches = np.searchsorted(stops, np.arange(len(whole)), side="right")
    order = np.lexsort((columns[time], stretches))
    if len(whole) > max(stops, default=0):
        stops.append(len(whole))
    for start in range(0, len(whole), SORTED_BATCH_ROWS):
        rows = order[start : start + SORTED_BATCH_ROWS]
        yield replace(whole[rows], done=(start + len(rows)) / len(whole))
