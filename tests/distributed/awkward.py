"""Columns and queries that are easy to get wrong, with the right answers, for the tests of clusters and of Spark."""

from decimal import Decimal

import numpy as np
import pyarrow as pa

from thsub_engine import CountDistinct, Desc, GroupBy, Leaderboard, Match, Not, Range, Skyline, TopK, TopKDominating

ROWS = pa.table(
    {
        "id": range(6),
        "branch": [None, 7, 8, None, 7, 8],
        "stars": pa.array([4.7, 4.6, 4.7, 4.8, None, 3.0], pa.float32()),
        "price": [Decimal(text) for text in ("19.99", "5.50", "1.00", "5.50", "7.25", "19.99")],
        "tags": [["pool", "smoking"], ["pool"], [], None, ["pool"], ["gym"]],
        "title": ["Emma", "1984", "Dune", "Ulysses", "Kim", "She"],
    }
)

# Each query, with the ids of its answer.
ANSWERS = [
    (Match({"branch": [None, 7]}), [0, 1, 3, 4]),
    (Match({"branch": Not([None, 7])}), [2, 5]),
    (Match({"stars": 4.7}), [0, 2]),
    (TopK(2, min="id", where={"stars": Range(low=4.7)}), [0, 2]),
    (Skyline(max="id", where={"price": [19.99, 5.5]}, per="price"), [3, 5]),
    (TopKDominating(1, max="id", where={"stars": Range(low=4.7), "branch": [None, 7]}, per="branch"), [3]),
    (Match({"tags": Not(None)}), [0, 1, 2, 4, 5]),
    (TopK(3, order_by=Desc("title")), [3, 4, 5]),
    (TopK(3, min="price", order_by=["branch", Desc("title")], per="branch", where={"id": Range(high=3)}), [0, 1, 2, 3]),
    (TopK(2, order_by=["price", Desc("branch")]), [1, 2]),
]

# Each query that does not fit the rows, with words of its error.
FAULTS = [
    (TopK(1, max="id", per="tags"), "holds lists"),
    (Skyline(max="id", per="tags"), "holds lists"),
    (TopKDominating(1, max="id", per="tags"), "holds lists"),
    (TopK(1, max="title"), "began with text"),
    (TopKDominating(1, max="title"), "began with text"),
]

# Rising values that all have one float64.
CLOSE_VALUES = {
    "integers": pa.array(2**62 + np.arange(40)),
    "nanoseconds": pa.array(np.datetime64("2026-01-01", "ns") + np.arange(40).astype("m8[ns]")),
    "decimals": pa.array([Decimal(f"0.1{n:020}") for n in range(40)]),
}

# Each query that only an engine takes, with words of its error.
ENGINE_ONLY = [
    (Leaderboard(1, max="id"), "is a Leaderboard"),
    (Match(over=GroupBy("branch", n=CountDistinct("branch"))), "only an Engine"),
]
