"""Remembers which rows of which files a state has taken, so that none is taken twice and none is lost.

Files are known by their rows, and not by their names. Each run leaves a *fingerprint*: a count and a digest of the rows
taken from its file. A file that starts with the rows of a fingerprint goes on after them, and any other is new.

A last line with no line end may be half written, so it is *held back*, with any rows that sort after it. If the same
file comes again, it brings them again. If another input comes, they are taken from the state first.
"""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Final

import numpy as np

from thsub_engine._core.errors import InputError
from thsub_engine._core.table.scalars import measure
from thsub_engine.cli.errors import counted
from thsub_engine.cli.reading.blocks import Values, to_objects
from thsub_engine.cli.reading.dates import to_datetime64
from thsub_engine.cli.reading.ordering import OrderedFile
from thsub_engine.cli.reading.reader import InputBatch

FIRST_ROW_CHARACTERS: Final = 200
MAX_OUTGROWN: Final = 100  # fingerprints kept of files that have since grown; a log adds one with each run


@dataclass(frozen=True)
class Fingerprint:
    rows: int
    digest: str
    stops: list[int]  # see `in_time_order`
    first_row: str | None = None  # how the file starts, to rule most files out at once; release 0.1.0 did not save it
    outgrown: bool = False
    skipped: list[int] = field(default_factory=list)  # readable lines among these rows that release 0.1.0 left out
    end_seq: int = 0  # in a fingerprint by that release, the `_seq` after its rows; otherwise 0


@dataclass(frozen=True)
class HeldBack:
    file: str
    line: int
    problem: str | None  # why the line cannot be read as it is; there are then no rows
    columns: dict[str, Any]  # see `_encoded`
    locations: list[int]
    before: dict[str, Any]  # the file's fingerprint without these rows
    after: dict[str, Any]  # and with them


class RowDigest:
    """A count and a digest of rows, whatever batches they came in."""

    def __init__(self) -> None:
        import hashlib  # loads OpenSSL, which a run without a state does not need

        self.rows = 0
        self.hash = hashlib.sha256()

    def add(self, batch: InputBatch) -> None:
        self.hash.update("".join(map(ascii, _carried(batch))).encode())
        self.rows += len(batch)

    def copy(self) -> "RowDigest":
        other = copy.copy(self)
        other.hash = self.hash.copy()
        return other


