"""`SharedFilters`, which evaluates many named conjunctions of predicates together.

Each predicate sees a row at most once, and only while some query that has it could still accept the row. The order
is learnt from each predicate's cost, selectivity and participation (Kumar and Sailaja, section 5).
"""

import inspect
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from thsub_engine._core.errors import InputError, QueryError, short_repr
from thsub_engine._core.table.table import Table
from thsub_engine._core.util.lock import EngineLock
from thsub_engine.filters.order import Measurements, choose_order
from thsub_engine.filters.rows import FilterInput

_FIRST_CHUNK = 16  # rows; chunks double from here, and the order is chosen again before each
_MAX_CHUNK = 4096


class PredicateError(InputError):
    """A predicate failed on a row whose verdict depends on it. `__cause__` is what it raised."""


@dataclass(frozen=True)
class Predicate:
    """A test of a row, or of one `column`'s value. `~predicate` is its negation, and shares its calls.

    With `batch=True` the function takes a list and returns a truth value for each item. A missing value in `column`
    is not passed to it, and satisfies neither the predicate nor its negation.
    """

    function: Callable[[Any], Any]
    column: str | None = None
    name: str | None = field(default=None, kw_only=True)
    batch: bool = field(default=False, kw_only=True)
    negated: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise QueryError(f"a predicate must be a function of a row, not {short_repr(self.function)}")
        if inspect.iscoroutinefunction(self.function):
            raise QueryError(f"predicate {short_repr(str(self))} is async; give a function that returns its verdict")
        if not isinstance(self.column, str | None):
            raise QueryError(f"a predicate's column must be one name, not {short_repr(self.column)}")

    def __invert__(self) -> "Predicate":
        return replace(self, negated=not self.negated)

    def __str__(self) -> str:
        return self.name or f"{_describe(self.function)}({self.column or 'row'})"


class PredicateStats(NamedTuple):
    name: str
    queries: int  # how many queries use it
    rows: int  # how many rows it was called on
    passed: int
    seconds: float


_Errors: TypeAlias = dict[int, Exception]  # by position of row
_Conjunction: TypeAlias = Predicate | Callable[[Any], Any] | Iterable[Predicate | Callable[[Any], Any]]


@dataclass(eq=False)
class _SharedPredicate:
    """One function on one column, with the queries that want it true or false."""

    predicate: Predicate
    uses: dict[tuple[str, bool], None] = field(default_factory=dict)  # a query, and whether it negates
    measured: Measurements = field(default_factory=Measurements)


