"""The jobs of `workloads/additions.py` as a polars user would write them. Each returns its answer's rows."""

import polars as pl

from benchmarks.support.with_pandas import kilometres


def ordered(frame):
    return frame.top_k(10, by=["city", "rating"], reverse=[True, False])


def trending(frame):
    return frame.group_by("seller").agg(n=pl.len(), total=pl.col("price").sum()).top_k(10, by="n")


def cheapest(frame):
    return frame.bottom_k(10, by="price")


def tagged(frame):
    return cheapest(frame.filter(pl.col("tags").list.contains("pool"), pl.col("tags").list.contains("wifi")))


def nested(frame):
    return frame.bottom_k(10, by=pl.col("offer").struct["price"])


def nearby(frame):
    frame = frame.with_columns(km=kilometres(frame["lat"].to_numpy(), frame["lon"].to_numpy()))
    return frame.filter(pl.col("km") <= 30).bottom_k(10, by=pl.col("price") + 20 * pl.col("km"))
