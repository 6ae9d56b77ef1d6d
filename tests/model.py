"""The one brute-force model: the definitions of docs/semantics.md, recomputed from nothing for every window.

It knows numeric times only. An answer is a list of `(row, score)`; a row is a dict with `_seq` and `_place`.
"""

import math
from collections import defaultdict
from fractions import Fraction

from thsub_engine import CountWindow, Match, Not, Range, TopK, TopKDominating


def is_missing(value):
    return value is None or value != value


def meets(value, condition):
    if is_missing(value):
        return False
    if isinstance(condition, Not):
        return not meets(value, condition.condition)
    if isinstance(condition, Range):
        low, high, closed = condition.low, condition.high, condition.closed
        above = low is None or value > low or (value == low and closed in ("both", "left"))
        return above and (high is None or value < high or (value == high and closed in ("both", "right")))
    return value in condition if isinstance(condition, frozenset) else value == condition


def score_of(row, weights):
    total = 0.0
    for name in sorted(weights):
        total += weights[name] * float(row[name])
    return total


def dominates(one, other, query):
    pairs = [(one[name], other[name]) for name in query.min] + [(other[name], one[name]) for name in query.max]
    return all(a <= b for a, b in pairs) and any(a < b for a, b in pairs)


def natural_order(item):
    row, score = item
    return (0, row["_seq"]) if score is None else (-score, row.get("_place", row["_seq"]))


def group_of(row, query):
    return tuple(None if is_missing(row.get(name)) else row[name] for name in query.per)


def in_order(items, query):
    """Best first, or by `_seq`; a group's rows together, and groups in the order of their first rows."""
    groups = defaultdict(list)
    for item in sorted(items, key=natural_order):
        groups[group_of(item[0], query)].append(item)
    return [item for group in groups.values() for item in group]


def group_answer(query, rows):
    if isinstance(query, Match):
        return [(row, None) for row in rows]
    if isinstance(query, TopK):
        scored = [(row, score_of(row, query.weights)) for row in rows]
    elif isinstance(query, TopKDominating):
        scored = [(row, float(sum(dominates(row, other, query) for other in rows))) for row in rows]
    else:
        return [(row, None) for row in rows if sum(dominates(other, row, query) for other in rows) < query.k]
    return sorted((item for item in scored if not math.isnan(item[1])), key=natural_order)[: query.k]


def answer(query, rows):
    groups = defaultdict(list)
    for row in rows:
        is_whole = not any(is_missing(row.get(name)) for name in query.ranked)
        if is_whole and all(meets(row.get(name), condition) for name, condition in query.where.items()):
            groups[group_of(row, query)].append(row)
    return in_order([item for group in groups.values() for item in group_answer(query, group)], query)


def seqs_and_scores(items):
    return [(row["_seq"], score) for row, score in items]


def listed(table):
    """An engine's table in the form of `seqs_and_scores`."""
    return [(row["_seq"], row.get("_score")) for row in table]


def described(changes):
    """An engine's changes in the form that `Model` returns."""
    return [(d.query, d.start, d.end, listed(d.removed), listed(d.added)) for d in changes]


def exact(number):
    return Fraction(round(Fraction(number) * 10**6), 10**6)


class Late(Exception):
    pass


