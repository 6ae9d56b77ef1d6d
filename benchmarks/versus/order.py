"""Leaderboards, `order_by` and layers: THSUB_NUM_THREADS=1 python -m benchmarks.versus.order [PART ...] [--seed N]

The parts are races, calls, queries, memory and layers. The races draw their sizes from the seed.
"""

import argparse
import math
import subprocess
import sys
from time import perf_counter

import numpy as np
from sortedcontainers import SortedList

from benchmarks.races import contests, peers
from benchmarks.support.shapes import points
from benchmarks.versus.memory import resident
from thsub_engine import CountWindow, Desc, Engine, Leaderboard, TopK, skyline_layers

BOARD = Leaderboard(10, order_by=[Desc("points"), "at"])


class SortedBoard:
    """A dict and a SortedList: by points, then by who got there first."""

    def __init__(self):
        self.entries, self.order = {}, SortedList()

    def add(self, player, points, at):
        if old := self.entries.get(player):
            self.order.remove(old)
        self.entries[player] = entry = ((old[0] if old else 0) - points, at, player)
        self.order.add(entry)

    def rank(self, player):
        return self.order.bisect_left(self.entries[player]) + 1

    def page(self, start, stop):
        return [player for _, _, player in self.order.islice(start, stop)]


def first_rows(k):
    """Return a function that picks the k least rows, by their first column and then their second."""

    def reduce(rows):
        near = np.arange(len(rows))
        if len(rows) > 4 * k:
            near = np.flatnonzero(rows[:, 0] <= np.partition(rows[:, 0], k - 1)[k - 1])
        return np.sort(near[np.lexsort((rows[near, 1], rows[near, 0]))[:k]])

    return reduce


def awards(players, count, seed):
    """A row for each player, and then `count` awards of points to random ones."""
    rng = np.random.default_rng(seed)
    who = np.array([f"player-{i}" for i in np.r_[:players, rng.integers(0, players, count)]], object)
    return {"player": who, "points": rng.integers(1, 50, len(who)), "at": np.arange(len(who))}


def part_of(columns, start, stop):
    return {name: values[start:stop] for name, values in columns.items()}


def filled_board(columns, players):
    engine = Engine(key="player")
    engine.subscribe("q", BOARD)
    engine.push(part_of(columns, 0, players))
    return engine


def as_rows(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*(v.tolist() for v in columns.values()), strict=True)]


def leaderboard(players, batch, seed, count=100_000):
    """Points are added to players. For every ten awards one asks for a rank, and for every hundred, a page."""
    columns, rival = awards(players, count, seed), SortedBoard()
    engine, rows = filled_board(columns, players), as_rows(columns)
    triples = [tuple(row.values()) for row in rows]

    def ours(start, stop):
        if batch > 1:
            table = engine.update(part_of(columns, start, stop), add="points").table
            for name in table.columns:
                table[name]
        else:
            for row in rows[start:stop]:
                engine.update_one(row, add="points")

    def theirs(start, stop):
        for triple in triples[start:stop]:
            rival.add(*triple)

    def rate_and_answers(write, rank, page):
        seen, step, started = [], max(batch, 100), perf_counter()
        for start in range(players, players + count, step):
            write(start, start + step)
            seen += [rank(key) for key in columns["player"][start : start + step : 10]]
            seen += [page(at % players, at % players + 10) for at in range(start, start + step, 100)]
        return count / (perf_counter() - started), seen

    theirs(0, players)
    rate, seen = rate_and_answers(
        ours, lambda key: engine.rank("q", key), lambda *at: engine.page("q", *at).tolist("player")
    )
    their_rate, expected = rate_and_answers(theirs, rival.rank, rival.page)
    assert seen == expected
    return rate, their_rate


def ordered(values, k, size, slide, seed):
    """A sliding top-k by a column with only so many values, and then by another."""
    rows = contests.turnovers("independent", 2, size, seed)
    rows[:, 0] = np.floor(rows[:, 0] * values)
    query, rival = TopK(k, order_by=contests.names(2)), peers.TwoStacks(size, slide, first_rows(k))
    return contests.stream(contests.window(size, slide), [query], [rival], rows, size, slide)


def against_pareto_rank(shape, rows, columns, seed):
    from moocore import pareto_rank

    values = points(shape, rows, columns, seed)
    (ours, found), (theirs, ranks) = (contests.timed(lambda f=f: f(values)) for f in (skyline_layers, pareto_rank))
    assert np.array_equal(found, ranks - ranks.min())
    return rows / ours, rows / theirs


