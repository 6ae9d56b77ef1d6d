"""One run of a query command: reads rows, calls the engine, writes results, and saves the state."""

import re
from collections.abc import Iterator
from contextlib import closing, nullcontext
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from thsub_engine import BoundedSum, Changes, Engine, InputError, LateRowError, LimitError, QueryError
from thsub_engine._core.errors import short_repr
from thsub_engine.cli.arguments.job import QueryJob, in_terms_of_options
from thsub_engine.cli.arguments.options import Emit, OutputOptions
from thsub_engine.cli.arguments.syntax import parse_names
from thsub_engine.cli.errors import UsageError, counted
from thsub_engine.cli.reading.blocks import RowLayout, whole_as_integers
from thsub_engine.cli.reading.dates import in_utc
from thsub_engine.cli.reading.ordering import OrderedFile
from thsub_engine.cli.reading.reader import InputBatch, InputReader
from thsub_engine.cli.reading.settings import FieldKind, InputField, ReadSettings
from thsub_engine.cli.reading.stream import InputStream
from thsub_engine.cli.running.calls import EngineCall, choose_planner
from thsub_engine.cli.running.emitters import choose_emitter
from thsub_engine.cli.running.expiry import ExpiringCalls
from thsub_engine.cli.running.history import FileHistory
from thsub_engine.cli.running.interrupts import Interrupted, Interrupts
from thsub_engine.cli.running.migration import StateMigration
from thsub_engine.cli.running.plots import ResultPlot
from thsub_engine.cli.running.results import NO_ROWS, ResultRows
from thsub_engine.cli.running.state import StateFile, locked, merged_layout
from thsub_engine.cli.writing.display import Display, complain

SORTED_BATCH_ROWS = 32_768  # pushed at once from a file that was sorted whole


def run_job(job: QueryJob, file: str, settings: ReadSettings, options: OutputOptions) -> int:
    """Run the job over a file, or `-` for standard input, and return the exit status."""
    if options.finish and not options.state:
        raise UsageError("--finish goes with --state; without that, the input's end is the stream's end")
    with locked(options.state, complain) if options.state else nullcontext():
        return _CommandRun(job, file, settings, options).run()


