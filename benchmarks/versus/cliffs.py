"""Look for cliffs in conditions: python -m benchmarks.versus.cliffs [WORD ...]

With ten times the queries, a row or an emitted change should cost at most LIMIT times as much. Each kind of condition
is tried under each kind of query, on rows that meet few of them. Words choose the cases that have them all.
"""

import random
import sys
from time import perf_counter

from thsub_engine import All, CountWindow, Engine, Match, Not, Range, Skyline, TopK

LIMIT, FEWEST = 4, 1000
SLIDE, WARM, TIMED = 50, 40, 20  # rows in a batch; batches before the clock starts, and after
COLUMNS = [f"c{i}" for i in range(20)]
TAGS = [f"tag-{i}" for i in range(40)]
rng = random.Random(1)
u = rng.random


def narrow(width):
    return Range(low := u(), low + width)


def two_open_ranges(*_):
    return {"a": Range(low=(low := u())), "b": Range(high=low - 0.01 * u())}


# The `where` of query i of `count`, and a row's fields.
CONDITIONS = {
    "Not": (lambda i, _: {"a": Not([0, i + 1])}, lambda _: {"a": 0}),
    "Not of tags": (lambda i, _: {"a": Not(["spam", f"own-{i}"])}, lambda _: {"a": ["spam", *rng.sample(TAGS, 3)]}),
    "Not of ranges": (lambda *_: dict.fromkeys("ab", Not(Range(-u(), 1 + u()))), lambda _: {"a": u(), "b": u()}),
    "two open ranges": (two_open_ranges, lambda _: dict.fromkeys("ab", u())),
    "small boxes": (
        lambda _, count: {name: narrow(count ** (-1 / 3)) for name in "abc"},
        lambda _: {name: u() for name in "abc"},
    ),
    "popular and rare values": (
        lambda i, count: {"a": [-1 - i % 10, i, rng.randrange(count)]},
        lambda count: {"a": rng.randrange(count)},
    ),
    "ranges on different columns": (
        lambda _, count: {name: narrow(count ** (-1 / 3)) for name in rng.sample(COLUMNS, 3)},
        lambda _: {name: u() for name in COLUMNS},
    ),
    "flags on different columns": (
        lambda *_: dict.fromkeys(rng.sample(COLUMNS, 5), True),
        lambda _: dict.fromkeys(COLUMNS, False) | dict.fromkeys(rng.sample(COLUMNS, 4), True),
    ),
    "All of popular tags": (lambda *_: {"a": All(*rng.sample(TAGS, 4))}, lambda _: {"a": rng.sample(TAGS, 5)}),
    "ranges on lists": (lambda _, count: {"a": narrow(1 / count)}, lambda _: {"a": [u(), u()]}),
}
QUERIES = {
    "match": Match,
    "top-k": lambda where: TopK(3, {"x": u() + 0.1, "y": u() + 0.1}, where=where),
    "top-k per": lambda where: TopK(3, {"x": u() + 0.1, "y": u() + 0.1}, where=where, per="group"),
    "skyline": lambda where: Skyline(min=["x", "y"], where=where),
}


def filled(query, where, fields, count):
    """An engine with so many queries and a full window, and some more batches for it."""
    engine = Engine(CountWindow(WARM * SLIDE, SLIDE))
    engine.subscribe_many({f"q{i}": query(where(i, count)) for i in range(count)})
    rows = [{"x": u(), "y": u(), "group": rng.randrange(200), **fields(count)} for _ in range((WARM + TIMED) * SLIDE)]
    engine.push(rows[: WARM * SLIDE])
    return engine, [rows[at : at + SLIDE] for at in range(WARM * SLIDE, len(rows), SLIDE)]


def cost(*case):
    """Seconds for a row or an emitted change."""
    engine, batches = filled(*case)
    start = perf_counter()
    work = sum(SLIDE + len(engine.push(batch).table) for batch in batches)
    return (perf_counter() - start) / work


def main(words):
    worst = 0.0
    for condition, (where, fields) in CONDITIONS.items():
        for kind, query in QUERIES.items():
            if all(word in (name := f"{condition}, {kind}") for word in ["", *words]):
                small, large = cost(query, where, fields, FEWEST), cost(query, where, fields, 10 * FEWEST)
                worst = max(worst, large / small)
                print(f"{name:42}{small * 1e9:9,.0f} ns {large * 1e9:9,.0f} ns {large / small:5.1f}x", flush=True)
    print(f"worst {worst:.1f}x at ten times the queries (limit {LIMIT}x)")
    return worst > LIMIT


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
