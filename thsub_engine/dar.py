"""Dominance Analyses Reduction (Mohamud et al., 2024), and the conventional algorithm that it is compared with.

The conventional algorithm logs its comparisons, Apriori finds the pairs of objects that are compared often, and later
windows look those up instead of comparing them again. An object is its values, and smaller is better.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from thsub_engine._core.errors import InputError, QueryError, short_repr
from thsub_engine._core.pareto.nested_loop import NestedLoop, PairTable
from thsub_engine.ingest.points import PointsLike, as_points

__all__ = ["Comparison", "ComparisonLog", "FrequentPairs", "Outcome", "Rule", "skyline", "window_skylines"]

_MAX_LOG = 250_000_000  # so that the objects, at most two for each entry, can be numbered in 29 bits


class Comparison(NamedTuple):
    first: tuple[float, ...]
    second: tuple[float, ...]
    relation: int  # 1 if the first dominates, -1 if the second does, 0 if neither


class Rule(NamedTuple):
    first: tuple[float, ...]
    second: tuple[float, ...]
    relation: int
    occurrences: int
    support: float  # the share of the log that is this pair
    confidence: float  # the share of the first's comparisons that were with the second; the first is the rarer
    lift: float  # the support, over what it would be if the two met by chance


@dataclass(frozen=True, eq=False)
class Outcome:
    """A skyline, and counts of the work that it took."""

    positions: NDArray[np.intp]  # ascending, among all the points given
    comparisons: int  # pairs whose values were compared
    column_comparisons: int
    recalled: int  # pairs whose relation was looked up instead


class ComparisonLog:
    """Records each comparison and its result (the paper's DA&RL). More than `limit` of them is a `LimitError`."""

    def __init__(self, limit: int = 50_000_000) -> None:
        if not isinstance(limit, Integral) or not 0 <= limit <= _MAX_LOG:
            raise QueryError(f"a log's limit must be a whole number from 0 to {_MAX_LOG:,}, not {short_repr(limit)}")
        self._limit: int = int(limit)
        self._length: int = 0
        self._windows: list[tuple[NDArray[np.float64], NDArray[np.int32]]] = []

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Comparison]:
        for points, entries in self._windows:
            objects = [tuple(point) for point in points.tolist()]
            for first, second, relation in map(np.ndarray.tolist, entries):
                yield Comparison(objects[first], objects[second], relation)

    def _append(self, points: NDArray[np.float64], entries: NDArray[np.int32]) -> None:
        if len(entries):
            self._windows.append((points, entries))
            self._length += len(entries)

    def _numbered(self) -> tuple[NDArray[np.float64], NDArray[np.int64], NDArray[np.int64], NDArray[np.int8]]:
        """Number the distinct objects. Return them, and each comparison's lower number, higher number and relation."""
        if not self._windows:
            return np.empty((0, 0)), np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.int8)
        windows, logs = zip(*self._windows, strict=True)
        objects, numbers = np.unique(np.concatenate(windows), axis=0, return_inverse=True)
        by_window = np.split(numbers.reshape(-1), np.cumsum([len(points) for points in windows[:-1]], dtype=int))
        first, second = np.concatenate([at[log[:, :2]] for at, log in zip(by_window, logs, strict=True)]).T
        relations = np.concatenate([log[:, 2].astype(np.int8) for log in logs])
        relations[first > second] *= -1
        return objects, np.minimum(first, second), np.maximum(first, second), relations


class FrequentPairs:
    """A hash table of the pairs that Apriori finds in a log (the paper's FDA&RL). Iteration gives each as a `Rule`.

    A pair is kept if it was logged at least `min_support` times, its confidence is at least `min_confidence`, and
    its lift is above `min_lift`.
    """

    def __init__(
        self, log: ComparisonLog, *, min_support: int = 2, min_confidence: float = 0.0, min_lift: float = 1.0
    ) -> None:
        for name, value in ("min_support", min_support), ("min_confidence", min_confidence), ("min_lift", min_lift):
            if not isinstance(value, Real) or not value >= 0:
                raise QueryError(f"{name} must be a number >= 0, not {short_repr(value)}")
        objects, first, second, relations = log._numbered()
        occurrences = np.bincount(np.concatenate([first, second[first != second]]), minlength=len(objects))
        candidates = (occurrences[first] >= min_support) & (occurrences[second] >= min_support)
        # To count equal comparisons, pack each in a word: the first object, the second in 30 bits, the relation in 2.
        keys, together = np.unique((first << 32 | second << 2 | relations + 1)[candidates], return_counts=True)
        first, second, relations = keys >> 32, keys >> 2 & 2**30 - 1, (keys & 3).astype(np.int8) - np.int8(1)
        confidence = together / np.minimum(occurrences[first], occurrences[second])
        lift = together * len(log) / (occurrences[first] * occurrences[second])
        kept = (together >= min_support) & (confidence >= min_confidence) & (lift > min_lift)
        used, numbers = np.unique(np.concatenate([first[kept], second[kept]]), return_inverse=True)
        first, second = np.split(numbers, 2)
        self._objects, self._occurrences = objects[used], occurrences[used]
        self._rules = first, second, relations[kept], together[kept], together[kept] / len(log)
        self._measures = confidence[kept], lift[kept]
        self._table = PairTable(self._objects, first, second, relations[kept]) if kept.any() else None

    def __len__(self) -> int:
        return len(self._rules[0])

    def __iter__(self) -> Iterator[Rule]:
        objects = [tuple(point) for point in self._objects.tolist()]
        columns = [column.tolist() for column in (*self._rules, *self._measures)]
        for first, second, relation, *measures in zip(*columns, strict=True):
            if self._occurrences[first] <= self._occurrences[second]:
                yield Rule(objects[first], objects[second], relation, *measures)
            else:
                yield Rule(objects[second], objects[first], -relation, *measures)


