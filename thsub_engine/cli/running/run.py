"""One run of a query command: rows in, results out, and the state kept in step with both."""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial

from thsub_engine import BoundedSum, Changes, Engine, InputError, LateRowError, LimitError
from thsub_engine._core.errors import short_repr
from thsub_engine.cli.running.interrupts import Interrupts, Interrupted
from thsub_engine.cli.arguments.job import QueryJob
from thsub_engine.cli.arguments.options import Emit, OutputOptions
from thsub_engine.cli.running.emitters import choose_emitter
from thsub_engine.cli.running.plots import ResultPlot
from thsub_engine.cli.errors import UsageError, counted
from thsub_engine.cli.reading.ordering import is_sorted, sorted_batches
from thsub_engine.cli.reading.reader import InputBatch, InputReader
from thsub_engine.cli.reading.settings import InputField, FieldKind, ReadSettings
from thsub_engine.cli.reading.stream import InputStream
from thsub_engine.cli.running.results import NO_ROWS, ResultRows
from thsub_engine.cli.running.state import StateFile, continued
from thsub_engine.cli.running.calls import Step, choose_steps
from thsub_engine.cli.arguments.syntax import parse_names
from thsub_engine.cli.writing.display import Display


class CommandRun:
    def __init__(self, job: QueryJob, file: str, settings: ReadSettings, options: OutputOptions, *, named: bool) -> None:
        if options.finish and not options.state:
            raise UsageError("--finish goes with --state; without that, the input's end is the stream's end")
        emit = Emit(options.emit or (Emit.CHANGES if job.window else Emit.ANSWERS))
        self._job = job
        self._name = "standard input" if file == "-" else file
        self._finishes = options.finish or not options.state
        self._display = Display()
        self._results = ResultRows(job, parse_names(options.columns or (), "--columns"), named=named)
        self._output = choose_emitter(job, emit, options, self._results, self._display)
        self._state = options.state and StateFile(options.state, job, "live" if options.live else emit.value)
        self._interrupts = Interrupts(patient=self._state is not None)
        self._unsaved = False
        self._engine = self._start_engine()
        over_time = job.window is not None or emit is Emit.CHANGES
        self._picture = options.plot and ResultPlot(options.plot, job, self._engine, over_time=over_time)
        saved = self._state.saved if self._state else {}
        self._steps = choose_steps(self._engine, job, None if options.live else emit, saved.get("clock"))
        self._results.zoned = saved.get("zoned", {})
        self._results.layout = self._state.layout if self._state else None
        fields = [_resumed(field, self._results.zoned) for field in job.fields] if saved else job.fields
        self._reader = InputReader(InputStream(file, settings.encoding, self._on_idle), fields, settings, self._display.note)

    def go(self) -> int:
        """The exit status."""
        with self._interrupts.handled(), closing(self._display):
            try:
                self._feed()
                self._end()
            except Interrupted as stop:
                if stop.consistent:
                    self._save()
                    self._draw_picture()
                return stop.status
            except (InputError, LimitError) as error:
                self._save()
                raise InputError(f"{self._name}: {error}") from error
        for line in self._summary():
            self._display.note(line)
        return 0

    def _start_engine(self) -> Engine:
        if self._state and self._state.engine:
            return self._state.engine
        engine = Engine(self._job.window, key=self._job.key or None)
        engine.subscribe_many(self._job.queries)
        return engine

    def _feed(self) -> None:
        for batch in self._batches():
            self._describe_input()
            for step in self._steps.through(batch):
                self._take(step)
                if self._reader.stream.is_file:
                    self._display.progress("Reading", batch.done)
            self._on_idle()
        self._describe_input()

    def _batches(self) -> Iterator[InputBatch]:
        if not self._reader.stream.is_file:
            return self._reader.batches()
        time = self._job.time
        in_order = not time or is_sorted(self._reader.again(), time.name, partial(self._display.progress, "Checking"))

        def read() -> Iterator[InputBatch]:
            self._reader = self._reader.again()
            if in_order or not time:
                return self._reader.batches()
            stops = self._state.stops if self._state else []
            return sorted_batches(self._reader, time.name, stops, partial(self._display.progress, "Sorting"))

        return self._state.unseen(read, self._display.note) if self._state else read()

    def _describe_input(self) -> None:
        self._results.zoned |= self._reader.zoned
        if self._reader.layout and self._reader.layout != self._results.layout:
            self._results.layout = continued(self._results.layout, self._reader.layout)
            next(self._results.changes(NO_ROWS))  # a wrong --columns fails before any row is taken

    def _take(self, step: Step) -> None:
        with self._interrupts.held():
            try:
                changes = self._apply(step)
            except InputError as error:
                if error.row is None or step.rows is None:
                    raise
                refused = error
            else:
                self._report(step, changes)
                return
        if refused.row:
            self._take(Step(step.rows[: refused.row]))
        raise self._refusal(refused, step.rows[refused.row :]) from refused

    def _apply(self, step: Step) -> Changes:
        if step.rows is not None:
            return self._engine.push(step.rows.columns)
        return self._engine.finish() if step.time is None else self._engine.advance(step.time)

    def _report(self, step: Step, changes: Changes) -> None:
        self._unsaved = True
        self._steps.taken(step)
        if self._state and step.rows is not None and self._reader.stream.is_file:
            self._state.trail.add(step.rows)
        if self._picture:
            self._picture.add(changes)
        self._output.step(self._engine, changes, step.end)

    def _refusal(self, error: InputError, rows: InputBatch) -> InputError:
        """The engine's refusal of the first of these rows, in the command line's terms."""
        location = f"{self._reader.unit} {rows.places[0]}"
        time = self._job.time
        if time is None or not (isinstance(error, LateRowError) or "max_jump" in str(error)):
            return InputError(re.sub(r"^row \d+", location, str(error)))
        when = (
            f"{place}: the time {self._results.ends(rows.columns[time.name][:1])[0]} in column {short_repr(time.name)}"
        )
        if isinstance(error, LateRowError):
            remedies = "wait longer with --lateness, or pass --on-late admit or --on-late skip"
            return InputError(f"{when} is before the end of a window that has closed; {remedies}")
        return InputError(f"{when} is more than --max-jump past all before it; if the gap is real, raise that")

    def _on_idle(self) -> None:
        self._output.idle(self._engine)
        if self._state and self._state.is_due():
            with self._interrupts.held():
                self._save()

    def _end(self) -> None:
        if self._job.window and self._finishes:
            for step in self._steps.to_the_end():
                self._take(step)
        with self._interrupts.held():
            self._output.end(self._engine)
            self._save()
        self._draw_picture()

    def _save(self) -> None:
        if self._state and self._unsaved:
            self._state.save(self._engine, self._results.layout, zoned=self._results.zoned, clock=self._steps.clock())
            self._unsaved = False

    def _draw_picture(self) -> None:
        if picture := self._picture:
            self._picture = None
            picture.save(self._display.note)

    def _summary(self) -> Iterator[str]:
        if self._state and self._state.met_new_file:
            yield "the file does not start with the rows of the last run, so all of its rows were taken as new"
        yield from self._reader.summary()
        stats = self._engine.stats()
        if stats.late:
            yield f"{counted(stats.late, 'row')} came late"
        if not stats.pushed:
            yield f"{self._name} has no rows"
        elif absent := self._absent_key():
            yield absent

    def _absent_key(self) -> str | None:
        """A misspelt key would leave a sum empty, with no other sign."""
        for name, query in self._job.queries.items():
            if isinstance(query, BoundedSum) and query.weights and not len(self._engine.result(name)):
                rows, key = self._engine.rows(), self._job.key[0]
                held = set(rows.tolist(key)) if len(rows) else set()
                for wanted in (wanted for wanted in query.weights if wanted not in held):
                    return f"{short_repr(name)} has no value: no row has {short_repr(wanted)} as its {short_repr(key)}"
        return None


def _resumed(field: InputField, zoned: Mapping[str, bool]) -> InputField:
    """A column goes on as the state's rows have it: as numbers, or as dates with or without a zone."""
    if field.name in zoned:
        return replace(field, zoned=zoned[field.name])
    return replace(field, kind=FieldKind.NUMBER) if field.kind is FieldKind.RANKED else field
