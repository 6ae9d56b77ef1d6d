"""The one brute-force model: the definitions of docs/semantics.md, recomputed from nothing for every new window.

It knows numeric times only. An answer is a list of `(row, score)`; a row is a dict with `_seq` and `_place`.
"""

import json
import math
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from functools import lru_cache
from itertools import product

import numpy as np

from thsub_engine import (
    All,
    BoundedSum,
    Calendar,
    Count,
    CountDistinct,
    CountWindow,
    Desc,
    Leaderboard,
    Match,
    Max,
    Mean,
    Min,
    Not,
    Range,
    Table,
    TopK,
    TopKDominating,
)
from thsub_engine._core.store.places import distance_values

TICKS = 10**6  # in a unit of time
SUM_ROW = {"_seq": -1}  # a sum's answer is this row, with the value as its score


def is_missing(value):
    return value is None or value != value


def is_list(value):
    return isinstance(value, list | tuple | set | frozenset | np.ndarray)


def as_compared(number, value):
    """A condition's number as it is compared with a value: rounded to the width of a float32 or a float16."""
    is_narrow = isinstance(value, np.float32 | np.float16) and isinstance(number, int | float)
    return float(type(value)(number)) if is_narrow else number


def meets(value, condition):
    if isinstance(condition, All):
        return all(meets(value, part) for part in condition.conditions)
    negated = isinstance(condition, Not)
    test = condition.condition if negated else condition
    if isinstance(test, All):
        return meets(value, Not(None)) and not meets(value, test)
    if isinstance(test, Range) and test.low is None and test.high is None:
        test, negated = None, not negated
        if not negated:  # `Not(Range())`
            return False
    listed = test if isinstance(test, frozenset) else {test}
    if is_list(value):
        is_listed = isinstance(value, tuple | frozenset) and any(value == own for own in listed)
        return (is_listed or any(meets(item, test) for item in value if meets(item, Not(None)))) != negated
    if is_missing(value):
        return not negated and None in listed
    plain = value.item() if isinstance(value, np.generic) else value
    if not isinstance(test, Range):
        return any(plain == as_compared(own, value) for own in listed) != negated
    low, high = as_compared(test.low, value), as_compared(test.high, value)
    above = low is None or plain > low or (plain == low and test.closed in ("both", "left"))
    return (above and (high is None or plain < high or (plain == high and test.closed in ("both", "right")))) != negated


def value_of(row, operand):
    """A row's value in a column or at a path, or its distance from a point."""
    if isinstance(operand, str):
        if operand in row or "." not in operand:
            return row.get(operand)
        first, _, rest = operand.partition(".")
        return value_of(row[first], rest) if isinstance(row.get(first), dict) else None
    coordinates = tuple(value_of(row, name) for name in operand.columns)
    if any(map(is_missing, coordinates)):
        return None
    if operand.is_geo:
        return geo_distance(operand, coordinates)
    total = 0.0
    for own, origin in zip(coordinates, operand.point, strict=True):
        total += (own - origin) * (own - origin)
    return math.sqrt(total)


@lru_cache(maxsize=1 << 16)
def geo_distance(distance, coordinates):
    """With the engine's own bits, which decide ties. tests/core/store/test_places.py checks them."""
    row = Table.from_columns({name: [value] for name, value in zip(distance.columns, coordinates, strict=True)})
    return distance_values(row, distance).item()


def order_of_adding(operand):
    return (0, operand) if isinstance(operand, str) else (1, json.dumps(operand.to_dict(), sort_keys=True))


def scores(rows, weights):
    totals = [0.0] * len(rows)
    for name, weight in sorted(weights.items(), key=lambda item: order_of_adding(item[0])):
        totals = [total + weight * float(value_of(row, name)) for total, row in zip(totals, rows, strict=True)]
    return totals


def dominance(rows, query):
    """A matrix that says whether row i dominates row j."""
    no_worse = np.ones((len(rows), len(rows)), bool)
    for name in query.ranked:
        values = np.array([value_of(row, name) for row in rows], float)
        no_worse &= values[:, None] <= values if name in query.min else values[:, None] >= values
    return no_worse & ~no_worse.T


