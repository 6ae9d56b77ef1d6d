"""What is written, and when: the changes, each window's answer, the last answer, or a live table."""

import sys
from collections.abc import Iterator

import numpy as np

from thsub_engine import BoundedSum, Changes, Engine, Table
from thsub_engine.cli.arguments.job import QueryJob
from thsub_engine.cli.arguments.options import Emit, OutputOptions
from thsub_engine.cli.errors import UsageError, counted
from thsub_engine.cli.reading.blocks import Values
from thsub_engine.cli.running.results import NO_ROWS, ResultRows
from thsub_engine.cli.writing.formats import AlignedTable, Csv, RowFormatter, JsonLines, OutputFormat
from thsub_engine.cli.writing.display import Frame, Display
from thsub_engine.cli.writing.values import Rows


class Emitter:
    def step(self, engine: Engine, changes: Changes, end: Values | None) -> None:
        """The engine has taken a step. `end` is that of the one window that it closed, if that is being tracked."""

    def idle(self, engine: Engine) -> None:
        """A batch is done, or a pipe is quiet."""

    def end(self, engine: Engine) -> None:
        """The input is done."""


def choose_emitter(job: QueryJob, emit: Emit, options: OutputOptions, results: ResultRows, display: Display) -> Emitter:
    essential = [field.column for field in job.fields]
    if options.live:
        if options.emit or options.format not in (None, OutputFormat.TABLE):
            raise UsageError("--live shows the answer as a table, so it takes no --emit or other --format")
        if not display.is_terminal:
            raise UsageError("--live needs a terminal; to follow the answer in a pipe or file, use --emit changes")
        return _Live(results, display, essential)
    chosen = options.format or (OutputFormat.TABLE if display.is_terminal else OutputFormat.JSONL)
    form: RowFormatter = JsonLines()
    hidden: set[str] = set()
    if chosen == OutputFormat.CSV:
        form = Csv(display.is_terminal, display.note)
    elif chosen == OutputFormat.TABLE:
        form = AlignedTable(display.is_terminal, essential, display.note)
        hidden = {"_seq", *["_query"] * (len(job.queries) == 1), *["_end"] * (job.window is None)}
    kind = _Changes if emit is Emit.CHANGES else _WindowAnswers if job.window else _LastAnswer
    return kind(results, display, form, hidden)


class _Written(Emitter):
    def __init__(self, results: ResultRows, display: Display, form: RowFormatter, hidden: set[str]) -> None:
        self._results = results
        self._display = display
        self._form = form
        self._hidden = hidden

    def _write(self, parts: Iterator[Rows]) -> None:
        for rows in parts:
            if shown := {name: values for name, values in rows.items() if name not in self._hidden}:
                self._display.write(self._form.text(shown))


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


class _Live(Emitter):
    def __init__(self, results: ResultRows, display: Display, essential: list[str]) -> None:
        from thsub_engine.cli.writing.live import LiveTable  # loads rich

        self._results = results
        self._display = display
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

        if self._stale and self._display.draw(frame):
            self._stale = False

    def end(self, engine: Engine) -> None:
        answers = _last_answers(engine)
        self._display.draw(lambda width, _: self._frame(engine, answers, width, sys.maxsize), at_once=True)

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
