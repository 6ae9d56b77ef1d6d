"""Top-k dominating on Spark against a Spark SQL self-join: python -m benchmarks.versus.spark [--rows N]

Both read the same cached frame of uniform points on local[2], after a warm-up, and must agree. The join is
broadcast, which is Spark's fastest way to run it. Its time grows as the square of the rows, and ours is mostly
Spark's cost of starting jobs. Exits 1 if the ratio is under `TARGET`.
"""

import argparse
import sys
import time

import numpy as np

from benchmarks.support.spark_session import local_spark
from thsub_engine import TopKDominating

TARGET = 10
K = 10
SELF_JOIN = f"""
    SELECT /*+ BROADCAST(q) */ p.id, count(*) AS score FROM {{p}} p JOIN {{q}} q
    ON p.x <= q.x AND p.y <= q.y AND p.z <= q.z AND (p.x < q.x OR p.y < q.y OR p.z < q.z)
    GROUP BY p.id ORDER BY score DESC, p.id LIMIT {K}
"""


def cached_frame(session, points, partitions):
    """Three columns of `points`, and an id."""
    import pyarrow as pa

    table = pa.table({"id": np.arange(len(points)), **dict(zip("xyz", points.T, strict=True))})
    frame = session.createDataFrame(table).repartition(partitions).localCheckpoint().cache()
    frame.count()
    return frame


def fdtopk(frame, k=K):
    from thsub_engine.distributed import spark

    answer = spark.evaluate(TopKDominating(k, min=["x", "y", "z"]), frame, ties_by="id")
    return [(row["id"], row["_score"]) for row in answer.collect()]


def self_join(frame):
    return [tuple(row) for row in frame.sparkSession.sql(SELF_JOIN, p=frame, q=frame).collect()]


def timed(call, *arguments):
    start = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - start, result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=60_000)
    rows, rng = parser.parse_args().rows, np.random.default_rng(6)
    with local_spark() as session:
        small, frame = (cached_frame(session, rng.random((count, 3)), 2) for count in (3000, rows))
        for call in fdtopk, self_join, fdtopk:
            call(small)
        (ours, answer), (theirs, expected) = timed(fdtopk, frame), timed(self_join, frame)
    if answer != expected:
        sys.exit("the answers differ")
    print(f"{rows:,} rows: self-join {theirs:.1f} s, FDTop-k {ours:.2f} s, {theirs / ours:.1f}x (target {TARGET}x)")
    sys.exit(theirs / ours < TARGET)


if __name__ == "__main__":
    main()
