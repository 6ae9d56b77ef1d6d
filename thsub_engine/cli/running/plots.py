"""Draws `--plot`: a ranking or a sum over time, or else the last answer among its window's rows."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Final

import numpy as np

from thsub_engine import BoundedSum, Changes, Delta, Engine, Match
from thsub_engine._core.errors import short_repr
from thsub_engine._core.util.extras import require
from thsub_engine.cli.arguments.job import QueryJob
from thsub_engine.cli.errors import UsageError
from thsub_engine.cli.running.fronts import front_rows, points, rows_read_by

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SUFFIXES: Final = (".png", ".svg", ".pdf", ".jpg")


class ResultPlot:
    """Collects what a plot needs, and saves it. Its options are checked before any input is read."""

    def __init__(self, path: Path, job: QueryJob, engine: Engine, *, over_time: bool) -> None:
        (self._name, self._query), *others = job.queries.items()
        if others or isinstance(self._query, Match):
            raise UsageError("--plot draws one query, of any kind but match")
        if isinstance(self._query, BoundedSum) and not over_time:
            raise UsageError("--plot draws a sum's changes, so it needs a window or --emit changes")
        if path.suffix.lower() not in SUFFIXES:
            raise UsageError(f"--plot {short_repr(str(path))}: end the name in one of {', '.join(SUFFIXES)}")
        if not os.access(path.parent, os.W_OK):
            raise UsageError(f"--plot: the folder {short_repr(str(path.parent))} does not exist or cannot be written")
        require("matplotlib", "plot")
        self._path = path
        self._engine = engine
        self._job = job
        self._deltas: list[Delta] | None = None
        if isinstance(self._query, BoundedSum):
            self._deltas = []
        elif over_time and self._query.is_ranked:
            engine.unsubscribe(self._name)  # so that the deltas start with the answer that a state holds
            self._deltas = list(engine.subscribe(self._name, self._query))

    def add(self, changes: Changes) -> None:
        if self._deltas is not None:
            self._deltas += changes

    def save(self, note: Callable[[str], None]) -> None:
        from thsub_engine.plot import front, layers, ranking

        with warnings.catch_warnings(record=True) as caught:  # such as of a letter that the font lacks
            warnings.simplefilter("always", UserWarning)
            if self._job.layers:
                figure = layers(*points(front_rows(self._engine, self._job), self._query))
            elif self._job.representatives:
                figure = front(
                    rows_read_by(self._engine, self._query), front_rows(self._engine, self._job), self._query
                )
            elif self._deltas is None:
                figure = front(rows_read_by(self._engine, self._query), self._engine.result(self._name), self._query)
            elif isinstance(self._query, BoundedSum):
                figure = _sum_over_time(self._deltas, self._query)
            else:
                figure = ranking(self._deltas, per=self._query.per)
            figure.savefig(self._path, dpi=150)
        if caught:
            note(f"--plot: {caught[0].message}")


def _sum_over_time(deltas: list[Delta], query: BoundedSum) -> "Figure":
    """Draw the reported sum, and the band around it that holds the true one."""
    from thsub_engine.plot.style import COLOURS, new_axes, new_figure, shown

    windowed = any(delta.end is not None for delta in deltas)
    ends = np.array([delta.end for delta in deltas]) if windowed else np.arange(1, len(deltas) + 1)
    values = np.array([delta.added["value"][0] if len(delta.added) else np.nan for delta in deltas])
    figure, slack = new_figure(9, 4.4), query.within
    axes = new_axes(figure, f"Sum of {shown(query.of)}, to within {query.within:g}")
    axes.fill_between(ends, values - slack, values + slack, step="post", color=COLOURS[0], alpha=0.2, lw=0)
    axes.step(ends, values, where="post", color=COLOURS[0])
    axes.set_xlabel("end of window" if windowed else "change")
    return figure
