"""Kumar and Sailaja's planning over aggregators: python -m benchmarks.papers.aggregators [READINGS.parquet]

Each case is planned on the first third of its ticks and run on the rest. The data are random walks, and also the
columns of the Parquet file if one is given. Exits 1 if a bound is broken, or a mean misses its target.
"""

import argparse
import itertools
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from thsub_engine import BoundedSum
from thsub_engine.aggregators import Aggregator, plan

OF_PER_ITEM = 0.25
OF_EXHAUSTIVE = 1.10
STALENESS_SHARE = 0.1
SETTINGS = [(signed, looseness) for signed in (False, True) for looseness in (3, 10)]
VARIANTS = {
    "per-item": {"strategy": "per-item"},
    "min-cost, greedy": {"strategy": "min-cost", "refine": False},
    "max-gain, greedy": {"refine": False},
    "min-cost": {"strategy": "min-cost"},
    "max-gain": {},
}


@dataclass
class Case:
    query: BoundedSum
    aggregators: list
    history: dict
    future: dict

    def run(self, aggregators=None, **options):
        outcome = plan(self.query, aggregators or self.aggregators, self.history, **options).replay(self.future)
        if outcome.worst_error > self.query.within:
            sys.exit(f"the error reached {outcome.worst_error}, past the bound of {self.query.within}")
        return outcome


def random_walks(rng, items=50, ticks=14_400):
    return (rng.normal(size=(items, ticks)) * rng.uniform(0.3, 2, (items, 1))).cumsum(axis=1)


def make_case(rng, data, items, aggregators, served, signed, looseness):
    """The bound is `looseness` times what the weighted items, each on its own, move in a mean tick."""
    values = data[rng.choice(len(data), items, replace=False)]
    history, future = np.split(values, [values.shape[1] // 3], axis=1)
    weights = rng.uniform(1, 5, items) * (rng.choice([-1, 1], items) if signed else 1)
    within = looseness * np.abs(weights) @ np.abs(np.diff(history)).mean(axis=1)
    stalest = STALENESS_SHARE * within / np.abs(weights).sum()
    offers = []
    while len({item for offer in offers for item in offer}) < items:
        offers = [rng.choice(items, served, replace=False).tolist() for _ in range(aggregators)]
    return Case(
        BoundedSum(dict(enumerate(weights.tolist())), of="reading", within=float(within)),
        [Aggregator(f"a{n}", {item: rng.uniform(0, stalest) for item in offer}) for n, offer in enumerate(offers)],
        dict(enumerate(history)),
        dict(enumerate(future)),
    )


def exhaustive(case):
    """The fewest messages that any assignment of items to aggregators sends, judged in hindsight."""
    choices = [[(item, a) for a in case.aggregators if item in a.staleness] for item in case.query.weights]
    forced = (
        [Aggregator(a.name, {item: a.staleness[item] for item, at in homes if at is a}) for a in case.aggregators]
        for homes in itertools.product(*choices)
    )
    return min(case.run(aggregators, refine=False).messages for aggregators in forced)


def label(name, signed, looseness):
    return f"| {name} | {'either sign' if signed else 'positive'} | {looseness} |"


def against_per_item(sources, rng, cases):
    print("20 items, and 10 aggregators that serve 8 each: mean messages\n")
    print(f"| data | weights | bound | {' | '.join(VARIANTS)} | predicted | of per-item | worst |")
    print("|---|---|" + "--:|" * (len(VARIANTS) + 4))
    met = True
    for (name, data), setting in itertools.product(sources.items(), SETTINGS):
        made = [make_case(rng, data, 20, 10, 8, *setting) for _ in range(cases)]
        outcomes = {variant: [case.run(**options) for case in made] for variant, options in VARIANTS.items()}
        sent = {variant: np.array([outcome.messages for outcome in own]) for variant, own in outcomes.items()}
        predicted = np.mean([outcome.predicted_messages for outcome in outcomes["max-gain"]])
        ratios = sent["max-gain"] / sent["per-item"]
        means = " | ".join(f"{messages.mean():,.0f}" for messages in sent.values())
        print(label(name, *setting), f"{means} | {predicted:,.0f} | {ratios.mean():.1%} | {ratios.max():.1%} |")
        met &= ratios.mean() <= OF_PER_ITEM
    return met


def against_exhaustive(sources, rng, cases):
    print("\n6 items, and 4 aggregators that serve 3 each: messages over those of exhaustive search\n")
    print("| data | weights | bound | max-gain, greedy | max-gain | worst |\n|---|---|--:|--:|--:|--:|")
    met = True
    for (name, data), setting in itertools.product(sources.items(), SETTINGS):
        made = [make_case(rng, data, 6, 4, 3, *setting) for _ in range(cases)]
        least = np.array([exhaustive(case) for case in made])
        greedy, refined = ([case.run(refine=refine).messages for case in made] / least for refine in (False, True))
        print(label(name, *setting), f"{greedy.mean():.2f} | {refined.mean():.2f} | {refined.max():.2f} |")
        met &= refined.mean() <= OF_EXHAUSTIVE
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("readings", nargs="?", type=Path, help="a column for each of 20 or more items, a row a tick")
    parser.add_argument("--cases", type=int, default=4, help="for each line of a table")
    parser.add_argument("--seed", type=int, default=2016)
    parser.add_argument("--plot", type=Path, help="draw a stretch of one run into this file, and stop")
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    sources = {"walks": random_walks(rng)}
    if arguments.plot:
        case = make_case(rng, sources["walks"][:, :1500], 20, 10, 8, signed=True, looseness=3)
        case.run().plot().figure.savefig(arguments.plot, dpi=100)
        return
    if arguments.readings:
        import pandas as pd

        sources[arguments.readings.stem] = pd.read_parquet(arguments.readings).to_numpy(float).T
    met = [experiment(sources, rng, arguments.cases) for experiment in (against_per_item, against_exhaustive)]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
