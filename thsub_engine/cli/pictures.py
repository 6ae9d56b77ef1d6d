"""`--plot`: a ranking's changes over time, or else the last answer among its window's rows."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Final

from thsub_engine import BoundedSum, Changes, Delta, Engine, Match, TopK, TopKDominating
from thsub_engine._core.errors import brief
from thsub_engine._core.extras import require
from thsub_engine.cli.job import Job
from thsub_engine.cli.problems import UsageError

SUFFIXES: Final = (".png", ".svg", ".pdf", ".jpg")


class Picture:
    """Whatever can be checked is checked here, before any input is read."""

    def __init__(self, path: Path, job: Job, engine: Engine, *, over_time: bool) -> None:
        (self._name, self._query), *others = job.queries.items()
        if others or isinstance(self._query, Match | BoundedSum):
            raise UsageError("--plot draws one skyline, skyband, top or dominating query")
        if path.suffix.lower() not in SUFFIXES:
            raise UsageError(f"--plot {brief(str(path))}: end the name in one of {', '.join(SUFFIXES)}")
        if not os.access(path.parent, os.W_OK):
            raise UsageError(f"--plot: the folder {brief(str(path.parent))} does not exist or cannot be written")
        require("matplotlib", "plot")
        self._path = path
        self._engine = engine
        self._deltas: list[Delta] | None = None
        if over_time and isinstance(self._query, TopK | TopKDominating):
            engine.unsubscribe(self._name)  # so that the deltas start with the answer that a state holds
            self._deltas = list(engine.subscribe(self._name, self._query))

    def add(self, changes: Changes) -> None:
        if self._deltas is not None:
            self._deltas += changes

    def save(self, note: Callable[[str], None]) -> None:
        from thsub_engine.plot import front, ranking

        with warnings.catch_warnings(record=True) as caught:  # such as of a letter that the font lacks
            warnings.simplefilter("always", UserWarning)
            if self._deltas is None:
                figure = front(self._engine.rows(), self._engine.result(self._name), self._query)
            else:
                figure = ranking(self._deltas, per=self._query.per)
            figure.savefig(self._path, dpi=150)
        if caught:
            note(f"--plot: {caught[0].message}")