def order_terms(query):
    """Each column that decides between equal scores, and whether it descends."""
    if not isinstance(query, TopK):
        return []
    lone = [(name, weight > 0) for name, weight in query.weights.items() if len(query.weights) == 1]
    terms = [(term.column, True) if isinstance(term, Desc) else (term, False) for term in query.order_by]
    by = query.over.by if query.over else ["_seq"]
    return lone + [(own, descends) for name, descends in terms for own in (by if name == "_seq" else [name])]


def sort_value(value, descends):
    """Missing values come last. Text goes by code point, so descending text ends in something above any character."""
    if is_missing(value):
        return (1,)
    if not descends:
        return 0, value
    return 0, [*(-ord(character) for character in value), 1] if isinstance(value, str) else -value


def standing(item, query):
    """What decides a row's rank, short of its tie-break."""
    row, score = item
    return -(score or 0), [sort_value(value_of(row, name), descends) for name, descends in order_terms(query)]


def sorted_items(items, query):
    if not query.is_ranked and all(score is None for _, score in items):  # a replaced query's rows keep their scores
        return sorted(items, key=lambda item: item[0]["_place" if query.over else "_seq"])
    return sorted(items, key=lambda item: (standing(item, query), item[0].get("_place", item[0]["_seq"])))


def ranking(query, rows):
    """One group's rows in a top-k's order, as `(row, score, rank)`."""
    scored = zip(rows, scores(rows, query.weights) if query.weights else [None] * len(rows), strict=True)
    items = sorted_items([item for item in scored if item[1] == item[1]], query)
    shares, ranked = isinstance(query, Leaderboard) and query.ties == "share", []
    for position, item in enumerate(items):
        is_tied = shares and position and standing(item, query) == standing(items[position - 1], query)
        ranked.append((*item, ranked[-1][2] if is_tied else position + 1))
    return ranked


def group_of(row, query):
    return tuple([None if is_missing(value := value_of(row, name)) else value for name in query.per])


def in_order(items, query):
    """Best first, or by `_seq`; a group's rows together, and groups in the order of their first rows."""
    items, groups = sorted_items(items, query), defaultdict(list)
    if not query.per:
        return items
    for item in items:
        groups[group_of(item[0], query)].append(item)
    return [item for group in groups.values() for item in group]


def group_answer(query, rows):
    if isinstance(query, Match):
        return [(row, None) for row in rows]
    if isinstance(query, TopK):
        return [(row, score) for row, score, rank in ranking(query, rows) if rank <= query.k]
    if isinstance(query, TopKDominating):
        scored = zip(rows, map(float, dominance(rows, query).sum(axis=1)), strict=True)
        return sorted_items(scored, query)[: query.k]
    dominators = dominance(rows, query).sum(axis=0).tolist()
    return [(row, None) for row, count in zip(rows, dominators, strict=True) if count < query.k]


def taking_part(query, rows):
    for name in query.ranked or [name for name, _ in order_terms(query)[:1]]:
        rows = [row for row in rows if not is_missing(value_of(row, name))]
    for name, condition in query.where.items():
        rows = [row for row in rows if meets(value_of(row, name), condition)]
    return rows


def sum_answer(query, rows, key, last):
    values = {tuple(row[name] for name in key or ["_seq"]): float(row[query.of]) for row in taking_part(query, rows)}
    weights = {own if isinstance(own, tuple) else (own,): weight for own, weight in (query.weights or {}).items()}
    if not weights.keys() <= values.keys():
        return []
    terms = [weight * values[own] for own, weight in weights.items()] or values.values()
    if math.inf in terms and -math.inf in terms:
        return []
    total = math.fsum(terms)
    return last if last and not abs(total - last[0][1]) > query.within else [(SUM_ROW, total)]