class Model:
    """Each call returns a list of `(query, start, end, removed, added)`."""

    def __init__(self, window=None, key=()):
        self.window, self.key = window, (key,) if isinstance(key, str) else tuple(key or ())
        self.accepted = []  # every row that may be in a window to come
        self.current = []  # the rows of the last closed window
        self.queries, self.answers = {}, {}
        self.pushed, self.late = 0, []
        self.bounds = None, None
        self.closed_end = 0 if isinstance(window, CountWindow) else None
        self.greatest = None

    def key_of(self, row):
        return tuple(row[name] for name in self.key) if self.key else row["_seq"]

    def time_of(self, row):
        return row["_seq"] if isinstance(self.window, CountWindow) else exact(row[self.window.on])

    def push(self, rows, delete=()):
        deltas, self.late = [], []
        self._forget(delete)
        if self.window:
            deltas += self._publish()
        for given in rows:
            row = {**given, "_seq": self.pushed, "_place": self.pushed}
            self.pushed += 1
            deltas += self._take(row) if self.window else self._upsert(row)
        return deltas if self.window else self._publish()

    def delete(self, keys):
        return self.push([], keys)

    def advance(self, time):
        return self._close_through(exact(time))

    def finish(self):
        if not self.window or self.greatest is None:
            return []
        return self._close_through(self._end_at(self.greatest) + exact(self.window.slide))

    def subscribe(self, name, query):
        self.queries[name] = query
        return self._publish()

    def unsubscribe(self, name):
        del self.queries[name], self.answers[name]

    def result(self, name):
        return seqs_and_scores(self.answers[name])

    def _forget(self, keys):
        gone = {key if len(self.key) > 1 else (key,) for key in keys}
        self.accepted = [row for row in self.accepted if self.key_of(row) not in gone]
        self.current = [row for row in self.current if self.key_of(row) not in gone]

    def _upsert(self, row):
        for held in [held for held in self.current if self.key_of(held) == self.key_of(row)]:
            pairs = [(held.get(name), row.get(name)) for name in (held.keys() | row.keys()) - {"_seq", "_place"}]
            if all(a == b or (is_missing(a) and is_missing(b)) for a, b in pairs):
                return []
            row["_place"] = held["_place"]
            self.current = [other for other in self.current if other is not held]
        self.current.append(row)
        return []

    def _take(self, row):
        time = self.time_of(row)
        if self.closed_end is not None and time < self.closed_end:
            if self.window.on_late == "raise":
                raise Late
            self.late.append(row["_seq"])
            if self.window.on_late == "skip":
                return []
        self.accepted.append(row)
        self.greatest = time if self.greatest is None else max(self.greatest, time)
        if isinstance(self.window, CountWindow):
            return self._close_through(self.pushed)
        return self._close_through(self.greatest - exact(self.window.lateness))

    def _end_at(self, time):
        """The last window end that is not after `time`."""
        slide, offset = exact(self.window.slide), exact(getattr(self.window, "offset", 0))
        return (time - offset) // slide * slide + offset

    def _close_through(self, time):
        deltas, slide = [], exact(self.window.slide)
        if self.closed_end is None:
            self.closed_end = self._end_at(time) - slide
        while self.closed_end + slide <= time:
            self.closed_end += slide
            deltas += self._close(self.closed_end - exact(self.window.size), self.closed_end)
        return deltas

    def _close(self, start, end):
        places = {self.key_of(row): row["_place"] for row in self.current}
        covered = [row for row in self.accepted if start <= self.time_of(row) < end]
        latest = {self.key_of(row): row for row in sorted(covered, key=lambda row: (self.time_of(row), row["_seq"]))}
        rows = [{**row, "_place": places.get(key, row["_seq"])} for key, row in latest.items()]
        self.current = sorted(rows, key=lambda row: row["_seq"])
        self.accepted = [row for row in self.accepted if self.time_of(row) >= start]
        self.bounds = float(start), float(min(end, self.pushed) if isinstance(self.window, CountWindow) else end)
        return self._publish()

    def _publish(self):
        deltas = []
        for name, query in self.queries.items():
            old, new = self.answers.get(name, []), answer(query, self.current)
            had, has = set(seqs_and_scores(old)), set(seqs_and_scores(new))
            removed = in_order([item for item in old if (item[0]["_seq"], item[1]) not in has], query)
            added = in_order([item for item in new if (item[0]["_seq"], item[1]) not in had], query)
            self.answers[name] = new
            if removed or added:
                deltas.append((name, *self.bounds, seqs_and_scores(removed), seqs_and_scores(added)))
        return deltas
