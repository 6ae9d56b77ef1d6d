"""Decides what is written, and when: the changes, each window's answer, the last answer, or a live table."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass

from thsub_engine import BoundedSum, Changes, CountWindow, Engine, Table
from thsub_engine.cli.arguments.job import QueryJob
from thsub_engine.cli.arguments.options import Emit, OutputOptions
from thsub_engine.cli.errors import UsageError, counted
from thsub_engine.cli.reading.blocks import to_objects
from thsub_engine.cli.running.calls import EngineCall
from thsub_engine.cli.running.fronts import front_rows
from thsub_engine.cli.running.results import NO_ROWS, ResultRows
from thsub_engine.cli.writing.display import Display, Frame
from thsub_engine.cli.writing.formats import AlignedTable, Csv, JsonLines, OutputFormat, RowFormatter
from thsub_engine.cli.writing.values import Rows

LIVE_EXTRA_LINES = 3  # the status, the header, and the count of rows that do not fit


class Emitter:
    def on_call(self, call: EngineCall, changes: Changes) -> None:
        """The engine has taken a call."""

    def on_migration(self, before: Engine) -> None:
        """The engine stands in for one that earlier runs wrote the answers of."""

    def on_idle(self) -> None:
        """A batch is done, or a pipe is quiet."""

    def on_end(self) -> None:
        """The input is done."""


def choose_emitter(
    engine: Engine, job: QueryJob, emit: Emit, options: OutputOptions, results: ResultRows, display: Display
) -> Emitter:
    essential = [*(field.column for field in job.fields), *results.computed]
    if options.reasons and (options.live or emit is not Emit.CHANGES):
        raise UsageError("--reasons says why rows left, so it needs a window's changes or --emit changes")
    if options.live:
        if options.emit or options.format not in (None, OutputFormat.TABLE):
            raise UsageError("--live shows the answer as a table, so it takes no --emit or other --format")
        if not display.is_terminal:
            raise UsageError("--live needs a terminal; to follow the answer in a pipe or file, use --emit changes")
        return _LiveEmitter(engine, results, display, essential)
    chosen = options.format or (OutputFormat.TABLE if display.is_terminal else OutputFormat.JSONL)
    formatter: RowFormatter = JsonLines()
    hidden: set[str] = set()
    if chosen == OutputFormat.CSV:
        formatter = Csv(display.is_terminal, display.note)
    elif chosen == OutputFormat.TABLE:
        formatter = AlignedTable(display.is_terminal, essential, display.note)
        hidden = {"_seq", *["_query"] * (len(job.queries) == 1), *["_end"] * (job.window is None)}
    kind = _ChangeEmitter if emit is Emit.CHANGES else _WindowEmitter if job.window else _LastAnswerEmitter
    return kind(engine, job, results, display, formatter, hidden)


@dataclass
class _TextEmitter(Emitter):
    engine: Engine
    job: QueryJob
    results: ResultRows
    display: Display
    formatter: RowFormatter
    hidden: set[str]  # columns that are not written

    def __post_init__(self) -> None:
        self.closed_window = self.engine.closed_window

    def write(self, parts: Iterator[Rows]) -> None:
        for rows in parts:
            if shown := {name: values for name, values in rows.items() if name not in self.hidden}:
                self.display.write(self.formatter.text(shown))


class _ChangeEmitter(_TextEmitter):
    def on_call(self, call: EngineCall, changes: Changes) -> None:
        if len(changes):
            self.write(self.results.changes(changes.table, changes))

    def on_migration(self, before: Engine) -> None:
        end = self.closed_window and self.closed_window[1]
        for name in self.engine.queries:
            old, new = before.result(name), self.engine.result(name)
            for op, rows in (-1, _only_in(old, new)), (1, _only_in(new, old)):
                if count := len(rows):
                    own = Table.from_columns({"_query": [name] * count, "_end": [end] * count, "_op": [op] * count})
                    self.write(self.results.changes(rows.beside(own)))

    def on_end(self) -> None:
        self.write(self.results.changes(NO_ROWS))  # the header, if no row has brought it


class _WindowEmitter(_TextEmitter):
    def on_call(self, call: EngineCall, changes: Changes) -> None:
        before, closed = self.closed_window, self.engine.closed_window
        self.closed_window = closed
        # The only time windows that a push closes here are empty ones.
        if closed and closed != before and (call.rows is None or isinstance(self.engine.window, CountWindow)):
            self.write(self.results.answers(_answers(self.engine), to_objects(closed[1:])))

    def on_end(self) -> None:
        self.write(self.results.answers({}, to_objects([])))


class _LastAnswerEmitter(_TextEmitter):
    def on_end(self) -> None:
        answers = _last_answers(self.engine)
        if self.job.layers or self.job.representatives:
            answers = {name: front_rows(self.engine, self.job) for name in answers}
        self.write(self.results.answers(answers, None))


class _LiveEmitter(Emitter):
    def __init__(self, engine: Engine, results: ResultRows, display: Display, essential: list[str]) -> None:
        from thsub_engine.cli.writing.grid import LiveTable  # loads rich

        self._engine = engine
        self._results = results
        self._display = display
        self._table = LiveTable(essential)
        self._stale = True
        self._changed_at: object = None

    def on_call(self, call: EngineCall, changes: Changes) -> None:
        self._stale = True
        if len(changes) and changes[-1].end is not None:
            self._changed_at = self._results.ends(changes.table["_end"][-1:])[0]

    def on_idle(self) -> None:
        def frame(width: int, height: int) -> Frame:
            return self._frame(_answers(self._engine), width, max(height - LIVE_EXTRA_LINES, 1))

        if self._stale and self._display.draw(frame):
            self._stale = False

    def on_end(self) -> None:
        answers = _last_answers(self._engine)
        self._display.draw(lambda width, _: self._frame(answers, width, sys.maxsize), at_once=True)

    def _frame(self, answers: dict[str, Table], width: int, most_rows: int) -> Frame:
        status = f"{counted(self._engine.stats().pushed, 'row')} read"
        if self._changed_at is not None:
            status += f"; the last change was at {self._changed_at}"
        if self._results.layout is None:
            return [(status, "dim")]
        rows = next(self._results.answers(answers, None, most_rows))
        return [(status, "dim"), *self._table.frame(rows, sum(map(len, answers.values())), width)]


def _only_in(answer: Table, other: Table) -> Table:
    def spelled(table: Table) -> list[str]:
        return [repr(sorted((row | {"_rank": 0}).items())) for row in table]

    others = set(spelled(other))
    return answer.take([at for at, row in enumerate(spelled(answer)) if row not in others])


def _answers(engine: Engine) -> dict[str, Table]:
    return {name: engine.result(name) for name in engine.queries}


def _last_answers(engine: Engine) -> dict[str, Table]:
    """The answers, with exact sums if there is no window. A sum's slack would there depend on the batches."""
    queries = dict(engine.queries)
    for name, query in queries.items():
        if engine.window is None and isinstance(query, BoundedSum):
            engine.unsubscribe(name)
            engine.subscribe(name, query)
    return {name: engine.result(name) for name in queries}