class FileHistory:
    def __init__(
        self, saved: Mapping[str, Any], pushed: int, note: Callable[[str], None], *, skip_bad_rows: bool
    ) -> None:
        self._known = [Fingerprint(**fields) for fields in saved.get("fingerprints", ())]
        if "trail" in saved:  # release 0.1.0 knew only its last file
            rows, digest = saved["trail"]
            stops = [*saved["stops"], *[rows] * (rows > max(saved["stops"], default=0))]
            self._known.append(Fingerprint(rows, digest, stops, end_seq=pushed))
        self.held = HeldBack(**saved["held"]) if saved.get("held") else None
        self.is_releasing = False  # the held rows are being taken, so the state cannot be saved
        self.is_changed = False  # since the last save, other than by rows being taken
        self.met_new_file = False
        self._note = note
        self._skip_bad_rows = skip_bad_rows
        self._file: OrderedFile | None = None
        self._first_row = ""
        self._start: Fingerprint | None = None  # what earlier runs took of this file
        self._taken = RowDigest()

    def to_dict(self) -> dict[str, Any]:
        known = self._known
        if self._taken.rows > (self._start.rows if self._start else 0):
            known = [replace(each, outgrown=True) if each is self._start else each for each in known]
            known.append(self._fingerprint(self._taken))
        forgotten = [each for each in known if each.outgrown][:-MAX_OUTGROWN]
        return {
            "fingerprints": [asdict(each) for each in known if each not in forgotten],
            "held": self.held and vars(self.held),
        }

    def took(self, rows: InputBatch) -> None:
        """Record that the engine has taken these rows, of those that `new_rows` yielded."""
        if self._file and not self.is_releasing:
            self._taken.add(rows)

    @property
    def from_first_release(self) -> Fingerprint | None:
        return next((each for each in self._known if each.end_seq and not each.outgrown), None)

    def open(self, file: OrderedFile, recognise: Callable[[Fingerprint], Fingerprint | None]) -> None:
        """Find what earlier runs took of a file. `recognise` may correct a fingerprint by release 0.1.0 that fails."""
        self._file = file
        first = file.first_row()
        self._first_row = str(next(_carried(first))[0])[:FIRST_ROW_CHARACTERS] if first else ""
        self._find_start(file)
        if first and not self._start and (old := self.from_first_release) and (true := recognise(old)):
            self._known[self._known.index(old)], self.is_changed = replace(true, first_row=self._first_row), True
            self._find_start(file)
        self.met_new_file = bool(self._known and first and not self._start)

    def new_rows(self, file: OrderedFile) -> Iterator[InputBatch]:
        """Yield the rows to take: any that another file left held back, and then those that no run has taken."""
        if self._start:
            self._note(f"going on after row {self._start.rows:,}; the rows up to there are in the state already")
        if self.held and self._continues(self.held, file):
            self.held, self.is_changed = None, True
        yield from self.release()
        skip, held = self._taken.rows, None
        for batch in file.batches(*self._order):
            batch, skip = batch[skip:], max(skip - len(batch), 0)
            if file.reader.unended_line in batch.locations:
                at = batch.locations.tolist().index(file.reader.unended_line)
                batch, held = batch[:at], batch[at:]
            if len(batch):
                yield batch
        if held or file.reader.unended_problem:
            self._hold(file, held or InputBatch.join([]))

    def release(self) -> Iterator[InputBatch]:
        """Yield the held rows, if there are any, as one batch."""
        if (held := self.held) is None:
            return
        line = f"line {held.line} of {held.file}, which was held back"
        if held.problem and not self._skip_bad_rows:
            advice = "complete it and give that file again, or leave it out with --skip-bad-rows"
            raise InputError(f"{line}: {held.problem}; {advice}")
        if not held.problem:
            self.is_releasing = True
            yield InputBatch({name: _decoded(*form) for name, form in held.columns.items()}, np.array(held.locations))
            self._known.append(Fingerprint(**held.after))
        self.held, self.is_releasing, self.is_changed = None, False, True
        self._note(f"{'skipped' if held.problem else 'took'} {line}")

    def _find_start(self, file: OrderedFile) -> None:
        """Find the longest fingerprint that the file starts with."""
        candidates = [each for each in self._known if each.first_row in (None, self._first_row)]
        candidates.sort(key=lambda each: each.rows)
        # One pass tests them all if the file is sorted. Otherwise each has its own order of rows.
        is_one_pass = file.is_sorted and all(each.skipped == candidates[0].skipped for each in candidates)
        for group in [candidates] if is_one_pass else [[each] for each in reversed(candidates)]:
            if group and not self._start:
                self._test(group, file.batches(group[0].stops, group[0].skipped))

    def _test(self, fingerprints: list[Fingerprint], batches: Iterator[InputBatch]) -> None:
        digest, rest = RowDigest(), InputBatch.join([])
        for fingerprint in fingerprints:
            while wanted := fingerprint.rows - digest.rows:
                if not (rest := rest or next(batches, rest)):
                    return
                digest.add(rest[:wanted])
                rest = rest[wanted:]
            if digest.hash.hexdigest() == fingerprint.digest:
                self._start, self._taken = fingerprint, digest.copy()

    def _continues(self, held: HeldBack, file: OrderedFile) -> bool:
        """Whether this is the file that the rows were held back from."""
        if held.before["rows"]:
            return bool(self._taken.hash.hexdigest() == held.before["digest"])
        return held.file == _path(file) and self._first_row.startswith(held.before["first_row"])

    def _hold(self, file: OrderedFile, rows: InputBatch) -> None:
        whole, line = self._taken.copy(), file.reader.unended_line or 0
        whole.add(rows)
        columns = {name: _encoded(values) for name, values in rows.columns.items()}
        before, after = (asdict(self._fingerprint(digest)) for digest in (self._taken, whole))
        problem = file.reader.unended_problem
        self.held = HeldBack(_path(file), line, problem, columns, rows.locations.tolist(), before, after)
        self.is_changed = True
        others = f", with {counted(len(rows) - 1, 'row')} of later time," * (len(rows) > 1)
        until = "until it is whole, another file follows, or --finish is given"
        self._note(f"line {line} has no line end, so it is held back{others} {until}")

    @property
    def _order(self) -> tuple[list[int], list[int]]:
        """The stops and skipped lines with which earlier runs read this file."""
        return (self._start.stops, self._start.skipped) if self._start else ([], [])

    def _fingerprint(self, digest: RowDigest) -> Fingerprint:
        stops = self._file.stops_after(*self._order, digest.rows) if self._file else []
        return Fingerprint(digest.rows, digest.hash.hexdigest(), stops, self._first_row, skipped=self._order[1])


def _path(file: OrderedFile) -> str:
    path = file.reader.stream.path
    return str(path and path.resolve())


def _carried(batch: InputBatch) -> Iterator[tuple[Any, ...]]:
    return zip(*(values.tolist() for name, values in batch.columns.items() if name.startswith(" ")), strict=True)


def _encoded(values: Values) -> tuple[str, list[Any]]:
    """A column as JSON: its dtype and its items. A date among objects is a list of its nanoseconds."""
    items = (values.view(np.int64) if values.dtype.kind == "M" else values).tolist()
    return values.dtype.str, [[measure(item)[1]] if isinstance(item, np.datetime64) else item for item in items]


def _decoded(dtype: str, items: list[Any]) -> Values:
    if np.dtype(dtype) != object:
        return np.array(items, dtype)
    return to_objects([_date(*item) if isinstance(item, list) else item for item in items])


def _date(nanoseconds: int | None) -> np.datetime64 | None:
    return None if nanoseconds is None else to_datetime64(nanoseconds)
