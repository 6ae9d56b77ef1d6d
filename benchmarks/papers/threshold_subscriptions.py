"""Reruns the experiments of the THSUB paper for all five protocols, and FDTop-k's on Spark.

    python -m benchmarks.papers.threshold_subscriptions --results results.jsonl --charts docs/img

It prints the tables and draws the charts. The default setting plays the paper's 200,000 events, and the sweeps
`--sweep-events`. Bytes depend only on these and the seed.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from benchmarks.papers import fdtopk
from benchmarks.papers.journal import Journal
from benchmarks.papers.subscription_workload import OBJECT_BYTES, Setting, run

PARTS = ("default", "sweeps", "fdtopk")
PROTOCOLS = ("central", "filter", "skyband", "thsub", "cuts")
DISTRIBUTIONS = ("clustered", "uniform", "anti-correlated")
REAL = Setting("flights", nodes=20, events=5000)
OBJECT_SIZES = (100, 300, 600, 1000)
# Each sweep: the field of `Setting` that varies, its label, its values, and the distributions.
SWEEPS = (
    ("k", "greatest k", (1, 15, 60), DISTRIBUTIONS),
    ("columns", "columns", (2, 3, 5, 8), DISTRIBUTIONS),
    ("objects", "objects at each node", (100, 150, 500), ("clustered", "anti-correlated")),
    ("queries", "queries", (100, 1000, 10_000), ("clustered",)),
    ("nodes", "nodes", (100, 500, 1000), ("clustered",)),
)
COUNTED_SWEEPS = (("k", "greatest k", (1, 15, 60)), ("queries", "queries", (100, 1000, 10_000)))
COLOURS = dict(zip(PROTOCOLS, ("#777777", "#CC79A7", "#E69F00", "#0072B2", "#009E73"), strict=True))


class Experiments:
    def __init__(self, base, swept, journal):
        self.base = base
        self.swept = swept
        self.counted = replace(base, events=min(20_000, base.events), query_events=0)
        self._journal = journal

    def defaults(self):
        real = replace(REAL, events=min(REAL.events, self.base.events), queries=self.base.queries, seed=self.base.seed)
        return [*(replace(self.base, data=data) for data in DISTRIBUTIONS), real]

    def sweep(self, field, values, data):
        return [replace(self.swept, data=data, **{field: value}) for value in values]

    def count(self, field, values):
        return [replace(self.counted, **{field: value}) for value in values]

    def jobs(self, parts):
        settings = self.defaults() if "default" in parts else []
        if "sweeps" in parts:
            settings.append(self.defaults()[-1])
            for field, _, values, distributions in SWEEPS:
                settings += [setting for data in distributions for setting in self.sweep(field, values, data)]
        jobs = [(setting, protocol) for setting in settings for protocol in PROTOCOLS]
        if "sweeps" in parts:
            for field, _, values in COUNTED_SWEEPS:
                jobs += [(setting, protocol) for setting in self.count(field, values) for protocol in PROTOCOLS[-2:]]
        return jobs

    def __getitem__(self, job):
        return self._journal[job]


def print_table(title, header, rows):
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    for label, *cells in rows:
        print(f"| {label} | {' | '.join(cell if isinstance(cell, str) else f'{cell:,.0f}' for cell in cells)} |")


def print_defaults(experiments):
    settings = experiments.defaults()
    header = ["protocol", *(setting.data for setting in settings)]
    for title, measure in ("kB, by the paper's sizes", "bytes"), ("kB, as serialised", "serialised_bytes"):
        rows = [[name, *(experiments[setting, name][measure] / 1e3 for setting in settings)] for name in PROTOCOLS]
        print_table(title, header, rows)
    for protocol in PROTOCOLS[-2:]:
        kinds = [experiments[setting, protocol]["by_kind"] for setting in settings]
        rows = [[kind, *(sizes.get(kind, 0) / 1e3 for sizes in kinds)] for kind in kinds[0]]
        print_table(f"kB of {protocol}, by kind", ["kind", *header[1:]], rows)


def print_targets(experiments):
    settings = experiments.defaults()
    shares = [experiments[one, "cuts"]["bytes"] / experiments[one, "thsub"]["bytes"] for one in settings]
    print_table("Cuts against THSUB", ["", *(one.data for one in settings)], [["bytes", *map("{:.0%}".format, shares)]])


def print_counts(experiments):
    """Section 5.2: how many subscriptions travel, and how many tuples the skyline indexes take."""
    for field, label, values in COUNTED_SWEEPS:
        rows = []
        for protocol in PROTOCOLS[-2:]:
            results = [experiments[setting, protocol] for setting in experiments.count(field, values)]
            rows.append([f"{protocol}: subscriptions sent", *(result["items"]["subscription"] for result in results)])
            rows.append([f"{protocol}: nodes subscribed", *(result["subscribed_nodes"] for result in results)])
        print_table(f"Subscriptions by {label}", [label, *map(str, values)], rows)
    field, label, values, distributions = SWEEPS[1]
    rows = []
    for data in distributions:
        results = [experiments[setting, "thsub"] for setting in experiments.sweep(field, values, data)]
        first = [result["initial"]["items"]["skyline"] for result in results]
        later = [result["items"]["skyline"] - count for result, count in zip(results, first, strict=True)]
        rows += [[f"{data}: at first", *first], [f"{data}: updates", *later]]
    print_table("Skyline tuples", [label, *map(str, values)], rows)


def panels(experiments):
    """Each chart's title, the label of its x axis, and for each protocol its (x, bytes) pairs."""
    for field, label, values, distributions in SWEEPS:
        for data in distributions:
            settings = experiments.sweep(field, values, data)
            lines = {
                name: [(getattr(one, field), experiments[one, name]["bytes"]) for one in settings] for name in PROTOCOLS
            }
            yield data, label, lines
    # No protocol's choices depend on the size of an object, so one run gives every size.
    results = {name: experiments[experiments.swept, name] for name in PROTOCOLS}
    lines = {
        name: [(size, result["bytes"] + (size - OBJECT_BYTES) * result["items"]["object"]) for size in OBJECT_SIZES]
        for name, result in results.items()
    }
    yield experiments.swept.data, "bytes in an object", lines