def aggregate_of(aggregate, rows):
    if aggregate.column is None:
        return len(rows)
    values = [value for row in rows if not is_missing(value := value_of(row, aggregate.column))]
    if isinstance(aggregate, Count | CountDistinct):
        return len(values if isinstance(aggregate, Count) else set(values))
    if not values or isinstance(aggregate, Min | Max):
        return (min if isinstance(aggregate, Min) else max)(values, default=None)
    if math.inf in values and -math.inf in values:
        return None
    total = sum(values) if all(isinstance(value, int) for value in values) else math.fsum(values)
    return float(total) / len(values) if isinstance(aggregate, Mean) else total


def identity_of(row):
    """What tells an answer's row from others: its `_seq`, or for a group all its values."""
    return row["_seq"] if "_seq" in row else frozenset(item for item in row.items() if item[0][0] != "_")


def group_rows(over, rows):
    """The rows of a `GroupBy`. In the model each has its identity as `_seq`, and `by` decides its place."""
    members = defaultdict(list)
    for row in rows:
        if all(meets(value_of(row, name), condition) for name, condition in over.where.items()):
            cells = [value_of(row, name) for name in over.by]
            cells = [cell if is_list(cell) and type(cell) is not tuple else [cell] for cell in cells]
            for group in product(*({None if is_missing(value) else value for value in cell} for cell in cells)):
                members[group].append(row)
    for group, own in members.items():
        row = dict(zip(over.by, group, strict=True))
        row |= {name: aggregate_of(aggregate, own) for name, aggregate in over.aggregates.items()}
        yield row | {"_seq": identity_of(row), "_place": [sort_value(value, False) for value in group]}


def grouped(query, rows):
    groups = defaultdict(list)
    rows = rows if query.over is None else list(group_rows(query.over, rows))
    for row in taking_part(query, rows):
        groups[query.per and group_of(row, query)].append(row)
    return groups


def answer(query, rows):
    return in_order([item for group in grouped(query, rows).values() for item in group_answer(query, group)], query)


def seqs_and_scores(items):
    return [(row["_seq"], score) for row, score in items]


def listed(table):
    """An engine's table in the form of `seqs_and_scores`."""
    if table.columns == ("value",):
        return [(-1, row["value"]) for row in table]
    return [(identity_of(row), row.get("_score")) for row in table]


def described(changes):
    """An engine's changes in the form that `Model` returns."""
    return [(d.query, d.start, d.end, listed(d.removed), listed(d.added)) for d in changes]


@lru_cache(maxsize=1 << 14)
def exact(time):
    """In whole ticks."""
    return round(Fraction(time) * TICKS)


def plus(*values):
    """The sum that `add=` makes: missing counts as 0, and a float32 as its float."""
    terms = [value.item() if isinstance(value, np.generic) else value for value in values if not is_missing(value)]
    return sum(terms, timedelta(0) if terms and isinstance(terms[0], timedelta) else 0)


class Late(Exception):
    pass