def skyline(points: PointsLike, pairs: FrequentPairs | None = None, *, log: ComparisonLog | None = None) -> Outcome:
    """The skyline by the conventional algorithm, or with `pairs` by DAR. A point with a missing value takes no part."""
    solver = _WindowSolver(points, pairs, log)
    return solver.skyline(np.arange(len(solver.points)))


def window_skylines(
    points: PointsLike,
    times: ArrayLike,
    size: float,
    slide: float,
    pairs: FrequentPairs | None = None,
    *,
    start: float | None = None,
    log: ComparisonLog | None = None,
) -> dict[float, Outcome]:
    """The skyline of each window that holds a point, by the window's end. A window has `end - size <= time < end`.

    The first window begins at `start`, or else at the earliest time. The last is the first to reach past the latest.
    """
    solver = _WindowSolver(points, pairs, log)
    instants = np.asarray(times)
    if instants.shape != (len(solver.points),) or instants.dtype.kind not in "iuf" or not np.isfinite(instants).all():
        count = len(solver.points)
        raise InputError(f"times must be {count:,} finite numbers, one for each point, not {short_repr(times)}")
    if not (_is_finite(size) and _is_finite(slide) and 0 < slide <= size):
        given = f"{short_repr(size)} and {short_repr(slide)}"
        raise QueryError(f"size and slide must be numbers with 0 < slide <= size, not {given}")
    if start is not None and not _is_finite(start):
        raise QueryError(f"start must be a finite number, not {short_repr(start)}")
    order = np.argsort(instants, kind="stable")
    return {end: solver.skyline(order[low:high]) for end, low, high in _windows(instants[order], size, slide, start)}


class _WindowSolver:
    """Computes skylines of subsets of some points. It looks each point up among the frequent pairs only once."""

    def __init__(self, points: PointsLike, pairs: FrequentPairs | None, log: ComparisonLog | None) -> None:
        self.points = np.add(as_points(points), 0.0, order="C")  # -0.0 and 0.0 are one value
        self.log = log
        self.table = None if pairs is None else pairs._table
        if pairs is not None and len(pairs):
            self._check_width(pairs._objects, "frequent pairs")
        if log is not None and len(log):
            self._check_width(log._windows[0][0], "log")
        self.numbers = None if self.table is None else self.table.identify(self.points)
        gaps = np.isnan(self.points)
        self.complete = np.asarray(~gaps.any(axis=1)) if gaps.any() else None  # None is 1.7x faster on two columns

    def _check_width(self, objects: NDArray[np.float64], holder: str) -> None:
        if len(self.points) and self.points.shape[1] != objects.shape[1]:
            raise InputError(f"the points have {self.points.shape[1]} columns, and the {holder} {objects.shape[1]}")

    def skyline(self, positions: NDArray[np.intp]) -> Outcome:
        if self.complete is not None:
            positions = positions[self.complete[positions]]
        points = self.points.take(positions, axis=0)
        numbers = None if self.numbers is None else self.numbers[positions]
        loop = NestedLoop(points, self.table, numbers, None if self.log is None else self.log._limit - len(self.log))
        front = np.sort(positions[loop.run()])
        if self.log is not None:
            self.log._append(points, loop.log())
        return Outcome(front, loop.compared, loop.compared * points.shape[1], loop.recalled)


def _is_finite(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _windows(times: NDArray[Any], size: float, slide: float, start: float | None) -> Iterator[tuple[float, int, int]]:
    """Yield each non-empty window's end, and its first and last-plus-one positions in the sorted `times`."""
    if not len(times):
        return
    begin, length, step = _exact(times[0] if start is None else start), _exact(size), _exact(slide)
    while (low := bisect_left(times, begin, key=_exact)) < len(times):
        high = bisect_left(times, begin + length, key=_exact)
        if low < high:
            end = begin + length
            yield int(end) if end.denominator == 1 else float(end), low, high
        if high == len(times):
            return
        # After an empty window, skip straight to the first that holds the next time.
        begin += step * (1 if low < high else (_exact(times[low]) - begin - length) // step + 1)


def _exact(number: float) -> Fraction:
    """Read a number as it is written, so that three slides of 0.1 end at 0.3, and large integers are not rounded."""
    return Fraction(str(number))
