"""Migrates a state that release 0.1.0 saved, where that release read a file otherwise than this one does.

It counted a Parquet duration in its column's unit, took a half-written last line as a row, and could not read some rows
that are readable now. Only an input file shows whether any of that happened, so this runs when one is opened.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Final

import numpy as np

from thsub_engine import Engine, Table
from thsub_engine._core.errors import InputError, short_repr
from thsub_engine.cli.arguments.job import QueryJob
from thsub_engine.cli.errors import counted
from thsub_engine.cli.reading.blocks import RECORD, RowLayout, Values
from thsub_engine.cli.reading.dates import date_readings
from thsub_engine.cli.reading.numbers import is_exact, number_readings
from thsub_engine.cli.reading.ordering import OrderedFile, in_time_order
from thsub_engine.cli.reading.reader import InputBatch
from thsub_engine.cli.reading.settings import FieldKind
from thsub_engine.cli.running.history import Fingerprint, RowDigest

if TYPE_CHECKING:
    from thsub_engine.checkpoint.manifest import Snapshot

NEW_NUMBER_FORMS: Final = re.compile(r"[%(:]")  # 12%, (250) and 1:02:03
START_AGAIN: Final = "the state is unchanged; give the whole input to a new --state file"


class StateMigration:
    """Each step leaves its result in `engine`. The engine that was given is not changed."""

    def __init__(self, engine: Engine, job: QueryJob, file: OrderedFile, note: Callable[[str], None]) -> None:
        self.engine = engine
        self._job = job
        self._file = file
        self._note = note

    @cached_property
    def _saved(self) -> "Snapshot":
        return self.engine._snapshot(self.engine.meta)

    def convert_durations(self, saved: RowLayout) -> RowLayout:
        """Turn the queried durations into seconds, and return the state's layout with its durations' units."""
        from thsub_engine.cli.reading.parquet import seconds_of

        self._file.first_row()
        layout = self._file.reader.layout
        if not (layout and layout.durations) or replace(saved, durations=layout.durations) != layout:
            return saved
        units, rows, converted = dict(layout.durations), self._saved.rows, {}
        for field in (field for field in self._job.fields if units.get(field.column, "s") != "s"):
            was = f"release 0.1.0 counted the duration {short_repr(field.column)} in {units[field.column]}"
            if field.role == "time":
                raise InputError(f"{was}, and not in seconds, so its windows were of another length; {START_AGAIN}")
            counts = rows.tolist(f" {field.column}") if len(rows) else []
            if not all(count is None or isinstance(count, str) for count in counts):
                return saved  # the column held plain numbers then
            converted[field.name] = seconds_of(counts, units[field.column], as_text=not field.kind.is_converted)
            self._note(f"{was}; the state's rows are now in seconds")
        if converted and len(rows):
            kept = rows.select([name for name in rows.columns if name not in converted])
            self._rebuild(rows=kept.beside(Table.from_columns(converted)))
        return layout

    def recognise(self, old: Fingerprint) -> Fingerprint | None:
        """If this is the file of `old`, though it does not match, mend the engine and return its true fingerprint."""
        held, reader = self._saved.rows, self._file.reader
        records = _records({name: held[name] for name in held.columns})
        known = set(records)
        if old.rows > 1 and all(known.isdisjoint(_records(batch.columns)) for batch in reader.batches()):
            return None
        unreadable = self._unreadable_then()
        whole = InputBatch.join(list(reader.batches()))
        was_read = ~np.isin(whole.locations, unreadable)
        taken = whole[was_read][: old.rows]
        if len(taken) == old.rows:
            skipped = whole[~was_read & (whole.locations < taken.locations[-1])]
            if self._fingerprint(old, taken).digest == old.digest:
                return self._with_skipped(old, taken, skipped)
            for at in self._starts_of(taken[-1:]):
                half = InputBatch({name: held.take([at])[name] for name in taken.columns}, taken.locations[-1:])
                if self._fingerprint(old, InputBatch.join([taken[:-1], half])).digest == old.digest:
                    self._withdraw(at, half, taken)
                    return self._with_skipped(old, taken[:-1], skipped)
        # The digest proves nothing now. But a file that has all the rows held from that one is hardly another.
        seqs = held["_seq"].tolist() if len(held) else []
        own = Counter(record for record, seq in zip(records, seqs, strict=True) if 0 < old.end_seq - seq <= old.rows)
        absent = list((own - Counter(_records(whole.columns))).elements())
        is_cut = len(absent) == 1 and any(record.startswith(absent[0]) for record in _records(whole.columns))
        may_differ = unreadable or reader.settings.skip_bad_rows or self._job.time  # a row of a cut time soon expires
        if own and (is_cut or (not absent and may_differ)):
            raise _refusal("took rows that this file has too, and which others it took cannot be told")
        return None

    def _unreadable_then(self) -> list[int]:
        """Find the rows that release 0.1.0 could only skip: short ones, and those with a cell of a newer form."""
        kinds = (FieldKind.NUMBER, FieldKind.RANKED, FieldKind.NUMERIC_TIME, FieldKind.DATE)
        found: list[int] = []
        for block in self._file.reader.blocks():
            found += block.padded
            for field in (field for field in self._job.fields if field.kind in kinds):
                cells = block.cells(field.column, True).texts()
                new = {cell for cell in set(cells) if _is_new_form(cell, field.kind)}
                found += block.locations[[cell in new for cell in cells]].tolist() if new else []
        return found

    def _starts_of(self, row: InputBatch) -> list[int]:
        """Find the held rows whose line is a start of this row's: the latest one for each such start."""
        if RECORD not in row.columns or RECORD not in self._saved.rows.columns:
            return []
        line, latest = row.columns[RECORD][0], {text: at for at, text in enumerate(self._saved.rows.tolist(RECORD))}
        return [at for text, at in latest.items() if line != text and line.startswith(text)]

    def _withdraw(self, at: int, half: InputBatch, taken: InputBatch) -> None:
        """Take the half-written row, which is held at `at`, out of the engine, so that the whole one can follow."""
        job, saved = self._job, self._saved
        was = f"took line {half.locations[0]} when it was only {short_repr(half.columns[RECORD][0])}"
        roles = [field.name for field in job.fields if field.role]
        if len(taken) == 1:
            raise _refusal(f"{was}, unless that was another file")
        if job.key and any(half.columns[name][0] != taken.columns[name][-1] for name in roles):
            raise _refusal(f"{was}, which may have replaced another row")
        if job.window and not saved.flags[at] & 1:  # the flag of a row that waits for its first window
            raise _refusal(f"{was}, and a window has closed with it")
        self._note(f"release 0.1.0 {was}; the whole line replaces that")
        if job.window or not job.key:  # or else the whole row is an upsert
            clock, others = saved.facts["clock"], np.delete(np.arange(len(saved.rows)), at)
            pushed = clock["pushed"] - int(saved.rows["_seq"][at] == clock["pushed"] - 1)
            self._rebuild(
                rows=saved.rows.take(others),
                tie_breaks=saved.tie_breaks[others],
                flags=saved.flags[others],
                facts=saved.facts | {"clock": clock | {"pushed": pushed}},
            )

    def _with_skipped(self, old: Fingerprint, taken: InputBatch, skipped: InputBatch) -> Fingerprint:
        """Take the skipped rows if their order does not matter, and return the file's fingerprint."""
        if not len(skipped):
            return self._fingerprint(old, taken)
        first = f"{self._file.reader.unit} {skipped.locations[0]}"
        was = f"release 0.1.0 skipped {counted(len(skipped), 'row')} that can now be read, from {first}"
        if self._job.window or self._job.key:
            self._note(f"{was}; later rows have been taken, so only a new --state file can count those")
            return replace(self._fingerprint(old, taken), skipped=skipped.locations.tolist())
        self._note(f"{was}; those are taken now")
        self._rebuild()
        self.engine.push(skipped.columns)
        both = InputBatch.join([taken, skipped])
        return self._fingerprint(replace(old, stops=[len(both)]), both[np.argsort(both.locations)])

    def _fingerprint(self, old: Fingerprint, rows: InputBatch) -> Fingerprint:
        digest, time = RowDigest(), self._job.time
        digest.add(in_time_order(rows, time.name, old.stops) if time else rows)
        return Fingerprint(len(rows), digest.hash.hexdigest(), [min(stop, len(rows)) for stop in old.stops])

    def _rebuild(self, **changed: Any) -> None:
        self._saved = replace(self._saved, **changed)
        self.engine = Engine._from_snapshot(replace(self._saved, queries={}, announced={}))
        self.engine.subscribe_many(self._job.queries)


def _refusal(cause: str) -> InputError:
    return InputError(f"release 0.1.0 {cause}; {START_AGAIN}, or give this state only the new rows, through a pipe")


def _records(columns: Mapping[str, Values]) -> list[str]:
    """Spell each row as it is carried."""
    if RECORD in columns:
        return list(columns[RECORD])
    carried = (columns[name].tolist() for name in sorted(columns) if name.startswith(" "))
    return list(map(ascii, zip(*carried, strict=True)))


def _is_new_form(cell: str, kind: FieldKind) -> bool:
    if numbers := number_readings(cell).values():
        return bool(NEW_NUMBER_FORMS.search(cell)) or (
            kind is not FieldKind.NUMERIC_TIME and not is_exact(max(numbers))
        )
    return any(abs(date.nanoseconds) >= 2**63 for date in date_readings(cell).values())
