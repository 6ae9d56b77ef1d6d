"""The jobs of `workloads/additions.py` in plain Python. Each program's `take(rows)` returns the answer after them.

The windowed ones take a slide's dicts, keep a summary of each slide, and merge those. The keyed ones take tuples.
"""

import sqlite3
from collections import Counter, deque
from heapq import nsmallest
from itertools import chain
from math import asin, cos, radians, sin, sqrt

from sortedcontainers import SortedList


class BestOfSlides:
    """The ten least entries of a window. `entries` gives one for each row that takes part, with its id last."""

    def __init__(self, entries, slides):
        self.entries, self.slides = entries, deque(maxlen=slides)

    def take(self, rows):
        self.slides.append(nsmallest(10, self.entries(rows)))
        return [entry[-1] for entry in nsmallest(10, chain(*self.slides))]


def ordered(rows):
    return ((row["city"], -row["rating"], row["id"]) for row in rows)


def cheapest(rows):
    return ((row["price"], row["id"]) for row in rows)


def tagged(rows):
    return ((row["price"], row["id"]) for row in rows if "pool" in row["tags"] and "wifi" in row["tags"])


def nested(rows):
    return ((row["offer"]["price"], row["id"]) for row in rows)


def nearby(rows):
    own = radians(59.91)
    shrink = cos(own)
    for row in rows:
        lat, lon = radians(row["lat"]), radians(row["lon"] - 10.75)
        km = 2 * 6371.0088 * asin(sqrt(sin((lat - own) / 2) ** 2 + shrink * cos(lat) * sin(lon / 2) ** 2))
        if km <= 30:
            yield row["price"] + 20 * km, row["id"]


class Trending:
    def __init__(self, slides):
        self.most, self.slides, self.counts, self.totals = slides, deque(), Counter(), {}

    def take(self, rows):
        counts, totals = self.counts, self.totals
        self.slides.append(rows)
        counts.update([row["seller"] for row in rows])
        for row in rows:
            totals[row["seller"]] = totals.get(row["seller"], 0.0) + row["price"]
        for row in self.slides.popleft() if len(self.slides) > self.most else ():
            counts[row["seller"]] -= 1
            totals[row["seller"]] -= row["price"]
        return [count for _, count in counts.most_common(10)]


class Standings:
    def __init__(self):
        self.held, self.ranked = {}, SortedList()

    def take(self, rows):
        for key, points, at in rows:
            if old := self.held.get(key):
                self.ranked.remove(old)
            self.held[key] = entry = (old[0] if old else 0) - points, at, key
            self.ranked.add(entry)
        return [entry[-1] for entry in self.ranked[:10]]


class Feed:
    def __init__(self):
        self.versions, self.held, self.ranked = {}, {}, SortedList()

    def take(self, rows):
        for key, price, version, is_gone in rows:
            if version > self.versions.get(key, -1):
                self.versions[key] = version
                if old := self.held.pop(key, None):
                    self.ranked.remove(old)
                if not is_gone:
                    self.held[key] = entry = price, key
                    self.ranked.add(entry)
        return [key for _, key in self.ranked[:10]]


class Stored:
    """Survives the end of its process, and not a loss of power, as `Engine.open(sync=False)` does."""

    def __init__(self, path):
        self.database = sqlite3.connect(path)
        self.database.executescript(
            "pragma journal_mode = wal; pragma synchronous = off;"
            "create table offers (id text primary key, price real) without rowid; create index cheap on offers (price)"
        )

    def take(self, rows):
        with self.database:
            self.database.executemany("insert or replace into offers values (?, ?)", rows)
        return [key for (key,) in self.database.execute("select id from offers order by price limit 10")]

    def close(self):
        self.database.close()