def report(cases, seed):
    ratios = []
    for call, *arguments in cases:
        ours, theirs = call(*arguments, seed)
        ratios.append(ours / theirs)
        print(f"{call.__name__} {arguments}: {ours:,.0f} rows/s, {ratios[-1]:.1f} times the peer", flush=True)
    print(f"geometric mean {math.prod(ratios) ** (1 / len(ratios)):.1f}, worst {min(ratios):.1f}")


def log_uniform(rng, low, high):
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def races(seed):
    rng = np.random.default_rng(seed)
    cases = [(leaderboard, log_uniform(rng, 1000, 300_000), batch) for batch in (1, 1, 100, 2000)]
    for _ in range(4):
        slide = log_uniform(rng, 50, 5000)
        cases.append(
            (ordered, log_uniform(rng, 2, 10_000), log_uniform(rng, 1, 200), slide * log_uniform(rng, 10, 100), slide)
        )
    report(cases, seed)


def layers(seed):
    rng, shapes = np.random.default_rng(seed), ["independent", "correlated", "anti", "ties"] * 2
    report([(against_pareto_rank, s, log_uniform(rng, 200, 30_000), log_uniform(rng, 2, 10)) for s in shapes], seed)


def calls(seed, count=50_000):
    """Microseconds for each call."""
    for players in 10_000, 100_000, 1_000_000:
        columns = awards(players, count, seed)
        engine, rows = filled_board(columns, players), as_rows(part_of(columns, players, None))
        each_call = {
            "update_one": lambda e, row: e.update_one(row, add="points"),
            "rank": lambda e, row: e.rank("q", row["player"]),
            "page": lambda e, row, n=players: e.page("q", (at := row["at"] * 7919 % n), at + 10),
            "around": lambda e, row: e.around("q", row["player"]),
        }
        for name, call in each_call.items():
            started = perf_counter()
            for row in rows:
                call(engine, row)
            print(f"{players:,} players, {name}: {(perf_counter() - started) / count * 1e6:.2f} us")


def queries(seed, count=10_000, size=50_000, slide=500):
    """The time of many weighted queries with an `order_by`, over their time without it."""
    rng = np.random.default_rng(seed)
    weights = [dict(zip("abc", row, strict=True)) for row in rng.random((count, 3)).tolist()]
    for levels, window in (2**40, CountWindow(size, slide)), (5, CountWindow(size, slide)), (5, None):
        columns = {name: rng.integers(0, levels, 3 * size) / levels for name in "abc"} | {
            "id": rng.permutation(3 * size)
        }
        costs = []
        for order_by in None, "id":
            engine = Engine(window)
            engine.subscribe_many({str(i): TopK(10, own, order_by=order_by) for i, own in enumerate(weights)})
            engine.push(part_of(columns, 0, size))
            started = perf_counter()
            lines = sum(len(engine.push(part_of(columns, a, a + slide)).table) for a in range(size, 3 * size, slide))
            costs.append((perf_counter() - started, lines))
        (plain, plain_lines), (timed, lines) = costs
        print(
            f"{levels:,} values, {window}: {timed / plain:.2f} times the time; {lines:,} changes, not {plain_lines:,}"
        )


def bytes_for_a_row(shape, has_board, players=600_000):
    """Resident bytes for each player, and those that `stats` counts. Each batch is made anew, and hides no growth."""
    engine, rng = Engine(key="player"), np.random.default_rng(0)
    engine.subscribe_many({"q": BOARD} if has_board else {})
    before = resident()
    for start in range(0, (3 if "awards" in shape else 1) * players, 1000):
        at = np.arange(start, start + 1000)
        who = at if start < players else rng.integers(0, players, 1000)
        points = {"rising": at, "tied": at * 0}.get(shape, rng.integers(1, 50, 1000))
        if "nanoseconds" in shape:
            at = np.datetime64("2026-01-01", "ns") + at * 1001
        engine.update({"player": who, "points": points, "at": at}, add="points")
    return (resident() - before) / players, engine.stats().bytes / players


def memory(_):
    """Each engine is measured in a process of its own."""
    print("| bytes that a leaderboard adds to a row | resident | reserved |\n|---|--:|--:|")
    for shape in "random", "rising", "tied", "awards", "awards, nanoseconds":
        script = f"from benchmarks.versus.order import bytes_for_a_row as f; print(*f({shape!r}, {{}}))"
        outputs = [subprocess.check_output([sys.executable, "-c", script.format(i)]).split() for i in (0, 1)]
        added = np.diff(np.array(outputs, float), axis=0)[0]
        print(f"| {shape} | {added[0]:.0f} | {added[1]:.0f} |", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (races, calls, queries, memory, layers)}
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--seed", type=int, default=7)
    options = parser.parse_args()
    for name in options.parts or parts:
        parts[name](options.seed)