class Model:
    """Each call returns a list of `(query, start, end, removed, added)`. A call that raises changes nothing."""

    def __init__(self, window=None, key=()):
        self.window, self.key = window, (key,) if isinstance(key, str) else tuple(key or ())
        self.accepted = []  # every row that may be in a window to come
        self.current = []  # the rows of the last closed window
        self.queries, self.answers = {}, {}
        self.grounds = {}  # by name: the query, rows and places from which its answer was computed
        self.pushed, self.late = 0, []
        self.bounds = None, None
        self.unclipped_end = None  # of the last closed window, in ticks
        self.closed_end = 0 if isinstance(window, CountWindow) else None
        self.greatest = None

    def key_of(self, row):
        return tuple([row[name] for name in self.key]) if self.key else row["_seq"]

    def time_of(self, row):
        return row["_seq"] * TICKS if isinstance(self.window, CountWindow) else exact(row[self.window.on])

    def push(self, rows, delete=()):
        before = {name: part.copy() if isinstance(part, list | dict) else part for name, part in vars(self).items()}
        try:
            return self._push(rows, delete)
        except Late:
            vars(self).update(before)
            raise

    def merged(self, rows, add):
        """The rows that `update` pushes."""
        latest, merged = {self.key_of(row): row for row in self.current}, []
        for row in rows:
            held = {name: value for name, value in latest.get(self.key_of(row), {}).items() if name[0] != "_"}
            merged.append(held | row | {name: plus(held.get(name), row[name]) for name in add if name in row})
            latest[self.key_of(row)] = merged[-1]
        return merged

    def delete(self, keys):
        return self.push([], keys)

    def advance(self, time):
        return self._close_through(exact(time))

    def finish(self):
        if not self.window or self.greatest is None:
            return []
        return self._close_through(self._end_at(self.greatest) + exact(self.window.slide))

    def subscribe(self, name, query):
        return self.subscribe_many({name: query})

    def subscribe_many(self, queries):
        self.queries.update(queries)
        self.grounds = {name: grounds for name, grounds in self.grounds.items() if name not in queries}
        return self._publish()

    def unsubscribe(self, name):
        del self.queries[name], self.answers[name], self.grounds[name]

    def result(self, name):
        return seqs_and_scores(self.answers[name])

    def _push(self, rows, delete):
        rows = [{**row, "_seq": seq, "_place": seq} for seq, row in enumerate(rows, self.pushed)]
        self.late = []
        if delete:
            self._forget(delete)
        if not self.window:
            self._upsert(rows)
            return self._publish()
        deltas = self._publish()
        for row in rows:
            self.pushed += 1
            deltas += self._take(row)
        return deltas

    def _forget(self, keys):
        gone = {key if len(self.key) > 1 else (key,) for key in keys}
        self.accepted = [row for row in self.accepted if self.key_of(row) not in gone]
        self.current = [row for row in self.current if self.key_of(row) not in gone]

    def _upsert(self, rows):
        latest = {self.key_of(row): row for row in self.current}
        for row in rows:
            held = latest.setdefault(self.key_of(row), row)
            pairs = [(held.get(name), row.get(name)) for name in (held.keys() | row.keys()) - {"_seq", "_place"}]
            if not all(a == b or (is_missing(a) and is_missing(b)) for a, b in pairs):
                latest[self.key_of(row)] = {**row, "_place": held["_place"]}
        self.current = sorted(latest.values(), key=lambda row: row["_seq"])
        self.pushed += len(rows)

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
            return self._close_through(self.pushed * TICKS)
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
        self.unclipped_end = end
        if isinstance(self.window, CountWindow):
            end = min(end, self.pushed * TICKS)
        self.bounds = start / TICKS, end / TICKS
        return self._publish()

    def spanned(self, query):
        """The rows of the last closed window that are in a query's span, and the bounds of that."""
        if query.span is None or self.unclipped_end is None:
            return self.current, self.bounds
        if isinstance(query.span, Calendar):  # over seconds since 1970
            last_instant = datetime.fromtimestamp((self.unclipped_end - 1) // TICKS, UTC)
            start = exact(query.span.period(last_instant)[0].timestamp())
        else:
            start = self.unclipped_end - exact(query.span)
        return [row for row in self.current if start <= self.time_of(row)], (start / TICKS, self.bounds[1])

    def _publish(self):
        deltas, places = [], [(row["_seq"], row["_place"]) for row in self.current]
        for name, query in self.queries.items():
            current, bounds = self.spanned(query)
            rows = places if current is self.current else [(row["_seq"], row["_place"]) for row in current]
            if self.grounds.get(name) == (query, rows):
                continue
            old = self.answers.get(name, [])
            if isinstance(query, BoundedSum):  # a new one starts from the true sum
                new = sum_answer(query, current, self.key, name in self.grounds and old)
            else:
                new = answer(query, current)
            has_new_kind = name not in self.grounds and (query.over or (old and type(old[0][0]["_seq"]) is not int))
            self.grounds[name] = query, rows
            had, has = set(seqs_and_scores(old)), set(seqs_and_scores(new))
            removed = [item for item in old if (item[0]["_seq"], item[1]) not in has]
            removed = removed if has_new_kind else in_order(removed, query)
            added = in_order([item for item in new if (item[0]["_seq"], item[1]) not in had], query)
            self.answers[name] = new
            if removed or added:
                deltas.append((name, *bounds, seqs_and_scores(removed), seqs_and_scores(added)))
        return deltas