def draw(experiments, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9.6, 10), layout="constrained")
    axes = figure.subplots(4, 3, sharey=True).ravel()
    for panel, (title, label, lines) in zip(axes, panels(experiments), strict=False):
        for name, points in lines.items():
            style = {"color": COLOURS[name], "marker": "o", "markersize": 4, "label": name}
            panel.plot([x for x, _ in points], [size / 1e6 for _, size in points], **style)
        panel.set(title=title, xlabel=label, yscale="log", xscale="log" if label == "queries" else "linear")
        ticks = [x for x, _ in lines["cuts"]]
        panel.set_xticks(ticks, map(str, ticks))
    real = experiments.defaults()[-1]
    sizes = [experiments[real, name]["bytes"] / 1e6 for name in PROTOCOLS]
    axes[-1].bar(PROTOCOLS, sizes, color=list(COLOURS.values()))
    axes[-1].tick_params(axis="x", labelsize=8)
    axes[-1].set(title=f"flights, {real.nodes} nodes, {real.events:,} events")
    for panel in axes:
        panel.grid(axis="y", alpha=0.3)
        panel.yaxis.set_major_formatter("{x:g}")
    figure.supylabel(f"MB sent in all, with {experiments.swept.nodes} nodes and {experiments.swept.events:,} events")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(path, dpi=80)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="fdtopk needs Java")
    parser.add_argument("--events", type=int, default=Setting.events)
    parser.add_argument("--sweep-events", type=int, default=20_000)
    parser.add_argument("--sweep-nodes", type=int, default=Setting.nodes)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--results", type=Path, help="a file that keeps each finished run, and is resumed from")
    parser.add_argument("--charts", type=Path, default=Path("."), help="the folder for the images")
    options = parser.parse_args(arguments)
    options.charts.mkdir(parents=True, exist_ok=True)
    journal, base = Journal(options.results), Setting(events=options.events, seed=options.seed)
    experiments = Experiments(base, replace(base, events=options.sweep_events, nodes=options.sweep_nodes), journal)
    journal.complete(run, experiments.jobs(options.parts))
    if "default" in options.parts:
        print_defaults(experiments)
        print_targets(experiments)
    if "sweeps" in options.parts:
        print_counts(experiments)
        draw(experiments, options.charts / "cluster-traffic.png")
    if "fdtopk" in options.parts:
        fdtopk.report(fdtopk.made_points(fdtopk.ROWS), journal, options.charts / "fdtopk.png")
    print(f"\nThe runs took {journal.seconds() / 60:.1f} minutes.")


if __name__ == "__main__":
    main()
