"""Chen and Wang's sweeps of FDTop-k: python -m benchmarks.papers.fdtopk [--chart FILE.png]

For each k and each number of partitions: the rows that survive pruning in their partition, those that survive the
shared filter, the candidates that survive the merge, and the time of the whole query on local[2].
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.papers.journal import Journal
from benchmarks.papers.subscription_workload import real_points
from benchmarks.support.spark_session import local_spark
from benchmarks.versus.spark import cached_frame, fdtopk, timed
from thsub_engine import Skyband, skyband

ROWS = 200_000
SWEEPS = {"k": [(k, 4) for k in (1, 5, 20, 100)], "partitions": [(10, partitions) for partitions in (1, 2, 4, 8, 16)]}


class Run(NamedTuple):
    k: int
    partitions: int
    pruned: int
    filtered: int
    merged: int
    seconds: float


def made_points(rows):
    rng = np.random.default_rng(2018)
    uniform = rng.random((rows, 3))
    anti = uniform - uniform.mean(axis=1, keepdims=True) + rng.normal(0.5, 0.04, (rows, 1))
    return {"uniform": uniform, "anti-correlated": anti, "flights": real_points()[:rows]}


def measure(session, points, k, partitions):
    from thsub_engine.distributed.spark.frames import QueryFrame

    frame = cached_frame(session, points, partitions)
    pruned = QueryFrame.checked(Skyband(k, min=["x", "y", "z"]), frame, None).pruned()
    sharing = pruned.task.for_filter()
    counts = pruned.frame.count(), (pruned.filtered(sharing) if sharing else pruned.frame).count()
    seconds, _ = timed(fdtopk, frame, k)
    frame.unpersist()
    return Run(k, partitions, *counts, int(skyband(points, k).sum()), seconds)


def draw(results, path, with_times):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.5 + 2.5 * with_times), layout="constrained")
    panels = figure.subplots(1 + with_times, 2, sharex="col", sharey="row", squeeze=False)
    for (counts, *times), (swept, by_data) in zip(panels.T, results.items(), strict=True):
        for colour, (name, runs) in enumerate(by_data.items()):
            x, style = [getattr(run, swept) for run in runs], {"color": f"C{colour}", "marker": "o"}
            counts.loglog(x, [run.pruned for run in runs], "--", label=f"{name}, after pruning", **style)
            counts.loglog(x, [run.filtered for run in runs], ":", label=f"{name}, after the filter", **style)
            counts.loglog(x, [run.merged for run in runs], label=f"{name}, after merging", **style)
            for panel in times:
                panel.plot(x, [run.seconds for run in runs], **style)
        bottom = (times or [counts])[0]
        bottom.set_xticks(x, map(str, x))
        bottom.set_xticks([], minor=True)
        bottom.set_xlabel(swept)
    for panel, label in zip(panels[:, 0], ("candidates", "seconds"), strict=False):
        panel.set_ylabel(label)
    figure.legend(*counts.get_legend_handles_labels(), loc="outside lower center", ncols=len(by_data))
    figure.suptitle("FDTop-k on 3 columns")
    figure.savefig(path, dpi=100)


def report(data, journal, chart, with_times=False):
    """Make the runs that the journal lacks, print them all, and draw them if there is a path for the `chart`."""
    sets = {f"{name} ({len(points):,})": points for name, points in data.items()}
    runs = [(name, *setting) for settings in SWEEPS.values() for name in sets for setting in settings]
    if not all(run in journal for run in runs):
        with local_spark() as session:
            measure(session, data["uniform"], 10, 2)  # a warm-up
            journal.complete(lambda name, *setting: measure(session, sets[name], *setting), runs)
    print("\n| data (rows) | k | partitions | after pruning | after the filter | after merging | seconds |")
    print("|---|" + "--:|" * 6)
    for run in runs:
        *counts, seconds = journal[run]
        print(f"| {run[0]} | {' | '.join(f'{count:,}' for count in counts)} | {seconds:.2f} |")
    if chart:
        results = {
            swept: {name: [Run(*journal[name, *setting]) for setting in settings] for name in sets}
            for swept, settings in SWEEPS.items()
        }
        draw(results, chart, with_times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=ROWS)
    parser.add_argument("--data", nargs=4, metavar=("PARQUET", "X", "Y", "Z"), help="a file, and columns to minimise")
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--chart-times", action="store_true", help="draw the times as well as the candidates")
    arguments = parser.parse_args()
    data = made_points(arguments.rows)
    if arguments.data:
        import pandas as pd

        path, *columns = arguments.data
        data[Path(path).stem] = pd.read_parquet(path)[columns].to_numpy(float)[: arguments.rows]
    report(data, Journal(), arguments.chart, arguments.chart_times)


if __name__ == "__main__":
    main()
