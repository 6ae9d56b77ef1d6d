"""Answers on their way out, with and without an engine."""

import numpy as np
import pandas as pd

from benchmarks.workloads.common import WEIGHTS, Leaderboard, as_dicts, front, listings, run, score, workload
from thsub_engine import Match, Range, Skyline, TopK, evaluate


@workload("deltas as dicts", "`DataFrame.to_dict('records')`", 100, 100_000)
def iterating(n):
    frame = pd.DataFrame(listings(n))
    changes = run({}, [frame]).subscribe("q", Match({}))
    return lambda: sum(len(list(delta.added)) for delta in changes), lambda: len(frame.to_dict("records"))


@workload("result as dicts", "copies from a dict and a `SortedList`", 100_000)
def reading_results(n):
    rows = as_dicts(listings(n))
    engine, board = run({"q": TopK(10, WEIGHTS)}, [rows], key="id"), Leaderboard().take([rows])

    def theirs():
        best = enumerate(board.ranked[:10], 1)
        return ids_of([{**board.held[key][1], "_score": -cost, "_rank": rank} for rank, (cost, key) in best])

    def ids_of(rows):
        return [row["id"] for row in rows]

    return lambda: ids_of(engine.result("q")), theirs


def _evaluated(query, plainly):
    def make(n):
        frame = pd.DataFrame(listings(n))
        return lambda: np.sort(evaluate(query, frame)["_seq"]).tolist(), lambda: np.sort(plainly(frame).index).tolist()

    return make


def _scored(frame):
    return frame.assign(score=score(frame))


for _name, _query, _against, _plainly in [
    ("top-k", TopK(10, WEIGHTS), "`nlargest`", lambda f: _scored(f).nlargest(10, "score")),
    (
        "top-k per city",
        TopK(3, WEIGHTS, per="city"),
        "`sort_values` and `groupby`",
        lambda f: _scored(f).sort_values("score", ascending=False).groupby("city").head(3),
    ),
    (
        "skyline",
        Skyline(min="price", max="rating"),
        "moocore",
        lambda f: f.iloc[front(f[["price", "rating"]].to_numpy() * [1, -1])],
    ),
    ("match", Match({"price": Range(50, 60)}), "`between`", lambda f: f[f["price"].between(50, 60)]),
]:
    workload(f"evaluate: {_name} of a frame", _against, 100, 1_000_000)(_evaluated(_query, _plainly))