class SharedFilters:
    """Evaluates `queries`, which map each name to predicates that must all hold. Calls from threads take turns.

    Predicates must not depend on being called, or on their order. One that raises is a `PredicateError` unless, in
    each query that has it, another rejects the row. So a guard works wherever the learnt order puts it.
    """

    def __init__(
        self, queries: Mapping[str, _Conjunction] | None = None, *, clock: Callable[[], float] = time.perf_counter
    ) -> None:
        self._clock = clock
        self._lock = EngineLock(reentrant=True)
        self._queries: dict[str, tuple[Predicate, ...]] = {}
        self._shared: dict[object, _SharedPredicate] = {}
        self._order: list[_SharedPredicate] | None = None
        self._chunk = self._until_reorder = _FIRST_CHUNK
        if not isinstance(queries, Mapping | None):
            raise QueryError(f"queries must map names to lists of predicates, not be {short_repr(queries)}")
        for name, predicates in (queries or {}).items():
            self.add(name, predicates)

    @property
    def queries(self) -> Mapping[str, tuple[Predicate, ...]]:
        return MappingProxyType(self._queries)

    def add(self, name: str, predicates: _Conjunction) -> None:
        """Add a query, or replace the one of this name. Its predicates keep their measurements."""
        conjunction = _conjunction(name, predicates)
        with self._lock:
            old = self._queries.get(name, ())
            self._queries[name] = conjunction
            for predicate in conjunction:
                if _identity(predicate) not in self._shared:
                    self._shared[_identity(predicate)] = _SharedPredicate(predicate)
                    self._chunk = self._until_reorder = _FIRST_CHUNK
                self._shared[_identity(predicate)].uses[name, predicate.negated] = None
            kept = set(map(_signed_identity, conjunction))
            self._release(name, [predicate for predicate in old if _signed_identity(predicate) not in kept])

    def remove(self, name: str) -> None:
        with self._lock:
            if name not in self._queries:
                raise QueryError(f"there is no filter query named {short_repr(name)}")
            self._release(name, self._queries.pop(name))

    def evaluate(self, rows: Any) -> dict[str, NDArray[np.bool_]]:
        """Return a boolean array for each query: whether it accepts each row."""
        return self._evaluate(FilterInput(rows))

    def annotate(self, rows: Any) -> Table:
        """A copy of the rows with a boolean column for each query, to push and to test with `where={name: True}`."""
        batch = FilterInput(rows)
        with self._lock:
            batch.check_unused(self._queries)
            return batch.with_columns(self._evaluate(batch))

    def stats(self) -> list[PredicateStats]:
        """Return each predicate's counters, in the order in which they now run."""
        with self._lock:
            return [
                PredicateStats(str(shared.predicate), len({name for name, _ in shared.uses}), *shared.measured.totals)
                for shared in self._ordered()
            ]

    def _release(self, name: str, conjunction: Iterable[Predicate]) -> None:
        self._order = None
        for predicate in conjunction:
            uses = self._shared[_identity(predicate)].uses
            del uses[name, predicate.negated]
            if not uses:
                del self._shared[_identity(predicate)]

    def _ordered(self) -> list[_SharedPredicate]:
        if self._order is None:
            shared = list(self._shared.values())
            self._order = [shared[i] for i in choose_order([s.measured for s in shared], [s.uses for s in shared])]
        return self._order

    def _evaluate(self, rows: FilterInput) -> dict[str, NDArray[np.bool_]]:
        with self._lock:
            verdicts = np.empty((len(self._queries), rows.count), np.bool_)
            start = 0
            while start < rows.count:
                chunk = range(start, min(start + self._chunk, rows.count))
                verdicts[:, start : chunk.stop] = _from_bits(self._accept(rows, chunk), len(chunk))
                self._count_down(len(chunk))
                start = chunk.stop
            return dict(zip(self._queries, verdicts, strict=True))

    def _count_down(self, rows: int) -> None:
        self._until_reorder -= rows
        if self._until_reorder <= 0:
            self._order = None
            self._chunk = self._until_reorder = min(2 * self._chunk, _MAX_CHUNK)

    def _accept(self, rows: FilterInput, chunk: range) -> list[int]:
        """Return the rows of the chunk that each query accepts, as the bits of an integer."""
        alive = dict.fromkeys(self._queries, (1 << len(chunk)) - 1)
        failures = []
        for shared in self._ordered():
            needed = 0
            for name, _ in shared.uses:
                needed |= alive[name]
            if needed:
                positions = np.flatnonzero(_from_bits([needed], len(chunk))) + chunk.start
                verdicts = self._call(shared, rows, positions.tolist())
                true, false, failed = (_to_bits(list(part), chunk) for part in verdicts)
                for name, negated in shared.uses:
                    # A row on which the predicate failed stays in, since another predicate may yet reject it.
                    alive[name] &= (false if negated else true) | failed
                if failed:
                    failures.append((shared, failed, verdicts.errors))
        for shared, failed, errors in failures:
            for name, _ in shared.uses:
                if undecided := alive[name] & failed:
                    row = chunk[(undecided & -undecided).bit_length() - 1]  # the lowest bit
                    raise _failure(shared.predicate, name, row, rows, errors) from errors[row]
        return list(alive.values())

    def _call(self, shared: _SharedPredicate, rows: FilterInput, positions: list[int]) -> "_Verdicts":
        predicate = shared.predicate
        called, inputs = rows.inputs(positions, predicate.column)
        if not called:
            return _Verdicts([], [], {})
        began = self._clock()
        verdicts = (_call_batch if predicate.batch else _call_each)(predicate.function, called, inputs)
        shared.measured.record(len(called), len(verdicts.true), self._clock() - began)
        return verdicts