class _CommandRun:
    def __init__(self, job: QueryJob, file: str, settings: ReadSettings, options: OutputOptions) -> None:
        self._job = job
        self._options = options
        self._emit = Emit(options.emit or (Emit.CHANGES if job.window else Emit.ANSWERS))
        self._name = "standard input" if file == "-" else file
        self._finishes = options.finish or not options.state
        self._display = Display()
        self._interrupts = Interrupts(defers=options.state is not None)

        self._state = options.state and StateFile(options.state, job, "live" if options.live else self._emit.value)
        saved = self._state.saved if self._state else {}
        engine = (self._state and self._state.engine) or _new_engine(job)
        pushed, note = engine.stats().pushed, self._display.note
        self._history = self._state and FileHistory(saved, pushed, note, skip_bad_rows=settings.skip_bad_rows)
        self._unsaved = False
        self._rejected, self._first_rejected = 0, ""

        self._results = ResultRows(job, parse_names(options.columns or (), "--columns"), options.reasons)
        self._results.zoned = saved.get("zoned", {})
        self._results.is_text = saved.get("is_text", {})
        self._results.layout = RowLayout(**saved["layout"]) if saved.get("layout") else None
        self._use(engine, saved.get("clock"))

        stream = InputStream(file, settings.encoding, self._on_idle)
        stream.may_grow, stream.parts = not (self._finishes or stream.is_pipe), saved.get("parts", [])
        fields = [_resumed(field, self._results, job) for field in job.fields]
        self._reader = InputReader(stream, fields if pushed else job.fields, settings, note)

    def _use(self, engine: Engine, clock: list[int] | None) -> None:
        job, options, emit = self._job, self._options, self._emit
        self._engine = engine
        self._planner = choose_planner(engine, None if options.live else emit, clock)
        if "expires" in job.settings:
            self._planner = ExpiringCalls(self._planner, job, self._results)
        self._emitter = choose_emitter(engine, job, emit, options, self._results, self._display)
        over_time = job.window is not None or emit is Emit.CHANGES
        self._plot = options.plot and ResultPlot(options.plot, job, engine, over_time=over_time)

    def run(self) -> int:
        with self._interrupts.handled(), closing(self._display):
            try:
                self._feed()
                self._end()
            except Interrupted as stop:
                if stop.consistent:
                    self._save()
                    self._draw_plot()
                return stop.status
            except (InputError, LimitError) as error:
                self._save()
                raise InputError(f"{self._name}: {error}{_having_advice(error, self._job)}") from error
        for line in self._summary():
            self._display.note(line)
        for line in self._report():
            complain(line)
        return 0

    def _feed(self) -> None:
        for batch in self._pipe_batches() if self._reader.stream.is_pipe else self._file_batches():
            self._describe_input()
            for call in self._planner.calls(batch):
                self._make(call)
                if not self._reader.stream.is_pipe:
                    self._display.progress("Reading", batch.done)
            self._on_idle()
        self._describe_input()

    def _pipe_batches(self) -> Iterator[InputBatch]:
        for batch in self._reader.batches():
            yield from self._history.release() if self._history else ()
            yield batch
        if self._history and self._finishes:
            yield from self._history.release()

    def _file_batches(self) -> Iterator[InputBatch]:
        time = self._job.time
        file = OrderedFile(self._reader, time.name if time else None, self._display.progress)
        if self._history:
            self._open(file, self._history)
        for batch in self._history.new_rows(file) if self._history else file.batches():
            if file.is_sorted or (self._history and self._history.is_releasing):
                yield batch
                continue
            if self._history:
                # Take all or none: a mended time may sort among the rows taken, and the file would look new.
                try:
                    self._engine.check(self._columns(batch))
                except InputError as error:
                    raise self._refusal(error, batch) from error
            for start in range(0, len(batch), SORTED_BATCH_ROWS):
                yield replace(
                    batch[start : start + SORTED_BATCH_ROWS], done=min((start + SORTED_BATCH_ROWS) / len(batch), 1)
                )

    def _open(self, file: OrderedFile, history: FileHistory) -> None:
        """Find where the file goes on, and migrate a state of release 0.1.0 if the file shows that it needs it."""
        migration, saved = StateMigration(self._engine, self._job, file, self._display.note), self._results.layout
        is_old = history.from_first_release is not None
        with self._interrupts.deferred() if is_old else nullcontext():
            if is_old and saved and saved.format == "parquet" and not saved.durations:
                saved = migration.convert_durations(saved)
            history.open(file, migration.recognise)
            self._results.layout = saved
            if migration.engine is not self._engine:
                before, self._unsaved = self._engine, True
                self._use(migration.engine, self._planner.saved())
                self._emitter.on_migration(before)

    def _describe_input(self) -> None:
        """Tell the results what the reader has learnt of the input."""
        self._results.zoned |= self._reader.zoned
        self._results.is_text |= self._reader.is_text
        if self._reader.layout and self._reader.layout != self._results.layout:
            self._results.layout = merged_layout(self._results.layout, self._reader.layout)
            next(self._results.changes(NO_ROWS))  # a wrong --columns fails before any row is taken

    def _make(self, call: EngineCall) -> None:
        """Make a call and write its result. If the engine refuses a row, take those before it, and raise."""
        with self._interrupts.deferred():
            try:
                changes = self._apply(call)
            except InputError as error:
                if call.rows is None:
                    raise
                refused = error
            else:
                self._record(call, changes)
                return
        if refused.row:
            self._make(EngineCall(call.rows[: refused.row]))
        raise self._refusal(refused, call.rows) from refused

    def _apply(self, call: EngineCall) -> Changes:
        if call.rows is not None and self._job.add:
            terms = {name: whole_as_integers(call.rows.columns[name]) for name in self._job.add}
            return self._engine.update(call.rows.columns | terms, add=self._job.add)
        if call.rows is not None:
            return self._engine.push(self._columns(call.rows))
        if call.time is None:
            return self._engine.finish()
        return self._engine.advance(in_utc(call.time) if self._zoned_field() else call.time)

    def _zoned_field(self) -> str | None:
        """The field of the window's times, if the engine must know that they have zones."""
        time = self._job.time
        return time.name if time and time.kind is FieldKind.INSTANT and self._results.zoned.get(time.name) else None

    def _columns(self, rows: InputBatch) -> dict[str, Any]:
        name = self._zoned_field()
        return rows.columns | {name: in_utc(rows.columns[name])} if name else rows.columns

    def _record(self, call: EngineCall, changes: Changes) -> None:
        self._unsaved = True
        if call.rows is not None and changes.rejected:
            positions, errors = zip(*changes.rejected, strict=True)
            self._first_rejected = self._first_rejected or str(self._refusal(errors[0], call.rows))
            self._rejected += len(positions)
            self._planner.made(EngineCall(call.rows[np.delete(np.arange(len(call.rows)), positions)]))
        else:
            self._planner.made(call)
        if self._history and call.rows is not None:
            self._history.took(call.rows)
        if self._plot:
            self._plot.add(changes)
        self._emitter.on_call(call, changes)

    def _refusal(self, error: InputError, rows: InputBatch) -> InputError:
        """Put the engine's refusal of one of these rows in the command's terms."""
        if error.row is None:
            return InputError(str(error))
        where = f"{self._reader.unit} {rows.locations[error.row]}"
        if self._history and self._history.is_releasing and self._history.held:
            where = f"line {rows.locations[error.row]} of {self._history.held.file}, which was held back"
        time = self._job.time
        if time is None or not (isinstance(error, LateRowError) or "max_jump" in str(error)):
            return InputError(re.sub(r"^row \d+", lambda _: where, str(error)))
        (shown,) = self._results.ends(rows[error.row : error.row + 1].columns[time.name])
        where += f": the time {shown} in column {short_repr(time.column)}"
        if not isinstance(error, LateRowError):
            return InputError(f"{where} is too far ahead; correct it, or if it is right, pass --max-jump off")
        advice = "wait longer with --lateness, or pass --on-late admit or --on-late skip"
        if "max_jump" in str(error):
            advice = f"if an earlier time was wrong, start again with a --max-jump that refuses it; or else {advice}"
        return InputError(f"{where} is before the end of a window that has closed; {advice}")

    def _on_idle(self) -> None:
        self._make_idle_calls()
        self._emitter.on_idle()
        if self._state and self._state.is_due():
            with self._interrupts.deferred():
                self._save()

    def _make_idle_calls(self) -> None:
        if self._results.layout:  # or else no row has been read, in any run
            for call in self._planner.idle_calls():
                self._make(call)

    def _end(self) -> None:
        self._make_idle_calls()
        if self._job.window and self._finishes:
            for call in self._planner.last_calls():
                self._make(call)
        with self._interrupts.deferred():
            self._emitter.on_end()
            self._save()
        self._draw_plot()

    def _save(self) -> None:
        history = self._history
        if self._state and history and (self._unsaved or history.is_changed) and not history.is_releasing:
            kinds = {"zoned": self._results.zoned, "is_text": self._results.is_text}
            more = {"clock": self._planner.saved(), "parts": self._reader.stream.parts}
            self._state.save(self._engine, self._results.layout, **kinds, **more, **history.to_dict())
            self._unsaved = history.is_changed = False

    def _draw_plot(self) -> None:
        if plot := self._plot:
            self._plot = None
            plot.save(self._display.note)

    def _summary(self) -> Iterator[str]:
        if self._history and self._history.met_new_file:
            yield "the file does not start with the rows of an earlier run, so all of its rows were taken as new"
        yield from self._reader.summary()
        if self._rejected:
            yield f"skipped {counted(self._rejected, 'refused row')}; the first is {self._first_rejected}"
        stats = self._engine.stats()
        if stats.stale:
            yield f"{counted(stats.stale, 'row')} changed nothing, since a later version had come"
        if stats.late:
            yield f"{counted(stats.late, 'row')} came late"
        if stats.pushed:
            yield from self._absent_keys()
        elif not (self._history and self._history.held):
            yield f"{self._name} has no rows"

    def _report(self) -> Iterator[str]:
        """Yield the lines of `--stats` and `--explain`."""
        if self._options.stats:
            yield ", ".join(
                f"{name.replace('_', ' ')} {count:,}" for name, count in asdict(self._engine.stats()).items()
            )
        for name in self._job.queries if self._options.explain else ():
            yield from self._engine.explain(name).splitlines()

    def _absent_keys(self) -> Iterator[str]:
        """Name a weighted key that no row has. If it is misspelt, its sum is empty with no other sign."""
        for name, query in self._job.queries.items():
            if isinstance(query, BoundedSum) and query.weights and not len(self._engine.result(name)):
                rows, key = self._engine.rows(), self._job.key[0]
                held = set(rows.tolist(key)) if len(rows) else set()
                if absent := [wanted for wanted in query.weights if wanted not in held]:
                    reason = f"no row has {short_repr(absent[0])} as its {short_repr(key)}"
                    yield f"{short_repr(name)} has no value: {reason}"


def _having_advice(error: Exception, job: QueryJob) -> str:
    """Advise on a column that the input lacks, if an aggregate has that name."""
    column = getattr(error, "column", None)
    is_aggregate = any(query.over and column in query.over.aggregates for query in job.queries.values())
    return "; to test an aggregate, use --having" if is_aggregate and "no column" in str(error) else ""


def _new_engine(job: QueryJob) -> Engine:
    engine = Engine(job.window, key=job.key or None, **job.settings)
    try:
        engine.subscribe_many(job.queries)
    except QueryError as error:  # such as a span that does not suit the window
        raise UsageError(in_terms_of_options(str(error))) from error
    return engine


def _resumed(field: InputField, results: ResultRows, job: QueryJob) -> InputField:
    """Make a field convert as the state's rows did: to numbers, to text, or to dates with or without a zone."""
    field = replace(field, is_text=results.is_text.get(field.name))
    if field.name in results.zoned:
        return replace(field, zoned=results.zoned[field.name])
    if field.is_text is None and field.name == job.settings.get("expires"):  # no row has had a time yet
        return field
    return replace(field, kind=FieldKind.NUMBER) if field.kind is FieldKind.RANKED else field
