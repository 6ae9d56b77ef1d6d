"""What is written, and when: the changes, each window's answer, the last answer, or a live table."""

import sys
from collections.abc import Iterator

import numpy as np

from thsub_engine import BoundedSum, Changes, Engine, Table
from thsub_engine.cli.job import Job
from thsub_engine.cli.options import Emit, OutputOptions
from thsub_engine.cli.problems import UsageError, counted
from thsub_engine.cli.reading.blocks import Values
from thsub_engine.cli.results import NO_ROWS, Results
from thsub_engine.cli.writing.formats import AlignedTable, Csv, Format, JsonLines, OutputFormat
from thsub_engine.cli.writing.screen import Frame, Screen
from thsub_engine.cli.writing.values import Rows


class Output:
    def step(self, engine: Engine, changes: Changes, end: Values | None) -> None:
        """The engine has taken a step. `end` is that of the one window that it closed, if that is being tracked."""

    def idle(self, engine: Engine) -> None:
        """A batch is done, or a pipe is quiet."""

    def end(self, engine: Engine) -> None:
        """The input is done."""


def choose_output(job: Job, emit: Emit, options: OutputOptions, results: Results, screen: Screen) -> Output:
    essential = [field.column for field in job.fields]
    if options.live:
        if options.emit or options.format not in (None, OutputFormat.TABLE):
            raise UsageError("--live shows the answer as a table, so it takes no --emit or other --format")
        if not screen.is_terminal:
            raise UsageError("--live needs a terminal; to follow the answer in a pipe or file, use --emit changes")
        return _Live(results, screen, essential)
    chosen = options.format or (OutputFormat.TABLE if screen.is_terminal else OutputFormat.JSONL)
    form: Format = JsonLines()
    hidden: set[str] = set()
    if chosen == OutputFormat.CSV:
        form = Csv(screen.is_terminal, screen.note)
    elif chosen == OutputFormat.TABLE:
        form = AlignedTable(screen.is_terminal, essential, screen.note)
        hidden = {"_seq", *["_query"] * (len(job.queries) == 1), *["_end"] * (job.window is None)}
    kind = _Changes if emit is Emit.CHANGES else _WindowAnswers if job.window else _LastAnswer
    return kind(results, screen, form, hidden)


class _Written(Output):
    def __init__(self, results: Results, screen: Screen, form: Format, hidden: set[str]) -> None:
        self._results = results
        self._screen = screen
        self._form = form
        self._hidden = hidden

    def _write(self, parts: Iterator[Rows]) -> None:
        for rows in parts:
            if shown := {name: values for name, values in rows.items() if name not in self._hidden}:
                self._screen.write(self._form.text(shown))


class _Changes(_Written):
    def step(self, engine: Engine, changes: Changes, end: Values | None) -> None:
        if len(changes):
            self._write(self._results.changes(changes.table))

    def end(self, engine: Engine) -> None:
        self._write(self._results.changes(NO_ROWS))  # the header, if no row has brought it


class _WindowAnswers(_Written):
    def step(self, engine: Engine, changes: Changes, end: Values | None) -> None:
        if end is not None:
            self._write(self._results.answers(_answers(engine), end))

    def end(self, engine: Engine) -> None:
        self._write(self._results.answers({}, np.array([])))


class _LastAnswer(_Written):
    def end(self, engine: Engine) -> None:
        self._write(self._results.answers(_last_answers(engine), None))


class _Live(Output):
    def __init__(self, results: Results, screen: Screen, essential: list[str]) -> None:
        from thsub_engine.cli.writing.live import LiveTable  # loads rich

        self._results = results
        self._screen = screen
        self._table = LiveTable(essential)
        self._stale = True
        self._changed_at: object = None

    def step(self, engine: Engine, changes: Changes, end: Values | None) -> None:
        self._stale = True
        if len(changes) and changes[-1].end is not None:
            self._changed_at = self._results.ends(changes.table["_end"][-1:])[0]

    def idle(self, engine: Engine) -> None:
        def frame(width: int, height: int) -> Frame:
            return self._frame(engine, _answers(engine), width, max(height - 3, 1))

        if self._stale and self._screen.draw(frame):
            self._stale = False

    def end(self, engine: Engine) -> None:
        answers = _last_answers(engine)
        self._screen.draw(lambda width, _: self._frame(engine, answers, width, sys.maxsize), at_once=True)

    def _frame(self, engine: Engine, answers: dict[str, Table], width: int, most_rows: int) -> Frame:
        status = f"{counted(engine.stats().pushed, 'row')} read"
        if self._changed_at is not None:
            status += f"; the last change was at {self._changed_at}"
        if self._results.layout is None:
            return [(status, "dim")]
        rows = next(self._results.answers(answers, None, most_rows))
        return [(status, "dim"), *self._table.frame(rows, sum(map(len, answers.values())), width)]


def _answers(engine: Engine) -> dict[str, Table]:
    return {name: engine.result(name) for name in engine.queries}


def _last_answers(engine: Engine) -> dict[str, Table]:
    """Without a window a sum's slack would depend on how the input was batched, so it is taken afresh."""
    queries = dict(engine.queries)
    for name, query in queries.items():
        if engine.window is None and isinstance(query, BoundedSum):
            engine.unsubscribe(name)
            engine.subscribe(name, query)
    return {name: engine.result(name) for name in queries}