class _Verdicts(NamedTuple):
    """The positions of the rows on which a predicate was true, false, and failed."""

    true: list[int]
    false: list[int]
    errors: _Errors


def _call_each(function: Callable[[Any], Any], positions: list[int], inputs: list[Any]) -> _Verdicts:
    true, false, errors = verdicts = _Verdicts([], [], {})
    for position, item in zip(positions, inputs, strict=True):
        try:
            (true if function(item) else false).append(position)
        except Exception as error:
            errors[position] = error
    return verdicts


def _call_batch(function: Callable[[Any], Any], positions: list[int], inputs: list[Any]) -> _Verdicts:
    try:
        verdicts = list(function(inputs))
        if len(verdicts) != len(positions):
            raise ValueError(f"it returned {len(verdicts):,} verdicts for {len(positions):,} rows")
    except Exception as error:
        return _Verdicts([], [], dict.fromkeys(positions, error))
    return _call_each(bool, positions, verdicts)


def _failure(predicate: Predicate, query: str, row: int, rows: FilterInput, errors: _Errors) -> PredicateError:
    location = f"row {row}, {short_repr(rows.inputs([row], predicate.column)[1][0])}"
    if predicate.batch and len(errors) > 1:
        location = f"a batch of {len(errors):,} rows that includes {location}"
    cause = f"{type(errors[row]).__name__}: {short_repr(str(errors[row]))}"
    message = f"predicate {short_repr(str(predicate))} of query {short_repr(query)} failed on {location}, with {cause}"
    return PredicateError(f"{message}; correct it, or add a predicate that rejects such rows", row, predicate.column)


def _to_bits(positions: list[int], chunk: range) -> int:
    if not positions:  # makes a batch of one row 1.4x faster
        return 0
    bits = np.zeros(len(chunk), np.bool_)
    bits[np.subtract(positions, chunk.start)] = True
    return int.from_bytes(np.packbits(bits, bitorder="little").tobytes(), "little")


def _from_bits(sets: Sequence[int], count: int) -> NDArray[np.uint8]:
    size = (count + 7) // 8
    packed = np.frombuffer(b"".join(bits.to_bytes(size, "little") for bits in sets), np.uint8)
    return np.unpackbits(packed.reshape(len(sets), size), axis=1, count=count, bitorder="little")


def _conjunction(name: str, predicates: _Conjunction) -> tuple[Predicate, ...]:
    if not isinstance(name, str) or not name:
        raise QueryError(f"a filter query's name is its column's, so it must be text, not {short_repr(name)}")
    many = isinstance(predicates, Iterable) and not callable(predicates) and not isinstance(predicates, str)
    given: list[Any] = list(cast("Iterable[Any]", predicates)) if many else [predicates]
    try:
        checked = [item if isinstance(item, Predicate) else Predicate(item) for item in given]
    except QueryError as error:
        raise QueryError(f"filter query {short_repr(name)}: {error}") from None
    return tuple({_signed_identity(predicate): predicate for predicate in checked}.values())


def _identity(predicate: Predicate) -> object:
    """The key by which predicates share calls. It goes by equality, since each `model.predict` is a new object."""
    function: object = predicate.function
    try:
        hash(function)
    except TypeError:
        function = id(function)
    return function, predicate.column, predicate.batch


def _signed_identity(predicate: Predicate) -> object:
    return _identity(predicate), predicate.negated


def _describe(function: object) -> str:
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", type(function).__name__)
    if isinstance(owner, re.Pattern):
        return f"/{owner.pattern}/.{name}"
    if name == "<lambda>" and inspect.isfunction(function):
        return f"<lambda at line {function.__code__.co_firstlineno}>"
    return name
