"""Measures what `version=`, `deleted=`, `expires=` and `on_error="skip"` cost over plain upserts of the same rows.

    python -m benchmarks.versus.feeds

Each figure is the best of several turns, which alternate between the engines. The plain engine stores the same
columns, and gets the keys to delete through `delete=`, split off before the clock starts.
"""

from time import perf_counter
from typing import Any

import numpy as np

from thsub_engine import Engine, Range, TopK

KEYS, ROWS, BATCH, TURNS = 100_000, 100_000, 1000, 5
OPTIONS = {"version": "lsn", "deleted": "gone", "expires": "ends", "on_error": "skip"}


def events(turn: int, deleting: float) -> dict[str, Any]:
    rng = np.random.default_rng(turn)
    lsn = np.arange(ROWS) + turn * ROWS
    return {
        "id": rng.integers(0, KEYS, ROWS) if turn else np.arange(ROWS) % KEYS,
        "lsn": lsn,
        "gone": rng.random(ROWS) < deleting * bool(turn),
        "ends": lsn + rng.integers(10 * ROWS, 11 * ROWS, ROWS),
        "price": rng.random(ROWS),
        "rating": rng.random(ROWS),
    }


def as_dicts(columns: dict[str, Any]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*(c.tolist() for c in columns.values()), strict=True)]


def batches(columns: dict[str, Any], form: str, plain: bool) -> list[tuple[Any, Any]]:
    """Cut the events into pairs of rows and keys to delete."""
    pairs = []
    for start in range(0, ROWS, BATCH):
        rows, keys = {name: column[start : start + BATCH] for name, column in columns.items()}, None
        if plain and (gone := rows["gone"]).any():
            rows, keys = {name: column[~gone] for name, column in rows.items()}, rows["id"][gone].tolist()
        pairs.append((rows if form in ("arrays", "update") else as_dicts(rows), keys))
    return pairs


def seconds(engine: Engine, pairs: list[tuple[Any, Any]], form: str) -> float:
    start = perf_counter()
    for rows, keys in pairs:
        if form == "push_one":
            for row in rows:
                engine.push_one(row)
        elif form == "update":
            engine.update(rows, add="rating")
        else:
            engine.push(rows, delete=keys)
    return perf_counter() - start


def compare(form: str, queries: int, deleting: float) -> None:
    engines = Engine(key="id"), Engine(key="id", **OPTIONS)
    for engine in engines:
        engine.push(events(0, 0))
        for i in range(queries):
            query = TopK(10, {"price": -1, "rating": i / queries}, where={"price": Range(high=0.1 + i / queries)})
            engine.subscribe(str(i), query)
    best = [float("inf")] * 2
    for turn in range(1, TURNS + 1):
        for i, engine in enumerate(engines):
            best[i] = min(best[i], seconds(engine, batches(events(turn, deleting), form, i == 0), form))
    assert deleting or engines[0].rows() == engines[1].rows()
    plain, feed = (1e9 * own / ROWS for own in best)
    print(f"{form:9} {queries:7} {deleting:8.0%} {plain:8.0f} {feed:8.0f} {feed / plain - 1:+8.0%}")


def main() -> None:
    print("rows as   queries  deletes plain ns  feed ns     cost")
    for queries in 0, 100:
        for form, deleting in (
            ("arrays", 0),
            ("arrays", 0.1),
            ("dicts", 0),
            ("dicts", 0.1),
            ("push_one", 0),
            ("update", 0),
        ):
            compare(form, queries, deleting)


if __name__ == "__main__":
    main()
