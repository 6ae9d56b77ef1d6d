"""One job for each kind of query and engine: its rows, and the plain programs that do the same.

`crossed.py` does each job through each interface.
"""

from collections.abc import Callable
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.support import with_dicts, with_pandas, with_polars
from benchmarks.workloads.common import listings
from thsub_engine import (
    All,
    Count,
    Desc,
    Engine,
    GeoDistance,
    GroupBy,
    Leaderboard,
    Query,
    Range,
    Sum,
    TimeWindow,
    TopK,
)

TICKS = 20  # batches
WINDOW = TimeWindow("tick", 5, 1)
NEAR = GeoDistance(59.91, 10.75)
CHEAPEST = TopK(10, min="price")


@lru_cache(maxsize=4)
def offers(n):
    """Columns of listings with a seller, a place, tags, a nested offer, and a tick that numbers their batch."""
    rng, tags = np.random.default_rng(3), [["pool"], ["pool", "wifi"], [], *(["wifi", str(i)] for i in range(17))]
    columns, sellers = listings(n), np.array([f"seller-{i}" for i in range(n // 10)], object)
    return columns | {
        "id": np.arange(n),
        "seller": sellers[(rng.random(n) ** 3 * len(sellers)).astype(int)],
        "lat": rng.normal(59.9, 0.3, n),
        "lon": rng.normal(10.7, 0.6, n),
        "tags": np.fromiter((list(tags[i]) for i in rng.integers(0, len(tags), n)), object, n),
        "offer": np.array([{"price": price, "nights": 2} for price in columns["price"].tolist()]),
        "tick": np.arange(n) * TICKS // n,
    }


@lru_cache(maxsize=4)
def events(n):
    """Columns of changes to a quarter as many keys. Versions come somewhat out of order."""
    rng = np.random.default_rng(5)
    return listings(n, n // 4) | {
        "points": rng.integers(1, 50, n),
        "at": np.arange(n),
        "lsn": np.argsort(np.arange(n) + rng.integers(0, 100, n)),
        "gone": rng.random(n) < 0.1,
    }


@dataclass(frozen=True)
class WindowJob:
    query: Query
    columns: str
    options: str  # of `thsub top 10`, over a whole file
    with_dicts: Callable  # makes the program, given the slides that it spans
    with_pandas: Callable
    with_polars: Callable
    answer: str = "id"  # the column that is compared
    script: Callable | None = None  # over a whole file, if not `with_pandas`
    add = None

    @property
    def slides(self):
        return self.query.span or WINDOW.size

    def rows(self, n):
        return {name: offers(n)[name] for name in ("id", "tick", *self.columns.split())}

    def engine(self):
        return nullcontext(Engine(WINDOW))


@dataclass(frozen=True)
class KeyedJob:
    query: Query
    columns: str
    options: str | None
    with_dicts: Callable
    script: Callable | None
    settings: dict = field(default_factory=dict)
    add: str | None = None
    answer = "id"
    against = "a dict and a `SortedList`"

    def rows(self, n):
        return {name: events(n)[name] for name in ("id", *self.columns.split())}

    def engine(self):
        return nullcontext(Engine(key="id", **self.settings))

    def program(self):
        return nullcontext(self.with_dicts())


class DurableJob(KeyedJob):
    against = "SQLite with an index, neither synced"

    @contextmanager
    def engine(self):
        with TemporaryDirectory() as folder, Engine.open(folder, key="id", sync=False) as engine:
            yield engine

    @contextmanager
    def program(self):
        with TemporaryDirectory() as folder, closing(self.with_dicts(Path(folder, "offers.db"))) as program:
            yield program


def _best(name):
    """The three plain programs of a windowed top-k."""
    return (
        partial(with_dicts.BestOfSlides, getattr(with_dicts, name)),
        getattr(with_pandas, name),
        getattr(with_polars, name),
    )


JOBS = {
    "order_by": WindowJob(
        TopK(10, order_by=["city", Desc("rating")]), "city rating", "--order-by 'city, rating desc'", *_best("ordered")
    ),
    "groups": WindowJob(
        TopK(10, max="n", over=GroupBy("seller", n=Count(), total=Sum("price"))),
        "seller price",
        "--group-by seller --agg n=count() --agg total=sum(price) --max n",
        with_dicts.Trending,
        with_pandas.trending,
        with_polars.trending,
        answer="n",
    ),
    "a span": WindowJob(
        TopK(10, min="price", span=2),
        "price",
        "--min price --time tick --size 5 --slide 1 --span 2 --emit answers",
        *_best("cheapest"),
        script=with_pandas.cheapest_lately,
    ),
    "tags": WindowJob(
        TopK(10, min="price", where={"tags": All("pool", "wifi")}),
        "price tags",
        "--min price --where 'tags=pool and tags=wifi'",
        *_best("tagged"),
    ),
    "a path": WindowJob(TopK(10, min="offer.price"), "offer", "--min offer.price", *_best("nested")),
    "a distance": WindowJob(
        TopK(10, {"price": -1, NEAR: -20}, where={NEAR: Range(high=30)}),
        "price lat lon",
        "--distance km=geo(59.91,10.75) --weights price=-1,km=-20 --where km<=30",
        *_best("nearby"),
    ),
    "a leaderboard": KeyedJob(
        Leaderboard(10, order_by=[Desc("points"), "at"]),
        "points at",
        "--key id --add points --order-by 'points desc, at'",
        with_dicts.Standings,
        with_pandas.standings,
        add="points",
    ),
    "a change feed": KeyedJob(
        CHEAPEST,
        "price lsn gone",
        "--key id --version lsn --deleted gone --min price",
        with_dicts.Feed,
        with_pandas.fed,
        {"version": "lsn", "deleted": "gone"},
    ),
    "a durable engine": DurableJob(CHEAPEST, "price", None, with_dicts.Stored, None),
}
