"""Other ways to find a window's top groups. Each gives only the k greatest totals: no names, rows or deltas."""

from collections import defaultdict, deque
from itertools import count

import numba
import numpy as np


class NumpyTrend:
    """A dict numbers the items and never forgets one. Totals lie in an array, which each step partitions."""

    def __init__(self, panes, k, groups):
        self.panes, self.k, self.held = panes, k, deque()
        self.numbers, self.totals = defaultdict(count().__next__), np.zeros(groups, np.int64)

    def numbered(self, items):
        return np.fromiter(map(self.numbers.__getitem__, items.tolist()), np.int32, len(items))

    def step(self, batch):
        self.held.append((self.numbered(batch["item"]), batch.get("amount", 1)))
        np.add.at(self.totals, *self.held[-1])
        if len(self.held) > self.panes:
            np.subtract.at(self.totals, *self.held.popleft())
        totals = self.totals[: max(len(self.numbers), self.k)]
        return sorted(np.partition(totals, -self.k)[-self.k :].tolist(), reverse=True)


@numba.njit
def number_integers(items, keys, numbers, known):
    """Look each item up by linear probing. Returns the items' numbers, and how many are now known."""
    found, mask = np.empty(len(items), np.int32), len(keys) - 1
    for i, item in enumerate(items):
        at = (item * -0x61C8864680B583EB >> 32) & mask
        while numbers[at] >= 0 and keys[at] != item:
            at = (at + 1) & mask
        if numbers[at] < 0:
            keys[at], numbers[at], known = item, known, known + 1
        found[i] = numbers[at]
    return found, known


@numba.njit
def slide_totals(new, added, old, taken, totals, is_listed, listed, state, k):
    """Move the totals by a slide, and sort those that reach a threshold. `state` has their count and the threshold."""
    size, threshold = state
    for i, group in enumerate(old):
        totals[group] -= taken[i]
    for i, group in enumerate(new):
        totals[group] += added[i]
        if totals[group] >= threshold and not is_listed[group]:
            is_listed[group], listed[size], size = True, group, size + 1
    kept = 0
    for group in listed[:size]:
        is_listed[group], listed[kept] = totals[group] >= threshold, group
        kept += is_listed[group]
    if kept < k or kept > 16 * k:
        threshold, kept = max(1, np.partition(totals, -4 * k)[-4 * k]), 0
        for group in range(len(totals)):
            is_listed[group], listed[kept] = totals[group] >= threshold, group
            kept += is_listed[group]
    state[0], state[1] = kept, threshold
    return np.sort(totals[listed[:kept]])[::-1][:k]


class CompiledTrend(NumpyTrend):
    """A Numba program for this one query, which is told the number of groups beforehand."""

    def __init__(self, panes, k, groups):
        super().__init__(panes, k, groups)
        buckets = 2 << groups.bit_length()
        self.table, self.known = (np.zeros(buckets, np.int64), np.full(buckets, -1, np.int32)), 0
        self.shortlist = np.zeros(groups, bool), np.zeros(groups + 1, np.int32), np.array([0, 1])

    def step(self, batch):
        if (items := batch["item"]).dtype == object:
            groups, self.known = self.numbered(items), len(self.numbers)
        else:
            groups, self.known = number_integers(items, *self.table, self.known)
        amounts = batch["amount"] if "amount" in batch else np.ones(len(items), np.int64)
        self.held.append((groups, amounts))
        old = self.held.popleft() if len(self.held) > self.panes else (groups[:0], amounts)
        totals = self.totals[: max(self.known, 4 * self.k)]
        return slide_totals(groups, amounts, *old, totals, *self.shortlist, self.k).tolist()


def polars_top(columns, k):
    """Return a function that computes the top of `size` rows from `start` on."""
    import polars as pl

    frame = pl.DataFrame({name: cells.tolist() for name, cells in columns.items()})
    total = pl.col("amount").sum() if "amount" in columns else pl.len()

    def top(start, size):
        totals = frame.slice(start, size).group_by("item").agg(n=total)["n"]
        return sorted(totals.top_k(k).to_list(), reverse=True)

    return top


def duckdb_top(columns, k):
    """The same, from a table of DuckDB's own."""
    import duckdb
    import pyarrow as pa

    database = duckdb.connect(config={"threads": 1})
    database.register("given", pa.table(columns | {"seq": np.arange(len(columns["item"]))}))
    database.execute("create table stream as select * from given")
    total = "sum(amount)" if "amount" in columns else "count(*)"
    query = f"select {total} as n from stream where seq >= ? and seq < ? group by item order by n desc limit {k}"
    return lambda start, size: [n for (n,) in database.execute(query, [start, start + size]).fetchall()]
